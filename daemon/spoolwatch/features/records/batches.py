"""Cuts the rows of a table into batches of records and runs of rejections, in the order of the file.

A batch ends at a faulty line, and wherever the fields, the zone's offset or the presence of times change.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np
from msgspec import Struct

from spoolwatch.events import Column, FieldRoles, Flags, Floats, Ints, Observations, Records, Rejection, Rejections
from spoolwatch.features.records.fields import Features
from spoolwatch.features.records.table import Faults, distinct


class ParsedTable(Struct, kw_only=True):
    """Every row of a table, whether or not its line has a fault."""

    place: str
    lines: Ints
    faults: Faults
    """By line."""
    features: Features
    keys: Column | None
    labels: Column | None
    times: Floats
    is_timed: Flags
    """Whether a row's time is an event time, and not that of its file."""
    is_stray: Flags
    utc_offsets: Floats
    roles: FieldRoles


def in_batches(table: ParsedTable) -> list[Observations]:
    cuts = _cuts(table)
    batches: list[Observations] = []
    faulty_lines = sorted(table.faults)
    rows_before = np.searchsorted(table.lines, faulty_lines, "left").tolist()
    rows_up_to = np.searchsorted(table.lines, faulty_lines, "right").tolist()
    start = 0
    for line, end, next_start in zip(faulty_lines, rows_before, rows_up_to, strict=True):
        batches += (_records(table, rows) for rows in _pieces(start, end, cuts))
        rejection = _rejection(table, line, row=end if end < next_start else None)
        if batches and isinstance(batches[-1], Rejections):
            batches[-1].rejections.append(rejection)
        else:
            batches.append(Rejections([rejection]))
        start = next_start
    batches += (_records(table, rows) for rows in _pieces(start, len(table.lines), cuts))
    return batches


def _rejection(table: ParsedTable, line: int, row: int | None) -> Rejection:
    place = f"{table.place}:{line}"
    if row is None or not table.is_timed[row]:
        return Rejection(place, table.faults[line])
    keys = table.keys
    key = keys.names[keys.codes[row]] if keys and keys.codes[row] >= 0 else None
    return Rejection(place, table.faults[line], float(table.times[row]), key)


def _cuts(table: ParsedTable) -> list[int]:
    """The rows at which a new batch must begin, in order."""
    features = table.features
    cuts = {*features.numeric_starts, *features.categorical_starts}
    changes = (np.diff(table.utc_offsets) != 0) | np.diff(table.is_timed)
    cuts.update((np.flatnonzero(changes) + 1).tolist())
    return sorted(cuts)


def _pieces(start: int, end: int, cuts: list[int]) -> Iterator[slice]:
    if start < end:
        inner = cuts[bisect_right(cuts, start) : bisect_right(cuts, end - 1)]
        yield from (slice(*bounds) for bounds in pairwise([start, *inner, end]))


def _records(table: ParsedTable, rows: slice) -> Records:
    features = table.features
    numeric = features.numeric[: bisect_right(features.numeric_starts, rows.start)]
    categorical = islice(features.categorical.items(), bisect_right(features.categorical_starts, rows.start))
    return Records(
        numeric,
        np.ascontiguousarray(features.values[rows, : len(numeric)]),
        table.times[rows],
        timed=bool(table.is_timed[rows.start]),
        categorical={name: _part(column, rows) for name, column in categorical},
        keys=_part_if_any(table.keys, rows),
        labels=_part_if_any(table.labels, rows),
        utc_offset=float(table.utc_offsets[rows.start]),
        place=table.place,
        lines=table.lines[rows],
        strays=int(np.count_nonzero(table.is_stray[rows])),
        roles=table.roles,
    )


def _part(whole: Column, rows: slice) -> Column:
    """These rows, with only the names that they use."""
    if rows.stop - rows.start == len(whole.codes):
        return whole
    used, codes = distinct([-1, *whole.codes[rows].tolist()])
    return Column([whole.names[code] for code in used[1:]], codes[1:] - 1)


def _part_if_any(whole: Column | None, rows: slice) -> Column | None:
    if whole is None:
        return None
    part = _part(whole, rows)
    return part if part.names else None
