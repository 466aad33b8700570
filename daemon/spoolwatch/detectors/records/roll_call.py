"""Follows when each key of a series last reported, and finds those that are overdue.

Keys need not share a clock, so a key's pause is measured by how far the other keys' records have moved on meanwhile. A
gap in the whole stream counts against no key.
"""

import math
from typing import NamedTuple

from spoolwatch.detectors.lifecycle import LASTING
from spoolwatch.detectors.records.cadence import (
    Cadence,
    count_pause,
    count_report,
    is_irregular,
    is_known,
    longest_pause,
)
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Flags, Floats, Ints, Record
from spoolwatch.models.stats.seasonality import DAY, MINUTE

LEAST_SILENCE = 5 * MINUTE
NOWHERE = -1
"""The place of records whose order among other keys' says nothing."""
ANYWHERE = -2
_MEMORY = 60 * DAY
_IN_STEP = 10
_MOST_GAPS_AT_ONCE = 5.0

# What stops `follow` at a record.
DONE, STREAM_STOPPED, STREAM_RESUMED, KEY_RESUMED, SOME_ARE_DUE = range(5)


class Reporter(Record):
    """A key, or the whole stream."""

    cadence: Cadence
    repeats: int
    """Further records at its last time."""
    earlier_repeats: int
    is_silent: bool
    errors: int
    """Records that were rejected since the last that was not."""
    reported_at: float
    """The stream's `elapsed` at its last record."""
    lag: float
    """How far behind the stream that record was, where the key's records come apart from the others'."""
    streak: int
    """Its reports in a row between which the stream moved on; negative for those between which it did not."""
    place: int
    due: float
    """As `find_due` last worked it out."""
    is_due: bool


class Stream(Record):
    whole: Reporter
    elapsed: float
    """Seconds of event time, without the stream's own gaps."""
    next_due: float
    """No key is due before `elapsed` passes this."""


class Paces(NamedTuple):
    """Of each record's key, as of that record."""

    mean_gaps: Floats
    is_irregular: Flags


class Rows(NamedTuple):
    slots: Ints
    times: Floats
    place: int
    is_history: bool
    paces: Paces


@kernel(inline=True)
def allowed_pause(reporter: Reporter) -> float:
    return longest_pause(reporter.cadence, LEAST_SILENCE) if is_known(reporter.cadence) else math.inf


@kernel(inline=True)
def _due_at(key: Reporter) -> float:
    """When the key is silent or, if it is already, when it is taken to be gone."""
    return key.reported_at - key.lag + allowed_pause(key) + (LASTING if key.is_silent else 0.0)


@kernel(inline=True)
def _count(reporter: Reporter, time: float) -> None:
    cadence = reporter.cadence
    reporter.errors = 0
    if cadence.reports > 0 and time <= cadence.last:
        reporter.repeats += 1
        return
    count_report(cadence, time, _MEMORY, reporter.repeats == reporter.earlier_repeats)
    reporter.earlier_repeats = reporter.repeats
    reporter.repeats = 0


@kernel(inline=True)
def _count_in_stream(stream: Stream, key: Reporter, time: float) -> None:
    cadence = stream.whole.cadence
    if cadence.reports > 1 and time > cadence.last:
        # Where all keys report at about the same time, the wait for the next round is no gap.
        between_rounds = min(cadence.second_longest, key.cadence.mean_gap)
        stream.elapsed += min(time - cadence.last, max(_MOST_GAPS_AT_ONCE * cadence.mean_gap, between_rounds))
    _count(stream.whole, time)


@kernel(inline=True)
def _count_for_key(stream: Stream, key: Reporter, time: float, rows: Rows) -> None:
    if time < key.cadence.last - LEAST_SILENCE:  # its clock was set back
        key.cadence.last = time
    if time > key.cadence.last:
        key.streak = max(key.streak, 0) + 1 if stream.elapsed > key.reported_at else min(key.streak, 0) - 1
    _count(key, time)
    is_apart = key.streak <= -_IN_STEP and not rows.is_history
    key.lag = max(0.0, stream.whole.cadence.last - time) if is_apart else 0.0
    key.reported_at = stream.elapsed
    key.place = rows.place
    if key.streak >= _IN_STEP:
        stream.next_due = min(stream.next_due, _due_at(key))


@kernel
def follow(stream: Stream, keys: Array[Reporter], rows: Rows, start: int) -> tuple[int, int]:
    """Returns the record at which something is to be told, and what. Only at `SOME_ARE_DUE` has it been counted."""

    whole = stream.whole
    for at in range(start, len(rows.times)):
        key = keys[rows.slots[at]]
        time = rows.times[at]
        pause = allowed_pause(whole)
        is_leap = time - whole.cadence.last > pause
        has_own_clock = is_leap and key.cadence.reports > 0 and time - key.cadence.last <= pause
        if whole.is_silent:
            whole.is_silent = False
            _count_in_stream(stream, key, time)
            return at, STREAM_RESUMED
        if is_leap and key.cadence.reports > 0 and not has_own_clock:
            return at, STREAM_STOPPED
        if key.is_silent:
            key.is_silent = False
            waited = stream.elapsed - key.reported_at + key.lag
            if waited > 2 * (time - key.cadence.last):  # its records only came late
                count_pause(key.cadence, waited)
            return at, KEY_RESUMED
        if not has_own_clock:
            _count_in_stream(stream, key, time)
        _count_for_key(stream, key, time, rows)
        rows.paces.mean_gaps[at] = key.cadence.mean_gap if key.cadence.reports > 1 else math.inf
        rows.paces.is_irregular[at] = is_irregular(key.cadence)
        if stream.elapsed > stream.next_due and find_due(stream, keys, stream.elapsed, rows.place):
            return at, SOME_ARE_DUE
    return len(rows.times), DONE


@kernel
def find_due(stream: Stream, keys: Array[Reporter], elapsed: float, place: int) -> int:
    """Marks the keys that are due, and returns how many.

    While a file is being read, only keys whose records come in step with its others can be. With `ANYWHERE`, all can.
    """
    count = 0
    stream.next_due = math.inf
    for slot in range(1, len(keys)):  # the first is of records with no key
        key = keys[slot]
        key.due = _due_at(key)
        is_in_step = key.is_silent or (key.streak >= _IN_STEP and key.place == place != NOWHERE)
        if elapsed <= key.due:
            stream.next_due = min(stream.next_due, key.due)
        elif is_in_step or place == ANYWHERE:
            key.is_due = True
            count += 1
    return count
