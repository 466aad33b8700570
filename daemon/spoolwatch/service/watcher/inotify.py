"""Hears from the kernel what changes under one root.

Only making the watch can fail, for want of an inotify instance. When the kernel drops events or the top folder is
replaced, it says that hints were lost. When watches run out, it keeps those that it has.

watchdog's observer would hold every event back for half a second after a move out of the tree, and gives up on a whole
tree when watches run out.
"""

import contextlib
import errno
import os
from collections import deque
from collections.abc import Callable

from inotify_simple import Event, INotify, flags

from spoolwatch.service.watcher.scope import Root, Scope

MOST_WATCHES = 100_000
# Opens and reads are left out, or the service would wake itself.
_CHANGES = (
    flags.CREATE | flags.MOVED_FROM | flags.MOVED_TO | flags.DELETE | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE
)


def _identity(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


class InotifyWatch:
    """Has an inotify instance of its own. `hear` calls `report` with the changed paths."""

    def __init__(self, root: Root, report: Callable[[list[str | None]], None]) -> None:
        self._inotify = INotify()
        self._root = root
        self._report = report
        self._scopes: dict[int, Scope] = {}
        """By watch descriptor."""
        self._top = root.top()
        self._top_identity: tuple[int, int] | None = None
        """None while the top is not watched."""
        self.incomplete = False
        """Whether some folder went without a watch."""
        self.renew()

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def hear(self) -> None:
        if changed := [path for event in self._inotify.read(timeout=0) for path in self._handle(event)]:
            self._report(changed)

    def renew(self) -> bool:
        """Watches the top afresh if it has appeared or been replaced, and says whether it had."""
        top = self._root.top()
        identity = _identity(top.path)
        if identity == self._top_identity:
            return False
        self._remove(self._top.path)
        self._top = top
        self._top_identity = identity if self._add(top) else None
        return self._top_identity == identity

    def watch_new_folders(self) -> None:
        """Those that no event told of."""
        self._add(self._top)

    def close(self) -> None:
        self._inotify.close()

    def _watch(self, scope: Scope) -> bool:
        if len(self._scopes) >= MOST_WATCHES:
            self.incomplete = True
            return False
        mask = _CHANGES | flags.ONLYDIR
        if scope != self._top:
            mask |= flags.DONT_FOLLOW
        try:
            descriptor = self._inotify.add_watch(scope.path, mask)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                self.incomplete = True
            return False
        self._scopes[descriptor] = scope
        return True

    def _add(self, top: Scope) -> list[str]:
        """Returns the folders watched. Breadth first, so that inboxes come first when watches run out."""
        watched = []
        waiting = deque([top])
        while waiting:
            scope = waiting.popleft()
            if self._watch(scope):
                watched.append(scope.path)
                waiting += scope.subfolders()
        return watched

    def _remove(self, top: str) -> None:
        below = os.path.join(top, "")
        gone = [each for each, scope in self._scopes.items() if scope.path == top or scope.path.startswith(below)]
        for descriptor in gone:
            del self._scopes[descriptor]
            with contextlib.suppress(OSError):  # the kernel has dropped it already
                self._inotify.rm_watch(descriptor)

    def _handle(self, event: Event) -> list[str | None]:
        if event.mask & flags.Q_OVERFLOW:
            self._add(self._top)
            return [None]
        scope = self._scopes.get(event.wd)
        if scope is None:
            return []
        if event.mask & flags.IGNORED:
            del self._scopes[event.wd]
            if scope != self._top:
                return []
            self._top_identity = None  # a folder that is made again often has the same inode
            return [None]
        if not event.name:
            return [scope.path]
        if not scope.concerns(event.name):
            return []
        path = os.path.join(scope.path, event.name)
        subfolder = scope.subfolder(event.name) if event.mask & flags.ISDIR else None
        if subfolder and event.mask & flags.MOVED_FROM:
            self._remove(path)
        elif subfolder and not event.mask & flags.DELETE:
            # What was made inside it before it had a watch raised no event.
            return [path, *self._add(subfolder)]
        return [path]
