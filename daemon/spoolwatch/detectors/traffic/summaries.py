"""What a `flood` incident says: seen against usual, and the lines of evidence behind it."""

from collections.abc import Iterable
from typing import Any

from spoolwatch.detectors.examples import EXAMPLES, commonest
from spoolwatch.detectors.traffic.baselines import Case
from spoolwatch.detectors.traffic.levels import DAILY_SCALE, SCALES, STRANGERS, VOLUME
from spoolwatch.events import Finding
from spoolwatch.traffic_events import Received
from spoolwatch.wording import counted, duration, number, share


def network_of(client: str) -> str:
    """The /24 of an IPv4 address, or the /48 of an IPv6 one."""
    return client.rpartition(".")[0] if "." in client else ":".join(client.split(":")[:3])


def _latest(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))[-EXAMPLES:]


def _field(name: str, seen: str, usual: str) -> dict[str, str]:
    return {"name": name, "seen": seen, "usual": usual}


def _span(case: Case[Any]) -> str:
    times = [event.time - event.delay for event in case.events]
    return duration(max(max(times) - min(times), 1))


def usual_volume(case: Case[Any]) -> str:
    """A usual day's peak."""
    messages = counted(max(round(case.usual[VOLUME]), 1), "message")
    if case.scale == SCALES[DAILY_SCALE]:
        return f"about {messages} a day"
    return f"at most {messages} in {duration(case.scale)}"


def seen_and_usual(name: str, count: int, total: int, usual: float) -> dict[str, str]:
    return _field(name, f"{number(count)} of {number(max(total, count))}", share(usual))


def summarise_flood(case: Case[Any], finding: Finding) -> None:
    """Its events have a `sender`."""
    total = len(case.events)
    new = sum(case.new)
    volume = f"{counted(total, 'message')} in {_span(case)}"
    finding.summary = (
        f"{finding.key or 'The mailbox'} received {volume}, {share(new / total)} of them from new senders "
        f"(usually {share(case.usual[STRANGERS])}); it usually gets {usual_volume(case)}."
    )
    finding.evidence = {
        "fields": [
            _field("volume", volume, usual_volume(case)),
            seen_and_usual("new senders", new, total, case.usual[STRANGERS]),
        ],
        "senders": commonest((event.sender for event in case.events), "sender", "messages"),
    }


def summarise_logged_flood(case: Case[Received], finding: Finding) -> None:
    summarise_flood(case, finding)
    finding.evidence["clients"] = commonest((event.client for event in case.events), "address", "messages")
    finding.evidence["queue_ids"] = _latest(event.queue_id for event in case.events)
