"""The rows of keyed state's tables as bytes, which are far quicker to slice and copy than records."""

import mmap
from collections.abc import Iterator

import numpy as np

from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Bytes, Longs, Record
from spoolwatch.state.arrays import Arrays


@kernel
def _measure(rows: Bytes, slots: Longs, record_size: int, sizes: Longs) -> None:
    """The size of each slot's row, without the fresh records at its end."""
    for at, slot in enumerate(slots):
        size = rows.shape[1]
        while size > 0 and rows[slot, size - 1] == 0:
            size -= 1
        sizes[at] = (size + record_size - 1) // record_size * record_size


class TableBytes:
    def __init__(self, table: np.ndarray) -> None:
        self._rows = table.view(np.uint8)
        self._bytes = self._rows.reshape(-1).data
        self._record_size = table.itemsize
        self._row_size = self._rows.shape[1]

    def used(self, slots: Longs) -> Iterator[memoryview]:
        """A key stores nothing for fields that only others have."""
        sizes = np.empty(len(slots), np.int64)
        _measure(self._rows, slots, self._record_size, sizes)
        starts = slots * self._row_size
        return map(self._bytes.__getitem__, map(slice, starts.tolist(), (starts + sizes).tolist()))

    def put(self, slot: int, stored: memoryview) -> None:
        """Into a row that is fresh."""
        start = slot * self._row_size
        self._bytes[start : start + len(stored)] = stored

    def clear(self, slots: Longs) -> None:
        self._rows[slots] = 0


def untouched(record: type[Record], slots: int, width: int) -> np.ndarray:
    """Zeros that take memory only as they are written. `np.zeros` may reuse pages, and then writes them all."""
    size = slots * width * record.DTYPE.itemsize
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    return np.ndarray((slots, width), record.DTYPE, pages)


def as_bytes(tables: Arrays) -> dict[str, TableBytes]:
    return {name: TableBytes(table) for name, table in tables.items()}
