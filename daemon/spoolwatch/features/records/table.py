"""The table of cells that every format is read into.

A reading whose table would take too much memory raises `TooManyLinesError`.
"""

from typing import Any

import numpy as np
from msgspec import Struct, field

from spoolwatch.events import Column, Floats, Ints, TooManyLinesError

MOST_FIELDS = 4096
# Rows have a cell for every field, however few they fill, so this bounds the memory of a reading.
_MOST_CELLS = 4 << 20

Cells = list[Any]
"""Each is text, a number or None."""
Faults = dict[int, str]
"""Why a row or a line cannot be used."""


class Table(Struct):
    """Consecutive lines of a file, split into cells."""

    columns: dict[str, Cells]
    lines: Ints
    """Each row's line in the file."""
    faults: Faults
    """By line. A line may have a fault and still have a row."""
    series: Cells | None = None
    """Each row's, where the format names it."""
    series_fields: tuple[str, ...] = ()
    """The columns that tell series apart, where the format says so. They are the key unless one is set."""
    numbers: dict[str, Floats] = field(default_factory=dict)
    """Features that are known to hold numbers, where the reader has given those in place of `columns`."""

    def reject(self, by_row: Faults) -> None:
        """A line keeps its first fault."""
        for row, reason in by_row.items():
            self.faults.setdefault(int(self.lines[row]), reason)


def count_lines(data: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def require_room(lines: int, fields: int) -> None:
    if lines * fields > _MOST_CELLS:
        raise TooManyLinesError(_MOST_CELLS // fields // 2)  # half, to leave room for held lines and new fields


def distinct(cells: Cells) -> tuple[Cells, Ints]:
    """The different cells in order of appearance, and which of them each row holds."""
    first_rows: dict[Any, int] = {}
    rows = np.fromiter(map(first_rows.setdefault, cells, range(len(cells))), np.int32, len(cells))
    ranks = np.cumsum(rows == np.arange(len(cells)), dtype=np.int32) - 1
    return list(first_rows), ranks[rows]


def text_column(names: list[str], codes: Ints) -> Column:
    """Merges equal names, and makes the empty one a missing value."""
    merged, new_codes = distinct(["", *names])
    return Column(merged[1:], (new_codes[1:] - 1)[codes])


def unique_names(names: list[str]) -> list[str]:
    """Fields that share a name are numbered, so that none hides another."""
    taken: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in taken:
            taken[name] += 1
            candidate = f"{name} ({taken[name]})"
        taken[candidate] = 1
    return list(taken)
