"""Reads the history's counts for any span, exactly: whole days and hours from their counts, the rest from entries."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from spoolwatch.history import blocks
from spoolwatch.history.entries import HOUR, Entry, Span, by_hour, day_of, decode_counts, hour_of
from spoolwatch.history.topics import SEPARATOR, Counts, Topic, add_to, counts_of
from spoolwatch.store.database import Database

EVER = Span(-math.inf, math.inf)
_AFTER_SEPARATOR = chr(ord(SEPARATOR) + 1)
_LAST = chr(sys.maxunicode)


class _Day(NamedTuple):
    day: int
    first: float
    last: float


class _Hour(NamedTuple):
    day: int
    totals: dict[str, int]


def _hourly_counts(entries: list[Entry]) -> dict[int, Counts]:
    return {hour: counts_of(of_hour) for hour, of_hour in by_hour(entries)}


def _of_name(counts: Mapping[str, int], name: str | None) -> Mapping[str, int]:
    if name is None:
        return counts
    prefix = name + SEPARATOR
    return {key: count for key, count in counts.items() if key == name or key.startswith(prefix)}


class History:
    """Use it inside `Database.reading`, so that all of its answers are of one moment."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.recent = list(chain.from_iterable(blocks.recent_entries(database).values()))
        self.days = list(map(_Day._make, database.execute("SELECT day, first, last FROM history_days ORDER BY day")))
        self.search = blocks.Search(database, self.recent)
        self._named_counts: dict[tuple[int, Topic, str], Mapping[str, int]] = {}

    @cached_property
    def extent(self) -> Span | None:
        """From the first entry to just after the last. None while there is none."""
        times = [entry.time for entry in self.recent]
        times += (time for day in self.days for time in (day.first, day.last))
        return Span(min(times), math.floor(max(times)) + 1) if times else None

    @cached_property
    def counted_hours(self) -> dict[int, _Hour]:
        rows = self.database.execute("SELECT hour, day, counts FROM history_hours WHERE topic = 'totals'")
        return {hour: _Hour(day, decode_counts(counts)) for hour, day, counts in rows}

    @cached_property
    def hourly_totals(self) -> dict[int, Counter[str]]:
        return self.period(EVER).totals_by_hour()

    def count_on(self, day: int, topic: Topic, name: str) -> int:
        recent = (counts.get(topic, Counter()) for hour, counts in self.recent_counts.items() if day_of(hour) == day)
        parts = [self.counted_on(day, topic, name), *(_of_name(counts, name) for counts in recent)]
        return sum(sum(counts.values()) for counts in parts)

    def counted_on(self, day: int, topic: Topic, name: str | None) -> Mapping[str, int]:
        """Without what is recent. Those of a name are kept, since one answer asks for them several times."""
        query = "SELECT key, count FROM history_counts WHERE day = ? AND topic = ?"
        if name is None:
            return dict(self.database.execute(query, (day, topic)))
        if (day, topic, name) not in self._named_counts:
            bounds = name, name + _AFTER_SEPARATOR
            rows = self.database.execute(f"{query} AND key >= ? AND key < ?", (day, topic, *bounds))
            self._named_counts[day, topic, name] = _of_name(dict(rows), name)
        return self._named_counts[day, topic, name]

    def has_name(self, topic: Topic, name: str) -> bool:
        if any(_of_name(counts.get(topic, {}), name) for counts in self.recent_counts.values()):
            return True
        return any(self.counted_on(each.day, topic, name) for each in reversed(self.days))

    def names(self, topic: Topic, prefix: str = "", most_days: int | None = None) -> set[str]:
        """Those that begin so, of the latest days."""
        keys = {
            key for counts in self.recent_counts.values() for key in counts.get(topic, ()) if key.startswith(prefix)
        }
        query = "SELECT key FROM history_counts WHERE day = ? AND topic = ? AND key >= ? AND key < ?"
        for each in self.days[::-1][:most_days]:
            keys.update(key for (key,) in self.database.execute(query, (each.day, topic, prefix, prefix + _LAST)))
        return {key.partition(SEPARATOR)[0] for key in keys}

    @cached_property
    def recent_counts(self) -> dict[int, Counts]:
        return _hourly_counts(self.recent)

    def period(self, span: Span) -> "Period":
        return Period(self, span)


class Period:
    """The counts of one span."""

    def __init__(self, history: History, span: Span) -> None:
        self.span = span
        self._history = history
        self._execute = history.database.execute
        self._whole_days = []
        self._whole_hours: list[Span] = []
        recent = span.select(history.recent)
        edges: list[Entry] = []
        for day, first, last in history.days:
            if span.since <= first and last < span.until:
                self._whole_days.append(day)
            elif span.since <= last and first < span.until:
                part = Span(max(span.since, hour_of(first)), min(span.until, hour_of(last) + HOUR))
                for edge in self._take_whole_hours(part, is_to_the_end=last < span.until):
                    edges += blocks.entries_in(history.database, edge)
        is_only_recent = not edges and len(recent) == len(history.recent)
        self._loose = history.recent_counts if is_only_recent else _hourly_counts(recent + edges)

    def _take_whole_hours(self, part: Span, is_to_the_end: bool) -> list[Span]:
        """Returns what is left at either end."""
        start = math.ceil(part.since / HOUR) * HOUR
        end = math.ceil(part.until / HOUR) * HOUR if is_to_the_end else hour_of(part.until)
        if start >= end:
            return [part]
        self._whole_hours.append(Span(start, end))
        return [edge for edge in (Span(part.since, start), Span(end, part.until)) if edge.length > 0]

    def counts(self, topic: Topic, name: str | None = None) -> dict[str, int]:
        """By key. With a name, only the keys that have it."""
        total: dict[str, int] = {}
        for _, counts in self._parts(topic, name):
            add_to(total, counts)
        return total

    def by_day(self, topic: Topic, name: str | None = None) -> dict[int, Counter[str]]:
        days: dict[int, Counter[str]] = defaultdict(Counter)
        for day, counts in self._parts(topic, name):
            if counts:
                days[day].update(counts)
        return dict(days)

    def totals_by_hour(self) -> dict[int, Counter[str]]:
        hours: dict[int, Counter[str]] = defaultdict(Counter)
        for hour, (day, totals) in self._history.counted_hours.items():
            if day in self._whole_days or any(since <= hour < until for since, until in self._whole_hours):
                hours[hour].update(totals)
        for hour, counts in self._loose.items():
            hours[hour].update(counts["totals"])
        return dict(hours)

    def _parts(self, topic: Topic, name: str | None) -> Iterator[tuple[int, Mapping[str, int]]]:
        for day in self._whole_days:
            yield day, self._history.counted_on(day, topic, name)
        for hours in self._whole_hours:
            query = "SELECT day, counts FROM history_hours WHERE topic = ? AND hour >= ? AND hour < ?"
            for day, counts in self._execute(query, (topic, *hours)).fetchall():
                yield day, _of_name(decode_counts(counts), name)
        for hour, counts in self._loose.items():
            yield day_of(hour), _of_name(counts.get(topic, {}), name)
