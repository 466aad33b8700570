"""The one clock of a stream of mail or of log events. It stands ahead of every detector, and decides which times to
believe, so that a wrong one changes nothing else.

| An item is dated | Then |
|---|---|
| within a few minutes of the clock | it is believed |
| well ahead | it is a real gap, unless the items that follow go back |
| ahead of the wall clock | the log's zone or clock is off: times are shifted, until one fits again |
| well behind | it is a stray, unless many in a row are |

A stray is given the clock's time, but an old message keeps its own and is marked `misdated`.

Records pass by it, since keys need not share a clock, nor come in order: see `features/records/strays.py`.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, convert, structs

from spoolwatch.events import LATEST_TIME, Messages, Observations, Traffic
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Floats, Ints, Record
from spoolwatch.models.stats.seasonality import MINUTE, WEEK
from spoolwatch.state.arrays import ArrayComponent, StoredRecord
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack
from spoolwatch.traffic_events import TrafficEvent

TOLERANCE = 5 * MINUTE
# How many items are asked about a leap ahead, and how many in a row it takes to set the clock back.
WITNESSES = 50

_time_of = attrgetter("time")

# What the clock makes of an item.
_BELIEVED, _STRAY_AHEAD, _STRAY_BEHIND, _SETS_CLOCK_BACK = range(4)


class Clock(Record):
    time: float
    """The latest that was believed; 0 before the first."""
    skew: float
    """How far the stream's own times run ahead of the wall clock."""
    behind_in_a_row: int


class _Situation(NamedTuple):
    now: float
    is_live: bool
    more_is_coming: bool
    late_is_normal: bool


class _Marks(Struct):
    streams: list[str] = []
    wall: float = 0.0
    furthest: float = 0.0
    """The latest time that detectors have been given."""


class Rewind(NamedTuple):
    """Times that were given earlier lay ahead of this one, which is right."""

    time: float


_CLOCK = ArrayComponent("clock", 1, {"clock": Clock})
_CLOCKS = Component("clocks", 1, {"marks": _Marks, "held": dict[str, Traffic], "held events": TrafficEvent})


@kernel
def _starting_time(times: Floats) -> float:
    """The earliest of the first times, but for any that lie far before most."""
    median = -np.inf
    for candidate in times:
        earlier = 0
        for other in times:
            if other < candidate:
                earlier += 1
        if 2 * earlier <= len(times):
            median = max(median, candidate)
    start = median
    for time in times:
        if time > median - WEEK:
            start = min(start, time)
    return start


@kernel
def _is_refuted(clock: Clock, leap: float, followers: Floats) -> bool:
    """Whether believing the leap would make at least as many items late as take it."""
    taking = 1
    late = 0
    for follower in followers:
        time = follower - clock.skew
        if time >= leap - TOLERANCE:
            if late == 0:
                taking += 1
        elif time >= clock.time - TOLERANCE:
            late += 1
    return late >= taking


@kernel
def _correct(clock: Clock, times: Floats, situation: _Situation, readings: Ints) -> int:
    """Corrects the times in place, up to a leap that needs more items to be decided. Returns how many it has done."""
    future = situation.now + TOLERANCE
    for at in range(len(times)):
        followers = times[at + 1 : at + 1 + WITNESSES]
        is_last_word = len(followers) < WITNESSES
        if clock.time == 0:
            if is_last_word and situation.more_is_coming:
                return at
            clock.time = _starting_time(times[at : at + WITNESSES])
            if is_last_word and situation.is_live:  # so few cannot prove the wall clock wrong
                clock.time = min(clock.time, situation.now)
        if times[at] - clock.skew < clock.time - TOLERANCE <= times[at] <= future:
            clock.skew = 0.0
        time = times[at] - clock.skew
        reading = _BELIEVED
        if time > clock.time + TOLERANCE:
            if is_last_word and situation.more_is_coming:
                return at
            if _is_refuted(clock, time, followers):
                reading = _STRAY_AHEAD
            elif clock.time <= future < time and (situation.is_live or is_last_word):
                clock.skew += time - situation.now
                time = situation.now
        elif time < clock.time - TOLERANCE and not situation.late_is_normal:
            clock.behind_in_a_row += 1
            reading = _STRAY_BEHIND if clock.behind_in_a_row < WITNESSES else _SETS_CLOCK_BACK
        if reading == _SETS_CLOCK_BACK:
            clock.time = time
        if reading in (_STRAY_AHEAD, _STRAY_BEHIND):
            time = clock.time
        else:
            clock.time = max(clock.time, time)
            clock.behind_in_a_row = 0
        times[at] = time
        readings[at] = reading
    return len(times)


def _timed_items(batch: Messages | Traffic) -> list[Any]:
    return batch.events if isinstance(batch, Traffic) else [message for message in batch.messages if message.delivery]


def _stream_of(batch: Messages | Traffic) -> str:
    """A fleet's worker has several streams."""
    return f"{batch.origin} {type(batch).__name__} {batch.shared}"


