"""Learned state per key, as tables of records that kernels update in place.

The namespace holds every key and memory holds those in use, so what is in memory changes no result. Past the limit on
keys, those unused for longest are forgotten.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import NamedTuple
from weakref import WeakSet

import numpy as np
from msgspec import Struct

from spoolwatch.detectors.table_bytes import TableBytes, as_bytes, untouched
from spoolwatch.events import Column, Ints
from spoolwatch.kernels.records import Longs, Record
from spoolwatch.state.arrays import ArrayComponent, Arrays, pack_bytes, unpack_bytes
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

MOST_KEYS = 50_000
# With the program itself and a large batch, the service then stays under 400 MB.
MEMORY_BYTES = 128 << 20

_WHOLE_STREAM = b"-"
_NAMED = b"="
_LAST_USE = "last_use"
# Room for this many keys comes first, since most streams have only a few.
_FEW_KEYS = 64
# Keys that are read back for one turn take at most one part in so many of the budget.
_TURNS_IN_MEMORY = 16


class _LastUse(Record):
    write: int


class _Counts(Struct, array_like=True):
    keys: int = 0
    writes: int = 0
    forgotten: int = 0


_COUNTS = Component("keyed state counts", 1, {"counts": _Counts})


def keyed_component(
    name: str, version: int, upgrades: Mapping[int, Callable[..., None]] | None = None, **tables: type[Record]
) -> ArrayComponent:
    """Each key has a row in each of the tables: one record, or as many as `KeyedState.widen` asks for."""
    return ArrayComponent(name, version, tables | {_LAST_USE: _LastUse}, upgrades)


class Turn(NamedTuple):
    """Some of a batch's records, whose keys are in memory together."""

    rows: Ints
    """Key by key, so that a key's state is fetched into the processor's cache once. Each key's are in order."""
    slots: Ints
    """By row of the batch, and valid for `rows`."""


class MemoryBudget:
    """The memory that all keyed state of one pipeline shares. Whoever holds most gives way."""

    def __init__(self, size: int = MEMORY_BYTES) -> None:
        self.size = size
        self.users: WeakSet[KeyedState] = WeakSet()

    @property
    def bytes_unsaved(self) -> int:
        return sum(user.bytes_unsaved for user in self.users)

    def allowance(self, asker: KeyedState, wanted: int, least: int) -> int:
        """How many bytes the asker may hold. Others are let go of until it has `least`, or a fair share."""
        others = sorted((user for user in self.users if user is not asker), key=lambda user: user.bytes_held)
        free = self.size - sum(user.bytes_held for user in others)
        while others and free < wanted and (free < least or others[-1].bytes_held > 2 * free):
            largest = others.pop()
            free += largest.bytes_held
            largest.release()
        return free


def _stored_key(key: str | None) -> bytes:
    return _WHOLE_STREAM if key is None else _NAMED + key.encode()


def _last_write(stored: bytes) -> int:
    return int(np.frombuffer(unpack_bytes(stored)[_LAST_USE], _LastUse.DTYPE)["write"][0])


