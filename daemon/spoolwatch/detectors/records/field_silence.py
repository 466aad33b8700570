"""The `silence` alert of fields: a key goes on reporting, but some of its fields no longer have a value."""

from typing import NamedTuple

import numpy as np

from spoolwatch.detectors.keyed_state import Turn
from spoolwatch.detectors.lifecycle import LASTING
from spoolwatch.detectors.records.cadence import Cadence, count_report, is_known, longest_pause
from spoolwatch.detectors.records.key_silence import GONE, RESUMED, ending
from spoolwatch.detectors.records.roll_call import LEAST_SILENCE
from spoolwatch.events import Finding, Records
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Flags, Floats, Record, Table
from spoolwatch.state.arrays import Arrays
from spoolwatch.wording import duration, listed, moment, rfc3339

_THREAD = "fields"
_LEAST_MISSED = 20.0
_MEMORY = 100_000.0
_MOST_LISTED = 100

# What a record changes, of which the highest is told.
_NOTHING, _GONE, _RESUMED, _STOPPED = range(4)


class Presence(Record):
    """Of one field in one key's records."""

    cadence: Cadence
    last_time: float
    is_silent: bool


class RecordCount(Record):
    records: int


TABLES = {"count": RecordCount, "numeric": Presence, "categorical": Presence}


class _Kind(NamedTuple):
    """The fields of one kind."""

    presences: Table[Presence]
    has_value: Flags
    """(rows, fields)"""
    is_expected: Flags


@kernel(inline=True)
def _step(fields: Array[Presence], has_value: Flags, is_expected: Flags, position: float, time: float) -> int:
    change = _NOTHING
    for index in range(len(has_value)):
        field = fields[index]
        if has_value[index]:
            count_report(field.cadence, position, _MEMORY, True)
            field.last_time = time
            if field.is_silent:
                field.is_silent = False
                change = max(change, _RESUMED)
        elif field.is_silent:
            if time - field.last_time > LASTING + LEAST_SILENCE or not is_expected[index]:
                field.is_silent = False
                field.cadence.reports = 0
                change = max(change, _GONE)
        elif is_known(field.cadence) and is_expected[index] and time - field.last_time > LEAST_SILENCE:
            field.is_silent = position - field.cadence.last > longest_pause(field.cadence, _LEAST_MISSED)
            if field.is_silent:
                change = _STOPPED
    return change


@kernel
def _follow(
    counts: Table[RecordCount], numeric: _Kind, categorical: _Kind, turn: Turn, times: Floats, start: int
) -> tuple[int, int]:
    """Returns the place in the turn of the next record that changes anything, and how."""
    for place in range(start, len(turn.rows)):
        at = turn.rows[place]
        slot = turn.slots[at]
        counts[slot, 0].records += 1
        position = float(counts[slot, 0].records)
        change = max(
            _step(numeric.presences[slot], numeric.has_value[at], numeric.is_expected, position, times[at]),
            _step(categorical.presences[slot], categorical.has_value[at], categorical.is_expected, position, times[at]),
        )
        if change != _NOTHING:
            return place, change
    return len(turn.rows), _NOTHING


class FieldPresences:
    """Which fields have a value in each record of one batch."""

    def __init__(self, batch: Records) -> None:
        self._batch = batch
        self._times = np.array(batch.times)
        self._has_number = ~np.isnan(batch.values)
        self._has_category = np.zeros((len(batch.times), len(batch.categorical)), bool)
        for index, column in enumerate(batch.categorical.values()):
            self._has_category[:, index] = column.codes >= 0
        is_ignored = batch.roles.is_ignored
        self._expects_number = np.array(
            [name not in batch.categorical and not is_ignored(name) for name in batch.numeric], bool
        )
        self._expects_category = np.array([not is_ignored(name) for name in batch.categorical], bool)

    def find_silent_fields(self, turn: Turn, tables: Arrays) -> list[Finding]:
        batch = self._batch
        numeric = _Kind(tables["numeric"], self._has_number, self._expects_number)
        categorical = _Kind(tables["categorical"], self._has_category, self._expects_category)
        findings = []
        place, change = _follow(tables["count"], numeric, categorical, turn, self._times, 0)
        while change != _NOTHING:
            row = int(turn.rows[place])
            silent = {
                name: float(field.last_time)
                for kind, names in ((numeric, batch.numeric), (categorical, batch.categorical))
                for name, field in zip(names, kind.presences[turn.slots[row]], strict=False)
                if field.is_silent
            }
            findings.append(_finding(batch, row, change, silent))
            place, change = _follow(tables["count"], numeric, categorical, turn, self._times, place + 1)
        return findings


def accept_silent_fields(row: Arrays) -> None:
    for field in (*row["numeric"], *row["categorical"]):
        if field.is_silent:
            field.is_silent = False
            field.cadence.reports = 0


def _finding(batch: Records, row: int, change: int, last_times: dict[str, float]) -> Finding:
    time = float(batch.times[row])
    key = batch.key_of(row)
    if not last_times:
        return ending(time, key, RESUMED if change == _RESUMED else GONE, row, _THREAD)
    if change != _STOPPED:
        return Finding(time, "silence", key, item=row, count=0, thread=_THREAD)
    names = list(last_times)
    since = min(last_times.values())
    whose = f" from {key}" if key else ""
    summary = f"No value of {listed(names)}{whose} for {duration(time - since)}, since {moment(since)}"
    evidence = {"since": rfc3339(since), "silent_fields": names[:_MOST_LISTED]}
    summary += ", though records keep coming."
    return Finding(time, "silence", key, summary, "warning", evidence, row, count=0, thread=_THREAD, began=since)
