"""Wakes the service when something changes under a source's folders, and says where.

Events are only hints, and the sources' rescans make up for any that are missed. So nothing here fails: where it cannot
say what has changed, it tells the source that hints were lost.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import structlog

from spoolwatch.pipeline.chores import Every
from spoolwatch.service.bell import Bell
from spoolwatch.service.watcher.inotify import MOST_WATCHES, InotifyWatch
from spoolwatch.service.watcher.mounts import Mount, MountTable
from spoolwatch.service.watcher.polling import MOST_POLLED, PollingWatch
from spoolwatch.service.watcher.scope import Root

MOST_HINTS = 20_000
_CHECK_SECONDS = 0.9
_UNWATCHED_SECONDS = 10.0

_log = structlog.get_logger()


class _RootWatch:
    """Chooses how one root is watched, and asks for rescans while some of it is not."""

    def __init__(
        self, source: str, root: Root, table: MountTable, bell: Bell, report: Callable[[list[str | None]], None]
    ) -> None:
        self._source = source
        self._root = root
        self._table = table
        self._bell = bell
        self._mounts: list[Mount] = []
        self._polling: PollingWatch | None = None
        self._report = report
        self._rescanned = time.monotonic()
        self._warned = False
        self._inotify: InotifyWatch | None = None
        self._no_inotify = ""
        try:
            self._inotify = InotifyWatch(root, report)
            bell.listen(self._inotify.fileno(), self._inotify.hear)
        except OSError as error:
            self._no_inotify = f"{error.strerror}; raise fs.inotify.max_user_instances"
        self._follow_mounts()

    def check(self, now: float) -> None:
        if self._inotify and self._inotify.renew():
            self._report([None])
        if self._follow_mounts():
            if self._inotify:
                self._inotify.watch_new_folders()
            self._report([None])
        reason = self._why_incomplete()
        if reason and not self._warned:
            self._warned = True
            _log.warning("changes are found by rescans, some seconds late", source=self._source, reason=reason)
        if reason and now - self._rescanned >= _UNWATCHED_SECONDS:
            self._rescanned = now
            self._report([None])

    def close(self) -> None:
        if self._inotify:
            self._bell.forget(self._inotify.fileno())
            self._inotify.close()
        if self._polling:
            self._polling.close()

    def _follow_mounts(self) -> bool:
        """Polls while any of the root's file systems reports no changes. Says whether the mounts have changed."""
        mounts = self._table.under(self._root.top())
        if mounts == self._mounts:
            return False
        self._mounts = mounts
        silent = [mount for mount in mounts if not mount.reports_changes]
        if silent and not self._polling:
            _log.info("polling for changes", source=self._source, mount=str(silent[0].path), type=silent[0].type)
            self._polling = PollingWatch(self._root, self._report)
        elif self._polling and not silent:
            self._polling.close()
            self._polling = None
        return True

    def _why_incomplete(self) -> str:
        if self._inotify and self._inotify.incomplete:
            return f"out of watches (at most {MOST_WATCHES:,} a path); see fs.inotify.max_user_watches"
        if self._polling and self._polling.incomplete:
            return f"only {MOST_POLLED:,} files and folders of a path are polled"
        return self._no_inotify


class Watcher:
    """Gathers the changed paths of every source.

    It hears while the bell is waited on or asked. Call `drain` after each ring, and about once a second besides.
    """

    def __init__(self, bell: Bell) -> None:
        self._bell = bell
        self._watches: dict[str, list[_RootWatch]] = {}
        self._hints: dict[str, dict[str | None, None]] = {}
        self._table = MountTable()
        self._lock = threading.Lock()
        self._check_due = Every(_CHECK_SECONDS)

    def watch(self, name: str, roots: Iterable[Path], deep: bool = True) -> None:
        """Replaces what is watched for the source. A `*` in a root matches folder names, those made later too.

        Unless `deep`, the folders inside the roots are left out.
        """
        for watch in self._watches.pop(name, []):
            watch.close()
        report = functools.partial(self._note, name)
        self._watches[name] = [_RootWatch(name, Root(root, deep), self._table, self._bell, report) for root in roots]

    def drain(self) -> dict[str, list[str | None]]:
        """Each source's changed paths since the last call; None where hints were lost."""
        if self._check_due(in_a_hurry=bool(self._hints)):
            self._check(time.monotonic())
        with self._lock:
            hints = self._hints
            self._hints = {}
        return {name: list(paths) for name, paths in hints.items()}

    def close(self) -> None:
        for name in list(self._watches):
            self.watch(name, [])
        self._table.close()

    def _check(self, now: float) -> None:
        self._table.refresh()
        for watches in self._watches.values():
            for watch in watches:
                watch.check(now)

    def _note(self, name: str, paths: list[str | None]) -> None:
        with self._lock:
            asleep = not self._hints
            hints = self._hints.setdefault(name, {})
            hints.update(dict.fromkeys(paths))
            if len(hints) > MOST_HINTS:
                self._hints[name] = {None: None}
        if asleep:
            self._bell.ring()
