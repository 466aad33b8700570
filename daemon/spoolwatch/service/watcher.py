"""Wakes the service when something changes under a source's folders, and says where.

Events are only hints, and the sources' rescans make up for any that are missed. So nothing here fails: when the kernel
drops events or runs out of watches, or a folder is replaced, the source is told that hints were lost.

It uses watchdog's inotify layer directly. The observer above that layer holds every event back for half a second
after a move out of the watch, and gives up on a whole tree when watches run out.
"""

import contextlib
import ctypes
import errno
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

import structlog
from watchdog.observers.inotify_c import InotifyConstants as In
from watchdog.observers.inotify_c import InotifyEvent, InotifyFD, WatchDescriptor, inotify_add_watch, inotify_rm_watch

# Opens and reads are left out, or the service would wake itself.
_CHANGES = In.IN_CREATE | In.IN_MOVE | In.IN_DELETE | In.IN_MODIFY | In.IN_ATTRIB | In.IN_CLOSE_WRITE | In.IN_ONLYDIR
# Dovecot rewrites these at every step that a client takes.
_NOISE = (b"dovecot.index", b"dovecot.list.index", b"dovecot-uidlist", b"maildirsize")
MOST_HINTS = 20_000
MOST_WATCHES = 100_000
_CHECK_SECONDS, _ROOTS_PER_CHECK = 0.9, 50
_UNWATCHED_SECONDS = 10.0

_log = structlog.get_logger()


def _identity(path: bytes) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _subfolders(folder: bytes) -> list[bytes]:
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        return [entry.name for entry in listing if entry.is_dir(follow_symlinks=False)]
    return []


class _Inotify(InotifyFD):
    """Without watchdog's record of each watch, which costs over half a kilobyte."""

    def add(self, folder: bytes, mask: int) -> WatchDescriptor:
        if (watch := inotify_add_watch(self._inotify_fd, folder, mask)) < 0:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        return watch

    def remove(self, watch: WatchDescriptor) -> None:
        inotify_rm_watch(self._inotify_fd, watch)


class _Tree:
    """The watches of one source, on an inotify instance and a thread of their own."""

    def __init__(self, roots: list[bytes], deep: bool, hint: Callable[[list[str | None]], None]) -> None:
        self._inotify = _Inotify()
        self._deep, self._hint = deep, hint
        self._roots = deque(roots)
        self._tops: dict[bytes, tuple[int, int] | None] = {}
        self._deep_tops: set[bytes] = set()
        self._folders: dict[WatchDescriptor, bytes] = {}
        self._changed: list[str | None] = []
        self._lock = threading.Lock()
        self._closed = False
        self.short = False
        """Whether some folder went without a watch."""
        self.renew(len(roots))
        self._thread = threading.Thread(target=self._listen, name="watcher", daemon=True)
        self._thread.start()

    def renew(self, most: int) -> bool:
        """Looks at some roots, in turn, and watches those that have appeared or been replaced. True if any were."""
        renewed = False
        for _ in range(min(most, len(self._roots))):
            root = self._roots[0]
            self._roots.rotate(-1)
            # A root that is a file, or is not there, is watched from the folder that holds it.
            folder = root if os.path.isdir(root) else os.path.dirname(root)
            if (identity := _identity(folder)) != self._tops.get(folder):
                with self._lock:
                    if self._tops.get(folder):
                        self._remove(folder)
                    self._tops[folder] = identity
                    if folder == root and self._deep:
                        self._deep_tops.add(folder)
                    if not self._add(folder):
                        self._tops[folder] = None
                    renewed |= self._tops[folder] == identity
        return renewed

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._inotify.close()
        self._thread.join()

    def _listen(self) -> None:
        while True:
            events = self._inotify.read_events()
            with self._lock:
                if self._closed:
                    return
                for event in events:
                    self._handle(event)
                changed, self._changed = self._changed, []
            if changed:
                self._hint(changed)

    def _watch(self, folder: bytes) -> bool:
        if len(self._folders) >= MOST_WATCHES:
            self.short = True
            return False
        try:
            watch = self._inotify.add(folder, _CHANGES if folder in self._tops else _CHANGES | In.IN_DONT_FOLLOW)
        except OSError as error:
            self.short |= error.errno in (errno.ENOSPC, errno.ENOMEM)
            return False
        self._folders[watch] = folder
        return True

    def _is_deep(self, folder: bytes) -> bool:
        return folder in self._deep_tops or folder not in self._tops

    def _add(self, top: bytes) -> bool:
        """Breadth first, so that inboxes come before their subfolders when watches run out."""
        if not self._watch(top):
            return False
        waiting = deque([top] if self._is_deep(top) else [])
        while waiting:
            folder = waiting.popleft()
            names = _subfolders(folder)
            maildir = b"cur" in names and b"new" in names
            for name in names:
                path = os.path.join(folder, name)
                if (
                    not (maildir and name == b"tmp")
                    and self._watch(path)
                    and not (maildir and name in (b"cur", b"new"))
                ):
                    waiting.append(path)
        return True

    def _remove(self, top: bytes) -> None:
        below = top + b"/"
        watches = [watch for watch, folder in self._folders.items() if folder == top or folder.startswith(below)]
        for watch in watches:
            self._inotify.remove(watch)
            del self._folders[watch]

    def _handle(self, event: InotifyEvent) -> None:
        if event.is_queue_overflow:
            for top in self._tops:
                self._add(top)
            self._changed.append(None)
        elif not event.is_ignored:
            self._handle_change(event)
        # A root that is made again often has the same inode.
        elif (folder := self._folders.pop(event.wd, b"")) in self._tops:
            self._tops[folder] = None
            self._changed.append(None)

    def _handle_change(self, event: InotifyEvent) -> None:
        if (folder := self._folders.get(event.wd)) is None or event.name.startswith(_NOISE):
            return
        path = folder + b"/" + event.name if event.name else folder
        if event.mask & In.IN_ISDIR and event.name and self._is_deep(folder):
            if event.is_moved_from:
                self._remove(path)
            elif not event.is_delete and not (event.name == b"tmp" and os.path.isdir(folder + b"/cur")):
                self._add(path)
        self._changed.append(os.fsdecode(path))


