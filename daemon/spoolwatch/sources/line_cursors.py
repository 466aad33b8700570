"""The cursors of a source, and which file each belongs to after renames, copies, compression and rewrites.

An inode is only a first guess: content decides. A cursor whose file is nowhere to be found is kept for a while, so
that a file which comes back is not read again.
"""

import contextlib
import secrets
import sys
from os import fsencode

from spoolwatch.events import Shelf
from spoolwatch.packing import pack, unpack
from spoolwatch.sources.line_file import CHECKED, Cursor, LineFile, Stamp
from spoolwatch.sources.line_paths import MOST_FILES, Found, Listing, base_of

# How long a rewrite in place may take before its file counts as truncated and begun again.
REWRITE_SECONDS = 2.0
REMEMBERED_SECONDS = 7 * 86400
# Enough to get past the widest header.
_COMPARED = 1 << 18
_PREFIX = b"file "


class Cursors:
    def __init__(self, shelf: Shelf, listing: Listing, rotated_history: bool) -> None:
        self._shelf, self._listing, self._rotated_history = shelf, listing, rotated_history
        stored = (unpack(value, Cursor) for _, value in shelf.items(_PREFIX))
        self.by_id = {cursor.file_id: cursor for cursor in stored}
        self._started = self._start_saved = shelf.get(b"started") is not None
        self._changed: set[str] = set()

    def put(self, cursor: Cursor) -> None:
        self.by_id[cursor.file_id] = cursor
        self._changed.add(cursor.file_id)

    def forget(self, cursor: Cursor) -> None:
        del self.by_id[cursor.file_id]
        self._changed.add(cursor.file_id)

    def save(self) -> None:
        for file_id in self._changed:
            if file_id in self.by_id:
                self._shelf.put(_PREFIX + file_id.encode(), pack(self.by_id[file_id]))
            else:
                self._shelf.delete(_PREFIX + file_id.encode())
        self._changed.clear()
        if self._started and not self._start_saved:
            self._shelf.put(b"started", b"")
            self._start_saved = True

    def expired(self, now: float) -> list[Cursor]:
        lost = [(cursor.lost_at, file_id) for file_id, cursor in self.by_id.items() if cursor.lost_at is not None]
        return [
            self.by_id[file_id]
            for rank, (lost_at, file_id) in enumerate(sorted(lost, reverse=True))
            if rank >= MOST_FILES or now - lost_at > REMEMBERED_SECONDS
        ]

    def match(self, files: list[Found], now: float) -> None:
        """Gives each file its cursor, or a new one."""
        unclaimed = {file.stamp.inode: file for file in files}
        present = [cursor for cursor in self.by_id.values() if cursor.lost_at is None]
        for cursor in present:
            if not self._follow_inode(cursor, unclaimed):
                same_inode = unclaimed.get(cursor.stamp.inode)
                cursor.lost_at, cursor.truncated = now, bool(same_inode and not same_inode.stamp.size)
                self.put(cursor)
        if unclaimed:
            # A rotated copy has the first claim on what was read: the file in its place may begin alike.
            self._place(sorted(unclaimed.values(), key=lambda file: not file.rotated), now)
        self._started = True

    def _follow_inode(self, cursor: Cursor, unclaimed: dict[tuple[int, int], Found]) -> bool:
        file = unclaimed.get(cursor.stamp.inode) or self._renamed(cursor)
        if file is None:
            return False
        if file.stamp != cursor.stamp:
            if not cursor.head_size and not cursor.history_end:
                return False  # it knows nothing of its file, which may have become the rewrite of another
            # What cannot be opened keeps its cursor, and reading it reports why.
            with contextlib.suppress(OSError), LineFile(file.path) as opened:
                if not opened.continues(cursor):
                    return False
        unclaimed.pop(file.stamp.inode, None)
        self._attach(cursor, file)
        return True

    def _renamed(self, cursor: Cursor) -> Found | None:
        with contextlib.suppress(OSError), LineFile(cursor.path) as opened:
            if (stamp := opened.stamp()).inode == cursor.stamp.inode:
                return Found(cursor.path, stamp, rotated=True)
        return self._listing.renamed(cursor.path, cursor.stamp.inode)

    def _attach(self, cursor: Cursor, file: Found) -> None:
        if (cursor.stamp, cursor.path, cursor.rotated, cursor.lost_at) != (file.stamp, file.path, file.rotated, None):
            cursor.stamp, cursor.raw_path, cursor.rotated = file.stamp, fsencode(file.path), file.rotated
            cursor.lost_at, cursor.waiting = None, not cursor.passed_over
            self.put(cursor)

    def _place(self, files: list[Found], now: float) -> None:
        lost = _Lost([cursor for cursor in self.by_id.values() if cursor.lost_at is not None], now)
        for file in files:
            cursor = Cursor(secrets.token_hex(8), fsencode(file.path), Stamp())
            cursor.passed_over = file.sibling and not self._started and not self._rotated_history
            cursor.history_end = 0 if self._started else file.stamp.size
            try:
                with LineFile(file.path) as opened:
                    if earlier := lost.claim(file, opened):
                        cursor = earlier
                    elif lost.being_rewritten(file, opened) or (file.rotated and self._is_copy(file, opened)):
                        continue
                    else:
                        opened.mark(cursor)
                        cursor.history_end = (
                            sys.maxsize if cursor.history_end and opened.compressed else cursor.history_end
                        )
            except OSError:
                if file.rotated and abs(now - file.stamp.written) < REWRITE_SECONDS and self._started:
                    continue  # still being compressed
            self._attach(cursor, file)
        for cursor in lost.blank:
            self._replace_blank(cursor)

    def _replace_blank(self, blank: Cursor) -> None:
        """A cursor that knows nothing of its file is worth keeping only for that file's identity."""
        heir = next((c for c in self.by_id.values() if c.lost_at is None and c.stamp.inode == blank.stamp.inode), None)
        if heir:
            heir.passed_over |= blank.passed_over and heir.rotated
            heir.waiting = not heir.passed_over
            self.forget(blank)

    def _is_copy(self, file: Found, opened: LineFile) -> bool:
        """Whether this is a copy, perhaps unfinished, of a file that is still there to be read."""
        base = base_of(file.path)
        start = opened.read(0, _COMPARED)
        for cursor in self.by_id.values():
            if cursor.lost_at is None and base_of(cursor.path) == base and cursor.path != file.path:
                with contextlib.suppress(OSError), LineFile(cursor.path) as other:
                    if not other.compressed and other.read(0, len(start)) == start:
                        return True
        return False


