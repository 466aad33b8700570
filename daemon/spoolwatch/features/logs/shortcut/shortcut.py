"""Takes the uneventful messages and the commonest routine lines out of a chunk, and leaves the rest to the dialects."""

import math
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from spoolwatch.features.logs.envelope import Parts, split_lines
from spoolwatch.features.logs.join.join import Join
from spoolwatch.features.logs.shortcut import lives as field
from spoolwatch.features.logs.shortcut.choice import Choice
from spoolwatch.features.logs.shortcut.deliveries import Deliveries
from spoolwatch.features.logs.shortcut.lives import ARRIVED, DELIVERED, ROUTINE
from spoolwatch.features.logs.shortcut.parsing import Parsed, Parser
from spoolwatch.features.logs.stamps import StampError, Stamps
from spoolwatch.features.logs.writers import Writers
from spoolwatch.kernels.records import Floats, Longs

LineReader = Callable[[int, Parts], None]
"""Is given a line that is left, and its index."""


class Outcome(NamedTuple):
    lines: int
    rejected: list[int]
    """The lines that were taken, and whose stamps name no time."""


class _Runs(NamedTuple):
    """Of the lines whose times are needed. Those of one run have the same minute, and no line is left between them."""

    of_line: Longs
    stamps: list[str]
    left_before: list[int]
    """How many lines are left since the run before."""
    deliveries: list[int]


def _runs(parsed: Parsed, timed: Longs, left: Longs) -> _Runs:
    minutes = parsed.minutes(timed)
    left_before = left.searchsorted(timed)
    is_first = np.ones(len(timed), bool)
    is_first[1:] = (minutes[1:] != minutes[:-1]) | (left_before[1:] != left_before[:-1])
    of_line = is_first.cumsum() - 1
    stamps = parsed.texts(timed[is_first], field.STAMP)
    deliveries = np.bincount(of_line[parsed.roles[timed] == DELIVERED], minlength=len(stamps))
    return _Runs(of_line, stamps, np.diff(left_before[is_first], prepend=0).tolist(), deliveries.tolist())


def _delays(parsed: Parsed, lines: Longs, time_of_line: Floats) -> Floats:
    """Each is the time since its message's arrival, unless the line gives it."""
    arrivals = parsed.lives["accepted"][parsed.life_of_line[lines]]
    waited = time_of_line[lines] - time_of_line[arrivals]
    return np.where(waited > 0, waited, parsed.values(lines, field.DELAY))


class Shortcut:
    """It keeps nothing from one chunk to the next but what it knows of envelopes."""

    def __init__(self, dialect: str, writers: Writers, stamps: Stamps, join: Join) -> None:
        self._parser = Parser(dialect, writers)
        self._writers = writers
        self._stamps = stamps
        self._join = join

    def read(self, chunk: bytes, read_line: LineReader) -> Outcome:
        """Stamps are read, and the join is consulted, in the order of the log."""
        parsed = Parsed(chunk, self._parser)
        choice = Choice(parsed, self._join, self._writers.held_ids())
        is_taken = choice.is_taken[parsed.life_of_line]
        left = np.flatnonzero(~is_taken & (parsed.roles != ROUTINE))
        timed = np.flatnonzero(is_taken & ((parsed.roles == DELIVERED) | (parsed.roles == ARRIVED)))
        is_delivery = parsed.roles[timed] == DELIVERED
        deliveries = Deliveries(parsed, choice, timed[is_delivery], self._join)
        runs = _runs(parsed, timed, left)
        waiting = zip(left.tolist(), split_lines(parsed.as_lines(left, field.TEXT)), strict=True)
        minutes = []
        events_before = []
        for stamp, left_before, rows in zip(runs.stamps, runs.left_before, runs.deliveries, strict=True):
            for index, parts in islice(waiting, left_before):
                read_line(index, parts)
            events_before.append(len(self._join.events))
            try:
                minutes.append(self._stamps.minute_of(stamp))
                deliveries.consult(rows)
            except StampError:
                minutes.append(math.nan)
                deliveries.skip(rows)
        for index, parts in waiting:
            read_line(index, parts)
        times = np.full(len(parsed.lines), math.nan)
        times[timed] = np.array(minutes)[runs.of_line] + parsed.values(timed, field.SECONDS)
        lines = timed[is_delivery]
        others_before = np.array(events_before, np.int64)[runs.of_line[is_delivery]]
        deliveries.finish(times[lines], _delays(parsed, lines, times), others_before)
        return Outcome(len(parsed.lines), timed[np.isnan(times[timed])].tolist())