class Watcher:
    """`wake` is called from other threads. Call `drain` after each wake-up, and about once a second without one."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._trees: dict[str, _Tree | None] = {}
        self._hints: dict[str, dict[str | None, None]] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._checked = self._prompted = time.monotonic()

    def watch(self, name: str, roots: Iterable[Path], deep: bool = True) -> None:
        """Replaces what is watched for the source. Unless `deep`, the folders inside the roots are left out."""
        if previous := self._trees.pop(name, None):
            previous.close()
        folders = [os.fsencode(root.absolute()) for root in roots]
        if not folders:
            return
        try:
            self._trees[name] = _Tree(folders, deep, lambda paths: self._note(name, paths))
        except OSError as error:
            self._trees[name] = None
            self._warn(name, f"{error.strerror}; raise fs.inotify.max_user_instances")

    def drain(self) -> dict[str, list[str | None]]:
        """Each source's changed paths since the last call; None where hints were lost."""
        if (now := time.monotonic()) - self._checked >= _CHECK_SECONDS:
            self._check(now)
        with self._lock:
            hints, self._hints = self._hints, {}
        return {name: list(paths) for name, paths in hints.items()}

    def close(self) -> None:
        for name in list(self._trees):
            self.watch(name, [])

    def _check(self, now: float) -> None:
        self._checked = now
        if prompt := now - self._prompted >= _UNWATCHED_SECONDS:
            self._prompted = now
        for name, tree in self._trees.items():
            if tree and tree.short:
                self._warn(name, f"out of watches (at most {MOST_WATCHES} a source); see fs.inotify.max_user_watches")
            if (tree and tree.renew(_ROOTS_PER_CHECK)) or (prompt and (tree is None or tree.short)):
                self._note(name, [None])

    def _note(self, name: str, paths: list[str | None]) -> None:
        with self._lock:
            asleep = not self._hints
            hints = self._hints.setdefault(name, {})
            hints.update(dict.fromkeys(paths))
            if len(hints) > MOST_HINTS:
                self._hints[name] = {None: None}
        if asleep:
            self._wake()

    def _warn(self, name: str, reason: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            _log.warning("changes are found by rescans, some seconds late", source=name, reason=reason)
