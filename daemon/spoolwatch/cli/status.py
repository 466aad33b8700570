"""`spoolwatch status`."""

import time
from collections import defaultdict
from pathlib import Path

import click

from spoolwatch.cli.common import config_at, config_option, json_option, print_json, say, say_table, say_wrapped
from spoolwatch.service.health import Health, SourceHealth, health_of
from spoolwatch.store.activity import latest_rejections
from spoolwatch.store.database import open_state
from spoolwatch.wording import duration, moment

_REJECTIONS_SHOWN = 100


def _lag(source: SourceHealth) -> str:
    if source.lag is None:
        return "never read"
    if source.problem:
        return "blind"
    return duration(source.lag) if source.lag >= 1 else "none"


def _print(health: Health) -> None:
    if health.healthy:
        say("Running and healthy.", "green", bold=True)
    for problem in health.problems:
        say_wrapped(problem, "Unhealthy: ", "red")
    open_now = [f"{count:,} {severity}" for severity, count in reversed(health.open_incidents.items()) if count]
    say(f"Open incidents: {', '.join(open_now)} (see `spoolwatch alerts`)." if open_now else "No open incidents.")
    if health.watches_mail:
        say(f"Learned: {health.labels['spam']:,} spam and {health.labels['ham']:,} ham.")
    say()
    say_table(
        ["SOURCE", "TYPE", "ITEMS", "FLAGGED", "REJECTED", "LAG", "LATEST ITEM"],
        (
            [
                name,
                each.type,
                f"{each.items:,}",
                f"{each.flagged:,}",
                f"{each.rejected:,}",
                _lag(each),
                moment(each.latest) if each.latest else "-",
            ]
            for name, each in health.sources.items()
        ),
    )
    # What several sources share, such as an untaught classifier, is said once.
    told: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, source in health.sources.items():
        details = [("regime", source.regime), ("note", source.note), ("rejected", source.last_rejection)]
        for label, text in details + [("warming", reason) for reason in source.warming]:
            if text:
                told[label, text].append(name)
    by_sources: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for detail, names in told.items():
        by_sources[", ".join(names)].append(detail)
    if by_sources:
        say()
    for heading, shared in by_sources.items():
        say(heading, bold=True)
        for label, text in shared:
            say_wrapped(text, f"  {label:<9}")


@click.command()
@config_option
@json_option
@click.option("--check", is_flag=True, help="Exit 1 when the service is stopped, stalled, far behind or blind.")
@click.option("--rejections", is_flag=True, help="List the latest rejected items instead, each with its reason.")
def status(config_path: Path | None, as_json: bool, check: bool, rejections: bool) -> None:
    """Health, lag, warm-up and counts, from what the service has committed.

    \b
    Example:
      spoolwatch status --check
    """
    config = config_at(config_path)
    with open_state(config.state_dir) as database:
        health = health_of(database, config, time.time())
        rejected = latest_rejections(database, _REJECTIONS_SHOWN) if rejections else []
    if not rejections:
        (print_json if as_json else _print)(health)
    elif as_json:
        for row in rejected:
            print_json(dict(zip(("source", "time", "place", "reason"), row, strict=True)))
    else:
        say_table(
            ["TIME", "SOURCE", "REJECTED"], ([moment(at), name, f"{place}: {why}"] for name, at, place, why in rejected)
        )
    if check and not health.healthy:
        raise SystemExit(1)
