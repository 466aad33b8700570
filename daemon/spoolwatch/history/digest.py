"""A span of mail in figures, each beside what is usual, and what has changed."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from spoolwatch.events import Incident
from spoolwatch.history.entries import HOUR, Span, day_of, hour_of, start_of
from spoolwatch.history.reader import History, Period
from spoolwatch.history.topics import SEPARATOR, TOTALS, Topic, by_name, longest_delay_in
from spoolwatch.history.usual import Range, Usual
from spoolwatch.store import alerts

_MOST_INCIDENTS = 100
# So many of each list are looked at for a change, however few are shown.
_LEAST_WEIGHED = 10
_MAIL = ("sent", "received")
_FAILURES = ("deferred", "bounced", "refused")


class Ranked(Struct):
    """A name or a reason among those that have the most."""

    key: str
    count: int
    usual: Range | None
    where: str = ""
    """Of a reason, the provider that gave it most."""
    others: int = 0
    """How many other providers gave it."""


class Provider(Struct):
    """A provider or a local transport. Delays are seconds within which half, and nine in ten, were delivered."""

    key: str
    delivered: int
    deferred: int
    bounced: int
    median_delay: int | None
    slow_delay: int | None
    usual: Range | None


class Hour(Struct):
    time: float
    sent: int
    received: int
    failed: int
    """Deferred, bounced or refused."""
    usual: Range | None
    """For sent and received together."""
    usually_failed: Range | None


class Change(Struct):
    subject: str
    """A total's name, or a list's."""
    key: str
    count: int
    usual: Range


class Digest(Struct):
    span: Span
    totals: dict[str, int]
    usual: dict[str, Range | None]
    changes: list[Change]
    """The greatest first."""
    hours: list[Hour]
    lists: dict[str, list[Ranked]]
    providers: list[Provider]
    incidents: list[Incident]
    kept: Span | None
    """What the history covers."""
    is_compared_with_like_days: bool


class _List(NamedTuple):
    topic: Topic
    is_of_reasons: bool = False
    """Its keys are a provider and a reason, and it lists the reasons."""
    is_part_of: str = ""
    """For a list of outsiders, who are new every day: the total that one must move to be a change."""


LISTS = {
    "top_senders": _List("sent"),
    "top_recipients": _List("received"),
    "top_origins": _List("origins", is_part_of="received"),
    "deferral_reasons": _List("deferred", is_of_reasons=True),
    "bounce_reasons": _List("bounced", is_of_reasons=True),
    "refusal_reasons": _List("refused"),
    "top_warnings": _List("warnings"),
    "top_logins": _List("logins"),
    "top_guessed": _List("guessed", is_part_of="failed_logins"),
    "top_guessers": _List("guessers", is_part_of="failed_logins"),
}


def _most(counts: Mapping[str, int], most: int) -> list[tuple[str, int]]:
    """Equals come in the order of their names, so that the answer does not depend on how they were stored."""
    least = min(sorted(counts.values())[-most:], default=0)
    leaders = [(name, count) for name, count in counts.items() if count >= least]
    return sorted(leaders, key=lambda each: (-each[1], each[0]))[:most]


def _ranked(period: Period, usual: Usual, listed: _List, most: int) -> list[Ranked]:
    counts = period.counts(listed.topic)
    ranked = [Ranked(name, count, usual.of(listed.topic, name)) for name, count in _most(by_name(counts), most)]
    if listed.is_of_reasons:
        for each in ranked:
            prefix = each.key + SEPARATOR
            givers = {key.removeprefix(prefix): count for key, count in counts.items() if key.startswith(prefix)}
            ((each.where, _),) = _most(givers, 1)
            each.others = len(givers) - 1
    return ranked


def _delay_within(classes: Counter[int], share: float) -> int | None:
    seen = 0
    for delay_class, count in sorted(classes.items()):
        seen += count
        if seen >= share * classes.total():
            return longest_delay_in(delay_class)
    return None


def _by_provider(counts: Mapping[str, int]) -> Counter[str]:
    providers: Counter[str] = Counter()
    for key, count in counts.items():
        providers[key.rpartition(SEPARATOR)[2]] += count
    return providers


def _providers(period: Period, usual: Usual, most: int) -> list[Provider]:
    delivered = period.counts("delivered")
    deliveries = by_name(delivered)
    deferred = _by_provider(period.counts("deferred"))
    bounced = _by_provider(period.counts("bounced"))
    leaders = dict(_most(deliveries + deferred + bounced, most))
    delays: dict[str, Counter[int]] = defaultdict(Counter)
    for key, count in delivered.items():
        name, _, delay_class = key.partition(SEPARATOR)
        if name in leaders:
            delays[name][int(delay_class)] = count
    return [
        Provider(
            key=name,
            delivered=deliveries[name],
            deferred=deferred[name],
            bounced=bounced[name],
            median_delay=_delay_within(delays[name], 0.5),
            slow_delay=_delay_within(delays[name], 0.9),
            usual=usual.of("delivered", name),
        )
        for name in leaders
    ]


def _hours(history: History, period: Period) -> list[Hour]:
    """Each is beside the same hour of earlier days like its own."""
    if history.extent is None:
        return []
    by_hour = period.totals_by_hour()
    since = max(period.span.since, history.extent.since)
    hours = []
    for day, starts in groupby(range(hour_of(since), math.ceil(period.span.until), HOUR), day_of):
        usual = Usual(history, Span(start_of(day), start_of(day + 1)))
        for hour in starts:
            totals = by_hour.get(hour, Counter())
            share = (min(hour + HOUR, period.span.until) - max(hour, period.span.since)) / HOUR
            hours.append(
                Hour(
                    time=hour,
                    sent=totals["sent"],
                    received=totals["received"],
                    failed=sum(totals[name] for name in _FAILURES),
                    usual=usual.in_hour(hour, _MAIL, share),
                    usually_failed=usual.in_hour(hour, _FAILURES, share),
                )
            )
    return hours


def hours_of(history: History, span: Span) -> list[Hour]:
    return _hours(history, history.period(span))


def _changes(digest: Digest) -> list[Change]:
    """Against days of another kind, a weekend is quiet and a weekday busy, and neither is news."""
    found = [Change(name, "", digest.totals[name], usual) for name, usual in digest.usual.items() if usual]
    for subject, ranked in digest.lists.items():
        whole = digest.usual.get(LISTS[subject].is_part_of)
        least = whole.high / 2 if whole else 0
        found += [
            Change(subject, each.key, each.count, each.usual) for each in ranked if each.usual and each.count > least
        ]
    found += [Change("providers", each.key, each.delivered, each.usual) for each in digest.providers if each.usual]
    changed = [each for each in found if each.usual.surprise(each.count)]
    if not digest.is_compared_with_like_days:
        changed = [each for each in changed if each.count > 10 * each.usual.high]
    return sorted(changed, key=lambda each: -abs(each.usual.surprise(each.count)))


def digest_of(history: History, span: Span, most: int) -> Digest:
    """The span is finite. `most` bounds each list."""
    period = history.period(span)
    usual = Usual(history, span)
    totals = period.counts("totals")
    weighed = max(most, _LEAST_WEIGHED)
    digest = Digest(
        span=span,
        totals={name: totals.get(name, 0) for name in TOTALS},
        usual={name: usual.total(name) for name in TOTALS},
        changes=[],
        hours=_hours(history, period),
        lists={name: _ranked(period, usual, listed, weighed) for name, listed in LISTS.items()},
        providers=_providers(period, usual, weighed),
        incidents=alerts.latest_incidents(
            history.database, alerts.Filter(*span, severities=("warning", "critical")), _MOST_INCIDENTS
        ),
        kept=history.extent,
        is_compared_with_like_days=usual.is_alike,
    )
    digest.changes = _changes(digest)
    digest.lists = {name: ranked[:most] for name, ranked in digest.lists.items()}
    del digest.providers[most:]
    return digest
