"""A source's features: which hold numbers and which text, in the order in which they first had a value.

A field's kind follows from its earlier cells alone, so it does not matter where one table ends and the next begins.
A cell that does not fit its field is a fault of its row.
"""

import re
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from spoolwatch.events import Column, Flags, Floats
from spoolwatch.features.records.categories import Categories
from spoolwatch.features.records.roles import Roles
from spoolwatch.features.records.table import MOST_FIELDS, Cells, Faults
from spoolwatch.features.records.values import (
    LARGEST_NUMBER,
    category,
    is_missing,
    is_quantity,
    numbers,
    shown,
    why_no_number,
)
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

# A field's first value may be a stray. It holds text once words outnumber its numbers, and numbers for good once they
# lead by two. It holds text for good once words lead by ten.
_NUMBERS_WIN = 2
_TEXT_WINS = -10
_STATUS_NAME = re.compile(r"(?:status|(?:status|response|http)[-_. ]?code|^code)$", re.IGNORECASE)
_HTTP_STATUS = re.compile(r"[1-5][0-2]\d")


class _Known(Struct):
    """A field that has changed its kind is in both lists."""

    numeric: list[str] = []
    categorical: list[str] = []
    leads: dict[str, int] = {}
    """A field's numbers less its other values, until its numbers win."""


STORED = {"fields": _Known}


class _Switch(NamedTuple):
    """A field takes on a kind, from this row on."""

    row: int
    name: str
    is_numeric: bool


class Features(Struct):
    """The features of a table's rows. A field's start is the row from which it exists."""

    values: Floats
    numeric: tuple[str, ...]
    numeric_starts: list[int]
    categorical: dict[str, Column]
    categorical_starts: list[int]
    faults: Faults


