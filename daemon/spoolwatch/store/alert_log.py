"""Writes committed alerts to the JSON Lines alert log, each exactly once.

The file is opened for each write, so it can be rotated by renaming at any time. After a crash or a full disk, what the
file already ends with shows where to go on, even in the middle of a line.
"""

import os
import re
from itertools import islice
from pathlib import Path

from spoolwatch.events import SpoolwatchError
from spoolwatch.store.alerts import AlertLine, lines_after
from spoolwatch.store.database import Database

MARK = "alert log"
_LINES_PER_WRITE = 1000
_FILE_MODE = 0o640


def _tail(path: Path, length: int) -> bytes:
    """The file's last bytes and the one before them. The start of the file counts as a newline."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            if size <= length:
                file.seek(0)
                return b"\n" + file.read()
            file.seek(size - length - 1)
            return file.read()
    except FileNotFoundError:
        return b""


def _already_written(path: Path, pending: bytes) -> int:
    """The length of the longest start of `pending` that the file ends with, from the start of a line."""
    tail = _tail(path, len(pending))
    for newline in re.finditer(b"\n", tail):
        rest = memoryview(tail)[newline.end() :]
        if pending.startswith(rest):
            return len(rest)
    return 0


def _open_for_the_group(path: str, flags: int) -> int:
    try:
        return os.open(path, flags, _FILE_MODE)
    except FileNotFoundError:
        Path(path).parent.mkdir(0o750, parents=True, exist_ok=True)
    return os.open(path, flags, _FILE_MODE)


class AlertLog:
    """Keeps the file up with the alerts in the database. Raises `SpoolwatchError` where it cannot be written."""

    def __init__(self, database: Database, path: Path) -> None:
        self._database = database
        self._path = path
        self._may_repeat = True
        """Until its first write, the file may be ahead of the committed mark."""
        self._append(b"")

    def catch_up(self) -> None:
        while rows := self._next_rows():
            self._append(b"".join(row.line for row in rows))
            with self._database.transaction():
                self._database.set_mark(MARK, rows[-1].position)
            self._may_repeat = False

    def _next_rows(self) -> list[AlertLine]:
        unlogged = lines_after(self._database, self._database.mark(MARK))
        return list(islice(unlogged, _LINES_PER_WRITE))

    def _append(self, pending: bytes) -> None:
        try:
            if self._may_repeat:
                pending = self._unwritten(pending)
            with open(self._path, "ab", opener=_open_for_the_group) as file:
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
        rotated = self._path.with_name(f"{self._path.name}.1")
        in_rotated = _already_written(rotated, pending)
        whole_lines_end = pending.rfind(b"\n", 0, in_rotated) + 1
        pending = pending[whole_lines_end:]
        return pending[_already_written(self._path, pending) :]
