"""Components whose every value is a set of named arrays of records.

Their upgrades are by name: a field that is added starts at zero, one that is dropped is left behind, and an array that
changes its length keeps what still fits.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any, Generic, TypeVar

import lz4.block
import msgspec
import numpy as np
from numpy.typing import NDArray

from spoolwatch.kernels.records import Record
from spoolwatch.state.component import Component, Layout
from spoolwatch.state.namespace import Namespace

Arrays = dict[str, NDArray[Any]]
Kept = TypeVar("Kept", bound=Record)

_VALUES_AT_ONCE = 256
_decode = msgspec.msgpack.Decoder(dict[str, memoryview]).decode


def describe_dtype(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        return [describe_dtype(dtype.base), *dtype.shape]
    if dtype.names:
        return {name: describe_dtype(dtype[name]) for name in dtype.names}
    return dtype.str


def dtype_from(description: Any) -> np.dtype[Any]:
    if isinstance(description, list):
        element, *shape = description
        return np.dtype((dtype_from(element), tuple(shape)))
    if isinstance(description, dict):
        return np.dtype([(name, dtype_from(field)) for name, field in description.items()], align=True)
    return np.dtype(str(description))


def pack_bytes(arrays: Mapping[str, bytes | memoryview]) -> bytes:
    """Compressed, since a record has room for more than most keys use."""
    packed: bytes = lz4.block.compress(msgspec.msgpack.encode(arrays))
    return packed


def unpack_bytes(stored: bytes) -> dict[str, memoryview]:
    return _decode(lz4.block.decompress(stored))


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    return pack_bytes({name: each.tobytes() for name, each in arrays.items()})


def unpack_arrays(stored: bytes, dtypes: Mapping[str, np.dtype[Any]]) -> Arrays:
    """They are read-only."""
    return {name: np.frombuffer(raw, dtypes[name]) for name, raw in unpack_bytes(stored).items()}


def copy_by_name(old: NDArray[Any], new: NDArray[Any]) -> None:
    if old.dtype.names and new.dtype.names:
        for name in set(old.dtype.names) & set(new.dtype.names):
            copy_by_name(old[name], new[name])
    else:
        shared = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
        new[shared] = old[shared]


class ArrayComponent(Component):
    """`values` gives the `Record` class of each array.

    An entry in `upgrades` takes a value's arrays as they were stored and as they were just copied by name, and fills in
    what names cannot.
    """

    def pack(self, arrays: Mapping[str, NDArray[Any]]) -> bytes:
        return pack_arrays(arrays)

    def unpack(self, stored: bytes) -> Arrays:
        return unpack_arrays(stored, self.dtypes)

    @property
    def dtypes(self) -> dict[str, np.dtype[Any]]:
        return {name: record.DTYPE for name, record in self.values.items()}

    def upgrade(self, namespace: Namespace, stored_version: int, stored_layout: Layout) -> None:
        stored_dtypes = {name: dtype_from(description) for name, description in stored_layout.items()}

        def upgraded(stored: bytes) -> bytes:
            old = unpack_arrays(stored, stored_dtypes)
            new = {name: np.zeros(len(old[name]), dtype) for name, dtype in self.dtypes.items() if name in old}
            for name, array in new.items():
                copy_by_name(old[name], array)
            for upgrade in self._upgrades_after(stored_version):
                upgrade(old, new)
            return pack_arrays(new)

        start = b""
        while pairs := list(islice(namespace.items(start=start), _VALUES_AT_ONCE)):
            namespace.put_many([(key, upgraded(stored)) for key, stored in pairs])
            start = max(key for key, _ in pairs) + b"\0"

    def _layout(self) -> Layout:
        return {name: describe_dtype(dtype) for name, dtype in self.dtypes.items()}


class StoredRecord(Generic[Kept]):
    """The one record of a component, which kernels change in place and `save` writes if it has changed."""

    _KEY = b"record"

    def __init__(self, namespace: Namespace, component: ArrayComponent) -> None:
        self._namespace = namespace.open(component)
        self._component = component
        ((self._name, record_type),) = component.values.items()
        self._array = record_type.zeros(1)
        if stored := self._namespace.get(self._KEY):
            self._array[:] = component.unpack(stored)[self._name]
        self._saved = self._array.tobytes()
        self.record: Kept = self._array[0]

    def save(self) -> None:
        if (present := self._array.tobytes()) != self._saved:
            self._namespace.put(self._KEY, self._component.pack({self._name: self._array}))
            self._saved = present