class _Lost:
    """Cursors with no file, indexed by how their file began."""

    def __init__(self, cursors: list[Cursor], now: float) -> None:
        self._now = now
        self.blank = [cursor for cursor in cursors if not cursor.head_size]
        self._by_head: dict[int, dict[int, list[Cursor]]] = {}
        for cursor in cursors:
            if cursor.head_size:
                self._by_head.setdefault(cursor.head_size, {}).setdefault(cursor.head_sum, []).append(cursor)

    def claim(self, file: Found, opened: LineFile) -> Cursor | None:
        alike = self._alike(file, opened)
        if cursor := next((cursor for cursor in alike if opened.continues(cursor)), None):
            return cursor
        for cursor in alike:
            # Copied, then written to and read, then truncated: all of the copy has been read.
            if (
                file.rotated
                and not cursor.rotated
                and cursor.head_size == CHECKED
                and not opened.read(cursor.offset, 1)
            ):
                cursor.passed_over, cursor.offset, cursor.tail_sum = True, 0, 0
                return cursor
        return None

    def being_rewritten(self, file: Found, opened: LineFile) -> bool:
        return abs(self._now - file.stamp.written) < REWRITE_SECONDS and any(
            cursor.stamp.inode == file.stamp.inode and cursor.head_size == CHECKED and cursor.offset > file.stamp.size
            for cursor in self._alike(file, opened)
        )

    def _alike(self, file: Found, opened: LineFile) -> list[Cursor]:
        """Those that began as this file does and may still come back as it, the furthest read first."""
        sums = opened.head_sums(list(self._by_head)) if self._by_head else {}
        alike = [cursor for size, head_sum in sums.items() for cursor in self._by_head[size].get(head_sum, ())]
        return sorted(
            (cursor for cursor in alike if self._may_be(cursor, file)),
            key=lambda cursor: (-cursor.offset, cursor.path != file.path),
        )

    def _may_be(self, cursor: Cursor, file: Found) -> bool:
        if cursor.lost_at is None or (cursor.rotated and not file.rotated):
            return False
        # A file that stayed truncated has begun again, even with the same lines.
        return file.rotated or not cursor.truncated or self._now - cursor.lost_at < REWRITE_SECONDS
