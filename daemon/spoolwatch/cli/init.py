"""`spoolwatch init`: writes a configuration for what is on this host. It replaces a file only when told to."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click

from spoolwatch.cli.common import existing_path, json_option, print_json, say, say_table, say_wrapped
from spoolwatch.cli.discovery import Found, holds_maildirs, survey
from spoolwatch.events import SpoolwatchError

_NAMES = {"maildir": "mail", "mbox": "spool", "postfix": "log", "records": "records"}


def _named(path: Path) -> Found:
    from spoolwatch.pipeline.finished import type_of_input

    place = os.path.abspath(path)
    kind = "maildir" if holds_maildirs(place) else type_of_input(path)
    if kind == "maildir" and not holds_maildirs(place):
        kind = "mbox"
    return Found(kind, place, "named on the command line")


def _with_names(sources: list[Found]) -> dict[str, Found]:
    named: dict[str, Found] = {}
    for source in sources:
        names = (f"{_NAMES[source.type]}{number if number > 1 else ''}" for number in itertools.count(1))
        named[next(name for name in names if name not in named)] = source
    return named


def _scalar(path: str) -> str:
    return path if re.fullmatch(r"/[\w./*@-]*", path) else json.dumps(path, ensure_ascii=False)


def _lines(target: Path, sources: dict[str, Found]) -> Iterator[str]:
    system = target.is_relative_to("/etc")
    yield "# Written by `spoolwatch init`. Every setting that is left out has a default: see docs/configuration.md."
    yield f"state_dir: {'/var/lib/spoolwatch' if system else 'state'}"
    yield f"alert_log: {'/var/log/spoolwatch/' if system else ''}alerts.jsonl"
    yield "sources:"
    for name, source in sources.items():
        yield f"  - name: {name}  # {source.why}"
        yield f"    type: {source.type}"
        yield f"    path: {_scalar(source.path)}" if source.path else "    journal: true"
        if source.folders:
            yield f"    folders: {_scalar(source.folders)}"


@click.command()
@click.argument("paths", nargs=-1, type=existing_path)
@click.option(
    "--config",
    "target",
    type=click.Path(path_type=Path, dir_okay=False),
    envvar="SPOOLWATCH_CONFIG",
    default="config.yaml",
    metavar="FILE",
    help="The file to write. Else $SPOOLWATCH_CONFIG, ./config.yaml.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--postfix-config", type=existing_path, metavar="FOLDER", help="Where Postfix's main.cf is.")
@click.option("--dovecot-config", type=existing_path, metavar="FILE", help="Dovecot's configuration file.")
@json_option
def init(
    paths: tuple[Path, ...],
    target: Path,
    force: bool,
    postfix_config: Path | None,
    dovecot_config: Path | None,
    as_json: bool,
) -> None:
    """Write a configuration for the mail stores and the mail log on this host, or else for PATHS.

    It asks postconf and doveconf, and looks in the usual places. It changes nothing but the file that it writes.

    \b
    Example:
      spoolwatch init --config /etc/spoolwatch/config.yaml
    """
    target = target.absolute()
    if os.path.lexists(target) and not force:
        raise SpoolwatchError(f"{target} exists; name another file with --config, or replace it with --force")
    if paths:
        found, remarks = list(map(_named, paths)), list[str]()
    else:
        result = survey(postfix_config, dovecot_config)
        found, remarks = result.sources, result.remarks
    if not found:
        raise SpoolwatchError(
            " ".join(["found no mail store or mail log; name them: spoolwatch init PATH...", *remarks])
        )
    sources = _with_names(found)
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("w" if force else "x", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in _lines(target, sources))
    if as_json:
        print_json({"config": str(target), "sources": sources, "remarks": remarks})
        return
    rows = ((name, source.type, source.path or "the journal", source.why) for name, source in sources.items())
    say_table(("SOURCE", "TYPE", "PATH", "FOUND AS"), rows)
    for remark in remarks:
        say_wrapped(remark, colour="yellow")
    say(f"Wrote {target}. Next: spoolwatch check --config {target}")