def _cut(batch: Messages | Traffic, start: int, end: int | None) -> Any:
    """The part from one timed item up to another."""
    if isinstance(batch, Traffic):
        return structs.replace(batch, events=batch.events[start:end])
    places = [at for at, message in enumerate(batch.messages) if message.delivery]
    first = places[start] if start else 0
    return structs.replace(batch, messages=batch.messages[first : None if end is None else places[end]])


class StreamClock:
    """Log events after an undecided leap are held back until more has been read. Mail is never stored, so its leaps are
    decided by the rest of their batch.
    """

    def __init__(self, namespace: Namespace, *, is_live: bool) -> None:
        self._namespace = namespace.open(_CLOCKS)
        self._is_live = is_live
        self._saved_marks = self._namespace.get(b"marks") or pack(_Marks())
        self._marks = unpack(self._saved_marks, _Marks)
        self._clocks = {stream: self._load(stream) for stream in self._marks.streams}
        self._saved_held = self._namespace.get(b"held") or pack({})
        self._held = unpack(self._saved_held, dict[str, Traffic])
        for batch in self._held.values():
            batch.events = convert(batch.events, list[TrafficEvent])
        self.strays = 0
        """How many times have been changed since this was last set."""

    @property
    def time(self) -> float | None:
        """The latest that was believed, in any stream."""
        return max((float(stored.record.time) for stored in self._clocks.values()), default=0.0) or None

    def admit(
        self, batches: Iterable[Observations], now: float, more_is_coming: bool
    ) -> Iterator[Observations | Rewind]:
        """The batches with their times corrected, after what was held back."""
        for batch in batches:
            if not isinstance(batch, Messages | Traffic):
                yield batch
                continue
            held = self._held.pop(_stream_of(batch), None)
            if held and isinstance(batch, Traffic) and held.history == batch.history:
                batch = structs.replace(batch, events=held.events + batch.events)
            elif held:
                yield from self._corrected(held, now, may_hold=False)
            yield from self._corrected(batch, now, may_hold=isinstance(batch, Traffic))
        while self._held and not more_is_coming:
            yield from self._corrected(self._held.pop(next(iter(self._held))), now, may_hold=False)

    def follow_wall_clock(self, now: float) -> Rewind | None:
        marks = self._marks
        if now < marks.wall - TOLERANCE:
            for stored in self._clocks.values():
                stored.record.time = min(stored.record.time, now)
        if abs(now - marks.wall) >= MINUTE:  # so that an idle service seldom writes
            marks.wall = now
        latest = max(marks.wall, self.time or 0.0)
        has_gone_back = latest < marks.furthest - TOLERANCE
        marks.furthest = latest if has_gone_back else max(latest, marks.furthest)
        return Rewind(latest) if has_gone_back else None

    def save(self) -> None:
        for stored in self._clocks.values():
            stored.save()
        if (marks := pack(self._marks)) != self._saved_marks:
            self._namespace.put(b"marks", marks)
            self._saved_marks = marks
        if (held := pack(self._held)) != self._saved_held:
            self._namespace.put(b"held", held)
            self._saved_held = held

    def _load(self, stream: str) -> StoredRecord[Clock]:
        return StoredRecord[Clock](self._namespace.within(stream), _CLOCK)

    def _clock_of(self, stream: str) -> Clock:
        if stream not in self._clocks:
            self._clocks[stream] = self._load(stream)
            self._marks.streams.append(stream)
        return self._clocks[stream].record

    def _corrected(self, batch: Messages | Traffic, now: float, may_hold: bool) -> Iterator[Observations | Rewind]:
        items = _timed_items(batch)
        if not items:
            yield batch
            return
        clock = self._clock_of(_stream_of(batch))
        is_first = clock.time == 0
        written = np.fromiter(map(_time_of, items), float, len(items))
        times = written.clip(1.0, LATEST_TIME)
        readings = np.zeros(len(items), np.int32)
        # A spool gives each folder's new mail in order, but may find one folder's later than another's. In a fleet one
        # host may lag behind the rest, and its forwarder has already dealt with strays.
        is_new_mail = self._is_live and isinstance(batch, Messages) and not batch.history
        late_is_normal = is_new_mail or bool(batch.origin)
        decided = _correct(clock, times, _Situation(now, self._is_live, may_hold, late_is_normal), readings)
        for at in np.flatnonzero(times[:decided] != written[:decided]).tolist():
            self.strays += 1
            if readings[at] == _STRAY_BEHIND and isinstance(batch, Messages):
                items[at].misdated = True
            else:
                items[at].time = float(times[at])
        if isinstance(batch, Traffic) and decided < len(items):
            self._held[_stream_of(batch)] = structs.replace(batch, events=items[decided:])
            batch = structs.replace(batch, events=items[:decided])
        if not decided:
            return
        if self._is_live:  # where a run of old times is an import or a slow host, and the present stays where it is
            yield batch
            return
        # Finished input may follow a copy of a service's state, and its files may come in any order.
        if is_first:
            yield Rewind(float(times[0]))
        start = 0
        for at in np.flatnonzero(readings == _SETS_CLOCK_BACK).tolist():
            yield _cut(batch, start, at)
            yield Rewind(float(times[at]))
            start = at
        yield _cut(batch, start, None)
