"""What the history keeps of a log's events, and the periods that it files them under."""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from operator import attrgetter
from typing import NamedTuple

import msgspec

from spoolwatch.traffic_events import Fault, LoggedIn, LoginFailed, Refused, Step

Entry = Step | Refused | LoggedIn | LoginFailed | Fault
ENTRY_TYPES = (Step, Refused, LoggedIn, LoginFailed, Fault)
HOUR = 3600
DAY = 24 * HOUR

time_of = attrgetter("time")
encode_lines = msgspec.json.Encoder().encode_lines
_decoder = msgspec.json.Decoder(Entry)
_counts_decoder = msgspec.msgpack.Decoder(dict[str, int])


class Span(NamedTuple):
    """From one time up to, and without, another."""

    since: float
    until: float

    @property
    def length(self) -> float:
        return self.until - self.since

    def select(self, entries: Iterable[Entry]) -> list[Entry]:
        since, until = self
        return [entry for entry in entries if since <= entry.time < until]


def decode_lines(lines: bytes) -> list[Entry]:
    try:
        return _decoder.decode_lines(lines)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise sqlite3.DatabaseError("entries of its history cannot be read") from None


def decode_counts(packed: bytes) -> dict[str, int]:
    try:
        return _counts_decoder.decode(packed)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise sqlite3.DatabaseError("counts of its history cannot be read") from None


def hour_of(time: float) -> int:
    return int(time // HOUR) * HOUR


def by_hour(entries: list[Entry]) -> Iterator[tuple[int, list[Entry]]]:
    """Both the hours and their entries are in order of time."""
    entries = sorted(entries, key=time_of)
    start = 0
    while start < len(entries):
        hour = hour_of(entries[start].time)
        end = bisect_left(entries, hour + HOUR, start, key=time_of)
        yield hour, entries[start:end]
        start = end


def day_of(hour: int) -> int:
    """The ordinal of the local date on which the hour begins."""
    return date.fromtimestamp(hour).toordinal()


def start_of(day: int) -> float:
    return datetime.fromordinal(day).timestamp()
