"""Joins a backlog's batches of records, until each key has several records in one.

Where many keys report in turn, a reading holds about one record of each. Fetching a key's state, from memory or from
disk, then costs more than scoring the record.
"""

from collections import defaultdict
from collections.abc import Hashable
from itertools import count

import numpy as np
from msgspec import structs

from spoolwatch.detectors.keyed_state import MOST_KEYS
from spoolwatch.events import Column, Ints, Records

_RECORDS_A_KEY = 32
_MOST_CELLS = 3_200_000
# What else a record takes while it is scored, in cells.
_OVERHEAD = 4


class _JoinedColumn:
    def __init__(self) -> None:
        self.codes_by_name: dict[str, int] = defaultdict(count().__next__)
        self._parts: list[Ints] = []

    def add(self, column: Column) -> None:
        new_codes = np.array([*map(self.codes_by_name.__getitem__, column.names), -1], np.int32)
        self._parts.append(new_codes[column.codes])

    def whole(self) -> Column:
        return Column(list(self.codes_by_name), np.concatenate(self._parts))


def _form_of(batch: Records) -> tuple[object, ...]:
    """All that the records of one batch have in common."""
    columns = (batch.numeric, tuple(batch.categorical), batch.keys is None, batch.labels is None, batch.lines is None)
    return columns, batch.timed, batch.utc_offset, batch.place, batch.roles, batch.history, batch.origin, batch.shared


class _Gathering:
    """Batches of one form, which has keys."""

    def __init__(self, first: Records) -> None:
        self.form = _form_of(first)
        self._parts: list[Records] = []
        self._rows = 0
        self._most_rows = _MOST_CELLS // (len(first.numeric) + len(first.categorical) + _OVERHEAD)
        self._keys = _JoinedColumn()
        self._labels = _JoinedColumn() if first.labels else None
        self._categorical = {name: _JoinedColumn() for name in first.categorical}

    @property
    def is_full(self) -> bool:
        keys = len(self._keys.codes_by_name)
        return keys >= MOST_KEYS or self._rows >= min(self._most_rows, _RECORDS_A_KEY * keys)

    def add(self, batch: Records) -> None:
        assert batch.keys
        self._keys.add(batch.keys)
        if self._labels and batch.labels:
            self._labels.add(batch.labels)
        for name, column in batch.categorical.items():
            self._categorical[name].add(column)
        self._parts.append(structs.replace(batch, keys=None, labels=None, categorical={}))
        self._rows += len(batch.times)

    def whole(self) -> Records:
        lines = [part.lines for part in self._parts if part.lines is not None]
        return structs.replace(
            self._parts[0],
            values=np.concatenate([part.values for part in self._parts]),
            times=np.concatenate([part.times for part in self._parts]),
            lines=np.concatenate(lines) if lines else None,
            keys=self._keys.whole(),
            labels=self._labels.whole() if self._labels else None,
            categorical={name: column.whole() for name, column in self._categorical.items()},
            strays=sum(part.strays for part in self._parts),
        )


class Gatherer:
    """Both methods return the batches that are now to be scored, in order."""

    def __init__(self) -> None:
        self._held: _Gathering | None = None
        self._lane: Hashable = None

    def add(self, batch: Records, lane: Hashable = None) -> list[Records]:
        fits = self._held and self._held.form == _form_of(batch) and self._lane == lane
        ready = [] if fits else self.release()
        self._lane = lane
        if batch.keys is None:
            return [*ready, batch]
        self._held = self._held or _Gathering(batch)
        self._held.add(batch)
        return ready + self.release() if self._held.is_full else ready

    def release(self) -> list[Records]:
        held = self._held
        self._held = None
        return [held.whole()] if held else []