class KeyedState:
    """A key of None is the whole stream. A new key's records are all zeros.

    `tables` are (slots, width). Any call that gives slots may replace them, on this object or on another with the same
    budget, so read them afterwards.
    """

    def __init__(
        self,
        namespace: Namespace,
        component: ArrayComponent,
        memory: MemoryBudget | None = None,
        most_keys: int = MOST_KEYS,
    ) -> None:
        self._namespace = namespace.open(_COUNTS)
        self._rows = namespace.within("rows").open(component)
        self._component = component
        self._memory = memory or MemoryBudget()
        self._most_keys = most_keys
        self._counts = unpack(self._namespace.get(b"counts") or pack(_Counts()), _Counts)
        self._widths = {name: 1 for name in component.values if name != _LAST_USE}
        self._turn = 0
        self._saved_turn = 0
        self._empty()
        self._memory.users.add(self)

    def __len__(self) -> int:
        return self._counts.keys

    @property
    def bytes_held(self) -> int:
        return len(self._keys) * self._key_bytes

    @property
    def bytes_unsaved(self) -> int:
        return len(self._unsaved()) * self._key_bytes

    def widen(self, **widths: int) -> None:
        """Gives every key so many records in the named tables."""
        wider = self._widths | {name: max(width, self._widths[name]) for name, width in widths.items()}
        if wider != self._widths:
            self._widths = wider
            self.release()

    def slots(self, keys: Sequence[str | None]) -> Ints:
        """The rows of `tables` for these keys, which are taken to change."""
        self._turn += 1
        found = self._find(keys)
        self._last_turn[found[found >= 0]] = self._turn
        if (found < 0).any():
            self._load(list(dict.fromkeys(key for key in keys if key not in self._slots)))
            found = self._find(keys)
        return found

    def in_turns(self, keys: Column | None, rows: int) -> Iterator[Turn]:
        """All of a batch's records. Keys that are in memory come first, so that each other key is read only once."""
        if keys is None:
            yield Turn(np.arange(rows, dtype=np.int32), np.full(rows, self.slots([None])[0], np.int32))
            return
        names = [*keys.names, None]
        codes = keys.codes % len(names)
        present = np.flatnonzero(np.bincount(codes))
        is_held = self._find([names[code] for code in present.tolist()]) >= 0
        absent = present[~is_held]
        at_once = max(1, self._memory.size // _TURNS_IN_MEMORY // self._key_bytes)
        by_key = np.argsort(codes, kind="stable").astype(np.int32)
        for group in (present[is_held], *np.split(absent, range(at_once, len(absent), at_once))):
            if len(group):
                slots = np.full(len(names), -1, np.int32)
                slots[group] = self.slots([names[code] for code in group.tolist()])
                slots = slots[codes]
                yield Turn(by_key[slots[by_key] >= 0], slots)

    def edit(self, key: str | None) -> Arrays:
        """A key's row in each table, to change in place. Unless it was widened, a row is an array of one record."""
        (slot,) = self.slots([key])
        return self._row(slot)

    def peek(self, key: str | None) -> Arrays:
        """A key's row in each table, to read only."""
        if key in self._slots:
            return self._row(self._slots[key])
        tables = self._new_tables(1)
        self._read(key, as_bytes(tables), 0)
        return {name: table[0] for name, table in tables.items()}

    def some_keys(self, most: int) -> list[str | None]:
        """Up to `most` of the saved keys, the whole stream first."""
        stored = (key for key, _ in islice(self._rows.items(), most))
        return [None if key == _WHOLE_STREAM else key.removeprefix(_NAMED).decode() for key in stored]

    def losses(self) -> list[str]:
        """A sentence for `status`, once keys have been forgotten: keys that take turns may then never warm up."""
        if not self._counts.forgotten:
            return []
        return [
            f"It has had more than the limit of {self._most_keys:,} keys. Those unused for longest were forgotten "
            f"({self._counts.forgotten:,} so far) and start again: use a key with fewer values, or split the source."
        ]

    def save(self) -> None:
        if self._turn == self._saved_turn:
            return
        self._write(self._unsaved())
        self._saved_turn = self._turn
        if len(self) > self._most_keys:
            self._forget_oldest()
        elif len(self) - self._keys_at_release > self._most_keys // 4:  # keys that come and go must not fill memory
            self._empty()
        self._namespace.put(b"counts", pack(self._counts))

    def release(self) -> None:
        """Gives back its memory."""
        self._write(self._unsaved())
        self._empty()

    def _empty(self) -> None:
        self.tables = self._new_tables(1)
        self._bytes = as_bytes(self.tables)
        self._key_bytes = sum(table.nbytes for table in self.tables.values())
        self._slots: dict[str | None, int] = {}
        self._keys: list[str | None] = []
        self._last_turn = np.zeros(1, np.int64)
        self._keys_at_release = len(self)

    def _new_tables(self, slots: int) -> Arrays:
        return {name: self._component.values[name].zeros(slots, width) for name, width in self._widths.items()}

    def _large_tables(self, slots: int) -> Arrays:
        return {name: untouched(self._component.values[name], slots, width) for name, width in self._widths.items()}

    def _row(self, slot: int) -> Arrays:
        return {name: table[slot] for name, table in self.tables.items()}

    def _unsaved(self) -> Longs:
        return np.flatnonzero(self._last_turn[: len(self._keys)] > self._saved_turn)

    def _find(self, keys: Sequence[str | None]) -> Ints:
        return np.fromiter(map(self._slots.get, keys, repeat(-1)), np.int32, len(keys))

    def _read(self, key: str | None, tables: dict[str, TableBytes], slot: int) -> bool:
        """Into a fresh slot. Says whether the key is known."""
        stored = self._rows.get(_stored_key(key))
        rows = unpack_bytes(stored) if stored else {}
        for name in tables.keys() & rows.keys():
            tables[name].put(slot, rows[name])
        return stored is not None

    def _write(self, slots: Longs) -> None:
        if not len(slots):
            return
        self._counts.writes += 1
        last_use = _LastUse.zeros(1)
        last_use["write"] = self._counts.writes
        names = [*self._bytes, _LAST_USE]
        rows = zip(*(table.used(slots) for table in self._bytes.values()), repeat(last_use.tobytes()))
        keys = (_stored_key(self._keys[slot]) for slot in slots.tolist())
        self._rows.put_many(zip(keys, (pack_bytes(dict(zip(names, row, strict=True))) for row in rows), strict=True))

    def _load(self, keys: list[str | None]) -> None:
        for key, slot in zip(keys, self._make_room(len(keys)), strict=True):
            if not self._read(key, self._bytes, slot):
                self._counts.keys += 1
            self._slots[key] = slot
            self._keys[slot] = key
            self._last_turn[slot] = self._turn

    def _make_room(self, needed: int) -> list[int]:
        held = len(self._keys)
        in_use = int(np.count_nonzero(self._last_turn == self._turn))
        allowance = self._memory.allowance(self, (held + needed) * self._key_bytes, (in_use + needed) * self._key_bytes)
        excess = held + needed - allowance // self._key_bytes
        freed = self._evict(min(needed, excess)) if excess > 0 else []
        total = held + needed - len(freed)
        if total > len(self._last_turn):
            room = self._memory.size // self._key_bytes
            self._grow(max(total, room if total > _FEW_KEYS else min(room, _FEW_KEYS)))
        self._keys += [None] * (total - held)
        return freed + list(range(held, total))

    def _evict(self, most: int) -> list[int]:
        """At random: keys mostly report in turn, so the one unused for longest is the next to be needed."""
        spare = np.flatnonzero(self._last_turn[: len(self._keys)] < self._turn)
        freed = np.random.default_rng(self._turn).permutation(spare)[:most]
        self._write(freed[self._last_turn[freed] > self._saved_turn])
        for table in self._bytes.values():
            table.clear(freed)
        for slot in freed.tolist():
            del self._slots[self._keys[slot]]
        return list(freed.tolist())

    def _grow(self, slots: int) -> None:
        held = len(self._keys)
        tables = self._large_tables(slots)
        for name, table in tables.items():
            table[:held] = self.tables[name][:held]
        self.tables = tables
        self._bytes = as_bytes(tables)
        self._last_turn = np.pad(self._last_turn, (0, slots - len(self._last_turn)))

    def _forget_oldest(self) -> None:
        """Drops a tenth more than it must, so that the scan is rare."""
        by_age = sorted((_last_write(stored), key) for key, stored in self._rows.items(_NAMED))
        for _, key in by_age[: len(self) - self._most_keys * 9 // 10]:
            self._rows.delete(key)
            self._counts.keys -= 1
            self._counts.forgotten += 1
        self._empty()
