"""Learned state per key, as the rows of one array that kernels update in place.

The shelf holds every key and memory holds those in use, so what is in memory changes no result. Past the limit on
keys, those unused for longest are forgotten.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from spoolwatch.events import Column, Floats, Ints, Shelf
from spoolwatch.packing import pack, unpack

MOST_KEYS = 50_000
MEMORY_BYTES = 128 << 20
_WHOLE_STREAM = b"-"


def _shelf_key(key: str | None) -> bytes:
    return _WHOLE_STREAM if key is None else b"=" + key.encode()


class Bank:
    """A new key's row is all zeros. `state` may be replaced by `slots` and `widen`, so read it after them."""

    def __init__(self, shelf: Shelf, width: int, most_keys: int = MOST_KEYS) -> None:
        self.state: Floats = np.zeros((1, width))
        self._shelf, self._rows, self._most_keys = shelf, shelf.within("rows"), most_keys
        self._slots: dict[str | None, int] = {}
        self._keys: list[str | None] = []
        self._used = np.zeros(1, np.int64)
        self._turn = self._saved_turn = 0
        self._known, self._uses = unpack(shelf.get(b"counts") or pack((0, 0)), tuple[int, int])

    def __len__(self) -> int:
        return self._known

    def key(self, slot: int) -> str | None:
        return self._keys[slot]

    def slots(self, keys: Sequence[str | None]) -> Ints:
        """The rows of `state` for these keys, valid until the next call. They are taken to change."""
        self._turn += 1
        found = np.array([self._slots.get(key, -1) for key in keys], np.int32)
        self._used[found[found >= 0]] = self._turn
        if (found < 0).any():
            self._load(list(dict.fromkeys(key for key in keys if key not in self._slots)))
            found = np.array([self._slots[key] for key in keys], np.int32)
        return found

    def row_slots(self, keys: Column | None, rows: int) -> Ints:
        """The slot of each record; one with no key belongs to the whole stream."""
        if keys is None:
            return np.full(rows, self.slots([None])[0], np.int32)
        keyless = [None] if (keys.codes < 0).any() else []
        return self.slots([*keys.names, *keyless])[keys.codes]

    def peek(self, key: str | None) -> Floats:
        """A key's row, to read only."""
        return self.state[self._slots[key]] if key in self._slots else self._padded(self._rows.get(_shelf_key(key)))

    def some_keys(self, most: int) -> list[str | None]:
        """Up to `most` of the saved keys, the whole stream first."""
        return [None if key == _WHOLE_STREAM else key[1:].decode() for key, _ in islice(self._rows.items(), most)]

    def widen(self, width: int) -> None:
        """Appends zeros to every row, those on the shelf too."""
        if width > self.state.shape[1]:
            self.state = np.pad(self.state, ((0, 0), (0, width - self.state.shape[1])))

    def save(self) -> None:
        if self._turn == self._saved_turn:
            return
        self._write(np.flatnonzero(self._used > self._saved_turn).tolist())
        self._saved_turn = self._turn
        if self._known > self._most_keys:
            self._forget_oldest()
        self._shelf.put(b"counts", pack((self._known, self._uses)))

    def _padded(self, stored: bytes | None) -> Floats:
        row = np.zeros(self.state.shape[1])
        if stored:
            values = np.frombuffer(stored, offset=8)[: len(row)]
            row[: len(values)] = values
        return row

    def _write(self, slots: list[int]) -> None:
        self._uses += 1
        stamp = self._uses.to_bytes(8)
        self._rows.put_many((_shelf_key(self._keys[slot]), stamp + self.state[slot].tobytes()) for slot in slots)

    def _load(self, keys: list[str | None]) -> None:
        for key, slot in zip(keys, self._make_room(len(keys)), strict=True):
            stored = self._rows.get(_shelf_key(key))
            self._known += stored is None
            self.state[slot] = self._padded(stored)
            self._slots[key], self._keys[slot], self._used[slot] = slot, key, self._turn

    def _make_room(self, needed: int) -> list[int]:
        held = len(self._keys)
        fit = max(1, MEMORY_BYTES // max(1, self.state[0].nbytes))
        spare = np.flatnonzero(self._used[:held] < self._turn) if held + needed > fit else np.zeros(0, np.intp)
        freed: list[int] = spare[np.argsort(self._used[spare], kind="stable")][
            : min(needed, held + needed - fit)
        ].tolist()
        if unsaved := [slot for slot in freed if self._used[slot] > self._saved_turn]:
            self._write(unsaved)
        for slot in freed:
            self._slots.pop(self._keys[slot], None)
        total = held + needed - len(freed)
        if total > len(self.state):
            # Pages of zeros cost nothing until they are written.
            grown = np.zeros((max(total, fit) if total > 64 else 64, self.state.shape[1]))
            grown[:held] = self.state[:held]
            self.state, self._used = grown, np.pad(self._used, (0, len(grown) - len(self._used)))
        self._keys += [None] * (total - held)
        return freed + list(range(held, total))

    def _forget_oldest(self) -> None:
        """Drops a tenth more than it must, so that the scan is rare."""
        by_age = sorted((value[:8], key) for key, value in self._rows.items() if key != _WHOLE_STREAM)
        for _, key in by_age[: self._known - self._most_keys * 9 // 10]:
            self._rows.delete(key)
            self._known -= 1
        self._slots.clear()
        self._keys.clear()
        self._used[:] = 0
