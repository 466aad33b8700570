"""JSON Lines to a table.

A line of the known shape is decoded the quick way, and any other on its own. One that is no record is a fault of that
line alone.
"""

import contextlib
import io
import re
from collections import defaultdict
from collections.abc import Container
from copy import copy
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from spoolwatch.events import Ints
from spoolwatch.features.records.json_fields import JsonFields
from spoolwatch.features.records.json_paths import FlatRecord, Path, RefusedError
from spoolwatch.features.records.json_shape import ShapeDecoder
from spoolwatch.features.records.roles import Roles
from spoolwatch.features.records.table import Cells, Faults, Table, require_room
from spoolwatch.features.records.values import LARGEST_NUMBER, numbers
from spoolwatch.state.namespace import Namespace

# Blank lines, the brackets around an array of records, and comments.
_NO_ITEM = re.compile(rb"\s*+(?:[\[\]]?\s*+$|#|//|```)")
# So many lines' cells stay in the processor's cache until their numbers are in arrays.
_LINES_A_BLOCK = 1024


class _Column:
    """The cells of one path, block by block. They are kept as numbers while they are wanted so and all can be."""

    def __init__(self, wants_numbers: bool, missing: int) -> None:
        self.numbers = [np.full(missing, np.nan)] if wants_numbers else None
        self.cells: Cells = [] if wants_numbers else [None] * missing

    def extend(self, cells: Cells) -> None:
        if self.numbers is not None:
            values = numbers(cells)
            if not (np.abs(values) > LARGEST_NUMBER).any():
                self.numbers.append(values)
                return
            self.cells = np.concatenate(self.numbers).tolist()
            self.numbers = None
        self.cells += cells


class _Rows:
    """The rows of a table as they come: decoded the quick way, or cell by cell."""

    def __init__(self, fields: JsonFields, numeric: Container[str]) -> None:
        self.decoded: list[Any] = []
        """Those that are not in the columns yet."""
        self._fields = fields
        self._numeric = numeric
        self._in_columns = 0
        self._columns: dict[Path, _Column] = {}
        self._odd_rows: dict[int, dict[Path, Any]] = {}
        """By place in `decoded`."""

    def __len__(self) -> int:
        return self._in_columns + len(self.decoded)

    def add_cells(self, cells: dict[Path, Any], decoder: ShapeDecoder) -> None:
        self._odd_rows[len(self.decoded)] = cells
        self.decoded.append(decoder.blank_row)

    def move_to_columns(self, decoder: ShapeDecoder) -> None:
        block: dict[Path, Cells] = defaultdict(lambda: [None] * len(self.decoded), decoder.columns(self.decoded))
        for row, cells in self._odd_rows.items():
            for path, cell in cells.items():
                block[path][row] = cell
        for path, name in self._fields.names.items():
            if path not in self._columns:
                self._columns[path] = _Column(name in self._numeric, missing=self._in_columns)
            self._columns[path].extend(block[path])
        self._in_columns = len(self)
        self.decoded = []
        self._odd_rows = {}

    def table(self, lines: Ints, faults: Faults) -> Table:
        table = Table({}, lines, faults)
        for path, name in self._fields.names.items():
            column = self._columns[path]
            if column.numbers is None:
                table.columns[name] = column.cells
            else:
                table.numbers[name] = np.concatenate(column.numbers)
        return table


class JsonReader:
    """Reads the JSON Lines of one source. Reading changes what it knows, so work that may be undone needs a copy."""

    def __init__(self, namespace: Namespace, roles: Roles) -> None:
        self._roles = roles
        self._fields = JsonFields(namespace, roles)
        self._decoder = ShapeDecoder(self._fields.shape)
        self._entries_read_slowly = 0

    def copy(self) -> "JsonReader":
        other = copy(self)
        other._fields = self._fields.copy()
        return other

    def save(self) -> None:
        self._fields.save()

    def table(self, data: bytes, first_line: int, line_count: int, numeric: Container[str]) -> Table:
        """The fields in `numeric` may be given as numbers, in place of cells."""
        self._require_room(line_count)
        lines = io.BytesIO(data)
        rows = _Rows(self._fields, numeric)
        skipped: list[int] = []
        faults: Faults = {}
        while lines.tell() < len(data):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                rows.decoded.extend(map(self._decoder.decode, islice(lines, _LINES_A_BLOCK)))
                rows.move_to_columns(self._decoder)
                continue
            index = len(rows) + len(skipped)
            line = data[data.rfind(b"\n", 0, lines.tell() - 1) + 1 : lines.tell()]
            if _NO_ITEM.match(line):
                skipped.append(index)
                continue
            try:
                rows.add_cells(self._read_slowly(line), self._decoder)
            except RefusedError as error:
                skipped.append(index)
                faults[first_line + index] = str(error)
            self._require_room(line_count)
            if self._is_worth_rebuilding():
                rows.move_to_columns(self._decoder)
                self._decoder = ShapeDecoder(self._fields.shape)
                self._entries_read_slowly = 0
        rows.move_to_columns(self._decoder)
        line_numbers = np.arange(first_line, first_line + line_count, dtype=np.int32)
        if skipped:
            line_numbers = np.delete(line_numbers, skipped)
        return rows.table(line_numbers, faults)

    def _read_slowly(self, line: bytes) -> dict[Path, Any]:
        record = FlatRecord(line, self._roles.is_ignored)
        self._entries_read_slowly += len(record.entries)
        self._fields.admit(record.entries)
        return {path: cell for path, cell in record.cells.items() if path in self._fields.names}

    def _is_worth_rebuilding(self) -> bool:
        """Not for each new entry, or a source that gains them one by one would take quadratic time."""
        return self._decoder.size < len(self._fields.shape) <= self._entries_read_slowly

    def _require_room(self, line_count: int) -> None:
        require_room(line_count, max(len(self._fields.shape), len(self._fields.names)))
