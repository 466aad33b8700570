"""Writes committed alerts to the JSON Lines alert log, each exactly once.

The file is opened for each write, so it can be rotated by renaming at any time. After a crash or a full disk, what the
file already ends with shows where to go on, even in the middle of a line.
"""

import os
from itertools import islice
from pathlib import Path

from spoolwatch.events import SpoolwatchError
from spoolwatch.store.alerts import lines_after
from spoolwatch.store.database import Database

MARK = "alert log"
_LINES_PER_WRITE = 1000


def _already_written(path: Path, pending: bytes) -> int:
    """The length of the longest start of `pending` that the file ends with, from the start of a line."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - len(pending) - 1))
            tail = (b"\n" if size <= len(pending) else b"") + file.read()
    except FileNotFoundError:
        return 0
    start = 0
    while start := tail.find(b"\n", start) + 1:
        if pending.startswith(memoryview(tail)[start:]):
            return len(tail) - start
    return 0


class AlertLog:
    def __init__(self, database: Database, path: Path) -> None:
        self._database, self._path = database, path
        self._may_repeat = True
        self._append(b"")

    def catch_up(self) -> None:
        while rows := list(islice(lines_after(self._database, self._database.mark(MARK)), _LINES_PER_WRITE)):
            self._append(b"".join(line for _, line in rows))
            with self._database.transaction():
                self._database.set_mark(MARK, rows[-1][0])
            self._may_repeat = False

    def _append(self, pending: bytes) -> None:
        try:
            if self._may_repeat:
                pending = self._unwritten(pending)
            self._path.parent.mkdir(0o750, parents=True, exist_ok=True)
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o640)) as file:
                file.write(pending)
                file.flush()
                os.fdatasync(file)
        except OSError as error:
            raise SpoolwatchError(
                f"cannot write the alert log {self._path}: {error.strerror}. "
                "Its alerts are kept, and are written at the next start"
            ) from None

    def _unwritten(self, pending: bytes) -> bytes:
        # The log may have been rotated since the crash. A line that was torn there is written again whole.
        in_rotated = _already_written(self._path.with_name(f"{self._path.name}.1"), pending)
        pending = pending[pending.rfind(b"\n", 0, in_rotated) + 1 :]
        return pending[_already_written(self._path, pending) :]
