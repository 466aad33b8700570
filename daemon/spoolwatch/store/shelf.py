"""Shelves: a key-value space per component, in one table."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator

SCHEMA = """
CREATE TABLE shelf (space INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL);
CREATE UNIQUE INDEX shelf_key ON shelf (space, key);
"""
_PUT = "INSERT INTO shelf VALUES (?, ?, ?) ON CONFLICT (space, key) DO UPDATE SET value = excluded.value"
_RANGE = "FROM shelf WHERE space = ? AND key >= ? AND key < ?"
_LONGEST_KEY = 1024


def _past(prefix: bytes) -> bytes:
    """A key above every key that has the prefix, and below the rest."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1]) if kept else b"\xff" * _LONGEST_KEY


class SqliteShelf:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._space = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=6).digest(), signed=True)

    def get(self, key: bytes) -> bytes | None:
        row = self._connection.execute("SELECT value FROM shelf WHERE space = ? AND key = ?", (self._space, key))
        return next(row, (None,))[0]

    def put(self, key: bytes, value: bytes) -> None:
        self._connection.execute(_PUT, (self._space, key, value))

    def put_many(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        self._connection.executemany(_PUT, ((self._space, key, value) for key, value in pairs))

    def delete(self, key: bytes) -> None:
        self._connection.execute("DELETE FROM shelf WHERE space = ? AND key = ?", (self._space, key))

    def items(self, prefix: bytes = b"", start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        bounds = (self._space, max(prefix, start), _past(prefix))
        return self._connection.execute(f"SELECT key, value {_RANGE} ORDER BY key", bounds)

    def clear(self, prefix: bytes = b"") -> None:
        self._connection.execute(f"DELETE {_RANGE}", (self._space, prefix, _past(prefix)))

    def within(self, name: str) -> "SqliteShelf":
        return SqliteShelf(self._connection, f"{self._name}\0{name}")


def scratch_shelf() -> SqliteShelf:
    """An empty shelf in memory."""
    connection = sqlite3.connect(":memory:")
    connection.executescript(SCHEMA)
    return SqliteShelf(connection, "scratch")
