"""Shelves: a key-value space per component, in one table.

SQLite does not notice damage inside a value, and kernels index with what they load, so each value has a checksum.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from zlib import crc32

SCHEMA = """
CREATE TABLE shelf (space INTEGER NOT NULL, key BLOB NOT NULL, checksum INTEGER NOT NULL, value BLOB NOT NULL);
CREATE UNIQUE INDEX shelf_key ON shelf (space, key);
"""
_PUT = """INSERT INTO shelf VALUES (?, ?, ?, ?)
    ON CONFLICT (space, key) DO UPDATE SET checksum = excluded.checksum, value = excluded.value"""
_ONE = "FROM shelf WHERE space = ? AND key = ?"
_RANGE = "FROM shelf WHERE space = ? AND key >= ? AND key < ?"
_LONGEST_KEY = 1024


def _past(prefix: bytes) -> bytes:
    """A key above every key that has the prefix, and below the rest."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1]) if kept else b"\xff" * _LONGEST_KEY


def checked(checksum: int, value: bytes) -> bytes:
    if not isinstance(value, bytes) or crc32(value) != checksum:
        raise sqlite3.DatabaseError("a stored value does not match its checksum")
    return value


def check_shelves(connection: sqlite3.Connection) -> None:
    for checksum, value in connection.execute("SELECT checksum, value FROM shelf"):
        checked(checksum, value)


class SqliteShelf:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._space = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=6).digest(), signed=True)

    def get(self, key: bytes) -> bytes | None:
        row = self._connection.execute(f"SELECT checksum, value {_ONE}", (self._space, key)).fetchone()
        return checked(*row) if row else None

    def put(self, key: bytes, value: bytes) -> None:
        self._connection.execute(_PUT, (self._space, key, crc32(value), value))

    def put_many(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        self._connection.executemany(_PUT, ((self._space, key, crc32(value), value) for key, value in pairs))

    def delete(self, key: bytes) -> None:
        self._connection.execute(f"DELETE {_ONE}", (self._space, key))

    def items(self, prefix: bytes = b"", start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        bounds = (self._space, max(prefix, start), _past(prefix))
        rows = self._connection.execute(f"SELECT key, checksum, value {_RANGE} ORDER BY key", bounds)
        return ((key, checked(checksum, value)) for key, checksum, value in rows)

    def clear(self, prefix: bytes = b"") -> None:
        self._connection.execute(f"DELETE {_RANGE}", (self._space, prefix, _past(prefix)))

    def within(self, name: str) -> "SqliteShelf":
        return SqliteShelf(self._connection, f"{self._name}\0{name}")


def scratch_shelf() -> SqliteShelf:
    """An empty shelf in memory."""
    connection = sqlite3.connect(":memory:")
    connection.executescript(SCHEMA)
    return SqliteShelf(connection, "scratch")
