"""The fields of a stream of records, in an order that outlasts changes to the file."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from spoolwatch.events import Records
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Floats, Ints
from spoolwatch.models.stats.categories import Category, categories_of
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

MOST_FIELDS = 4096


class Field(Struct, frozen=True, array_like=True):
    name: str
    categorical: bool


_FIELDS = Component("record fields", 1, {"fields": list[Field]})


def rate_of(counter: str) -> str:
    """The name of the field that takes a counter's place."""
    return f"{counter} per second"


class Cells(NamedTuple):
    """What records hold in each field: (rows, fields) for a batch, or (fields,) for one record."""

    values: Floats
    """NaN where missing."""
    codes: Ints
    """Indices into `categories`; -1 where missing."""
    categories: Array[Category]


@kernel(inline=True)
def cells_at(cells: Cells, row: int, numeric: int, categorical: int) -> Cells:
    """The first so many of each kind in one record."""
    return Cells(cells.values[row][:numeric], cells.codes[row][:categorical], cells.categories)


@kernel(inline=True)
def fields_in_use(cells: Cells, row: int, numeric: int, categorical: int) -> tuple[int, int]:
    """How many fields of each kind a key uses once it has had this record. One that it never had costs it nothing."""
    for field in range(numeric, cells.values.shape[1]):
        if not np.isnan(cells.values[row, field]):
            numeric = field + 1
    for field in range(categorical, cells.codes.shape[1]):
        if cells.codes[row, field] >= 0:
            categorical = field + 1
    return numeric, categorical


class Fields:
    """Every field seen so far, in order of first sight. One that a batch lacks is missing in all of its records."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace.open(_FIELDS)
        self._know(unpack(self._namespace.get(b"fields") or pack([]), list[Field]))

    def admit(self, batch: Records) -> bool:
        """Appends the batch's new fields, up to the limit, and says whether there were any."""
        if batch.numeric == self.numeric and tuple(batch.categorical) == self.categorical:
            return False
        present = [Field(name, False) for name in batch.numeric] + [Field(name, True) for name in batch.categorical]
        known = list(dict.fromkeys(self._known + present))[:MOST_FIELDS]
        if len(known) == len(self._known):
            return False
        self._namespace.put(b"fields", pack(known))
        self._know(known)
        return True

    def values(self, batch: Records) -> Floats:
        """(rows, numeric)"""
        if batch.numeric == self.numeric:
            return np.require(batch.values, np.float64, ["C", "W"])
        columns = {name: column for column, name in enumerate(batch.numeric)}
        padded = np.column_stack([batch.values, np.full(len(batch.times), np.nan)])
        return padded.take([columns.get(name, -1) for name in self.numeric], axis=1)

    def cells(self, batch: Records) -> Cells:
        codes = np.full((len(batch.times), len(self.categorical)), -1, np.int32)
        names: list[str] = []
        for position, name in enumerate(self.categorical):
            if column := batch.categorical.get(name):
                codes[:, position] = np.where(column.codes < 0, -1, column.codes + len(names))
                names += column.names
        return Cells(self.values(batch), codes, categories_of(names))

    def _know(self, known: list[Field]) -> None:
        self._known = known
        self.numeric = tuple(field.name for field in known if not field.categorical)
        self.categorical = tuple(field.name for field in known if field.categorical)