class Fields:
    """Every feature that a source has had, and its kind."""

    def __init__(self, namespace: Namespace, categories: Categories, roles: Roles) -> None:
        self._namespace = namespace
        self._categories = categories
        self._roles = roles
        stored = namespace.get(b"fields")
        self._known = unpack(stored, _Known) if stored else _Known()
        self._numeric = set(self._known.numeric)
        self._categorical = set(self._known.categorical)
        self._changed = False

    def __len__(self) -> int:
        return len(self._numeric) + len(self._categorical)

    def __contains__(self, name: object) -> bool:
        return name in self._numeric or name in self._categorical

    def save(self) -> None:
        if self._changed:
            self._namespace.put(b"fields", pack(self._known))
            self._changed = False

    def as_known(self, names: list[str]) -> list[str]:
        """A header's names, spelled as the known fields that differ from them only in letter case."""
        known = self._numeric | self._categorical
        unclaimed = {name.casefold(): name for name in sorted(known - set(names))}
        return [name if name in known else unclaimed.pop(name.casefold(), name) for name in names]

    def holding_numbers(self) -> set[str]:
        """Those of which nothing more is asked than each cell's number."""
        settled = self._numeric - self._categorical - self._known.leads.keys()
        return set(filter(self._roles.is_only_a_number, settled))

    def features(self, columns: dict[str, Cells], parsed: dict[str, Floats], decimal_comma: Flags) -> Features:
        """`parsed` has some of `holding_numbers`. `decimal_comma` says how each row writes its numbers."""
        rows = len(decimal_comma)
        text_rows = {name: range(rows) for name in columns if self._holds_text(name)}
        switches = [switch for name, cells in columns.items() for switch in self._switches(name, cells)]
        for row, name, is_numeric in switches:
            if not is_numeric:
                text_rows[name] = range(row, rows)
            elif name in text_rows:
                text_rows[name] = range(text_rows[name].start, row)
        faults: Faults = {}
        arrivals = self._admit(switches, columns, faults)
        numeric_starts = {arrival.name: arrival.row for arrival in arrivals if arrival.is_numeric}
        categorical_starts = {arrival.name: arrival.row for arrival in arrivals if not arrival.is_numeric}
        return Features(
            self._values(columns, parsed, text_rows, decimal_comma, faults),
            tuple(self._known.numeric),
            [numeric_starts.get(name, 0) for name in self._known.numeric],
            {name: self._column(name, columns, text_rows, rows) for name in self._known.categorical},
            [categorical_starts.get(name, 0) for name in self._known.categorical],
            faults,
        )

    def _values(
        self,
        columns: dict[str, Cells],
        parsed: dict[str, Floats],
        text_rows: dict[str, range],
        decimal_comma: Flags,
        faults: Faults,
    ) -> Floats:
        values = np.full((len(decimal_comma), len(self._known.numeric)), np.nan)
        has_point = not decimal_comma.all()
        has_comma = decimal_comma.any()
        for index, name in enumerate(self._known.numeric):
            words = text_rows.get(name, range(0))
            if name in parsed:
                values[:, index] = parsed[name]
            if name not in columns or len(words) == len(values):
                continue
            if has_point:
                values[:, index] = numbers(columns[name])
            if has_comma:
                values[decimal_comma, index] = numbers(columns[name], decimal_comma=True)[decimal_comma]
            values[words.start : words.stop, index] = np.nan
        is_unusable = np.abs(values) > LARGEST_NUMBER
        if is_unusable.any():
            for row in np.flatnonzero(is_unusable.any(axis=1)).tolist():
                name = self._known.numeric[is_unusable[row].argmax()]
                faults.setdefault(row, why_no_number(name, columns[name][row], bool(decimal_comma[row])))
        return values

    def _column(self, name: str, columns: dict[str, Cells], text_rows: dict[str, range], rows: int) -> Column:
        cells: Cells = [None] * rows
        if words := text_rows.get(name):
            cells[words.start : words.stop] = columns[name][words.start : words.stop]
        return self._categories.column(name, cells)

    def _holds_text(self, name: str) -> bool:
        numbers_have_won = name in self._numeric and name not in self._known.leads
        return name in self._categorical and (self._roles.is_categorical(name) or not numbers_have_won)

    def _is_settled(self, name: str) -> bool:
        if self._roles.is_categorical(name):
            return name in self._categorical
        if name in self._known.leads:
            return self._known.leads[name] == _TEXT_WINS
        return name in self

    def _switches(self, name: str, cells: Cells) -> list[_Switch]:
        """Counts the field's values, until its kind is settled."""
        if self._is_settled(name) or _is_empty(cells):
            return []
        values = ((row, cell) for row, cell in enumerate(cells) if cell not in (None, "") and not is_missing(cell))
        if self._roles.is_categorical(name):
            return [_Switch(row, name, is_numeric=False) for row, _ in islice(values, 1)]
        leads = self._known.leads
        is_text = self._holds_text(name)
        switches = []
        for row, cell in values:
            is_first = name not in leads
            if is_first and _STATUS_NAME.search(name) and _HTTP_STATUS.fullmatch(category(cell)):
                return [_Switch(row, name, is_numeric=False)]
            leads[name] = leads.get(name, 0) + (1 if is_quantity(cell) else -1)
            if leads[name] < 0 and not is_text:
                switches.append(_Switch(row, name, is_numeric=False))
                is_text = True
            elif is_first or (is_text and leads[name] == _NUMBERS_WIN):
                switches.append(_Switch(row, name, is_numeric=True))
            if leads[name] in (_NUMBERS_WIN, _TEXT_WINS):
                break
        if leads[name] == _NUMBERS_WIN:
            del leads[name]
        self._changed = True
        return switches

    def _admit(self, switches: list[_Switch], columns: dict[str, Cells], faults: Faults) -> list[_Switch]:
        """Adds the fields that these rows bring, as far as there is room, and returns the switches that added one."""
        admitted = []
        # By name within a row, so that the order of columns changes no result.
        for switch in sorted(switches, key=lambda switch: (switch.row, _natural(switch.name), switch.name)):
            name = switch.name
            if name not in self and len(self) >= MOST_FIELDS:
                self._refuse(name, columns[name], faults)
            elif switch.is_numeric and name not in self._numeric:
                self._known.numeric.append(name)
                self._numeric.add(name)
                admitted.append(switch)
            elif not switch.is_numeric:
                self._known.categorical.append(name)
                self._categorical.add(name)
                admitted.append(switch)
            self._changed = True
        return admitted

    def _refuse(self, name: str, cells: Cells, faults: Faults) -> None:
        self._known.leads.pop(name, None)
        reason = f"{shown(name)} is past the limit of {MOST_FIELDS:,} fields; list it under `ignore`"
        for row, cell in enumerate(cells):
            if not is_missing(cell):
                faults.setdefault(row, reason)


def _is_empty(cells: Cells) -> bool:
    """Quicker than a walk through a column that has no value."""
    return not cells or (is_missing(cells[0]) and all(map(is_missing, set(cells))))


def _natural(name: str) -> str:
    """Puts `f9` before `f10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(9), name.casefold())
