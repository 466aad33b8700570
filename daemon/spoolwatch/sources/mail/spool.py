"""What the Maildir and mbox sources share: the turn, the first start, the safety sweep and the report of problems.

A store scans its folders for sightings, which wait in a backlog until a turn records them in the index and reads what
is to be counted or taught. Only the index says what was counted, so a scan can be repeated at any time without harm.
A part that cannot be read is reported and tried again every second, while the rest is served.
"""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from spoolwatch.config.spools import SpoolSettings
from spoolwatch.events import INBOX, Filing, Mail, Reading
from spoolwatch.sources.confined import Confined
from spoolwatch.sources.mail.backlog import Backlog
from spoolwatch.sources.mail.folders import Folder, Roles
from spoolwatch.sources.mail.history import Cutoffs, HistorySelection
from spoolwatch.sources.mail.index import Copy, Entry, MessageIndex, Sighting, is_wanted
from spoolwatch.sources.mail.mount_points import MountPoints
from spoolwatch.sources.mail.names import naming
from spoolwatch.sources.mail.problems import Problems
from spoolwatch.sources.mail.sweep import Sweep
from spoolwatch.sources.mail.unread import UnreadParts
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.wording import counted

# A turn in flight takes about three times its bytes. At the end of each, one core waits for the other.
TURN_ITEMS = 1500
TURN_BYTES = 8 << 20
TURN_WORK = 2000
"""Work is counted in messages listed."""
VISIT_WORK = 10
"""Of listing a folder's subfolders."""
# New mail waits behind a turn, and what the sweep finds is seldom urgent.
_SWEEP_TURN_WORK = 400
# Where file events come, a folder that has changed has nearly always told of it, and listing it finds nothing.
_RARER_WITH_EVENTS = 10
# About a second's worth. A source that sat out turns after a stop would change the order of the classifier's lessons.
_LISTINGS_AT_ONCE = 100
_MOST_HINTS = 50_000

_MINUTE = 60
_HOUR = 3600
_DAY = 86400
_TICK_SECONDS = 0.9
# Each step of `Progress.checked` is a write, which an idle service should seldom make.
_CHECKED_STEP = 5 * _MINUTE
# Room for a delivery that was slow to finish, and for a clock that is set back.
_IMPORT_AGE = _HOUR + _CHECKED_STEP


class Progress(Struct):
    """How far a source has come. Times are by the clock that stamps the files."""

    started: float
    """When the source was first watched."""
    checked: float
    """All that was stored before this has been seen."""
    pruned: float
    first_start: bool = True
    encrypted: float = -math.inf
    """When encrypted mail was last met."""


SPOOL = Component(
    "mail spool",
    1,
    {"progress": Progress, "floors": Cutoffs, "personal": "yes or no: whether the mboxes are all one account's"},
)


class Spool(ABC):
    """A `Source` of mail. Paths are relative to `root`, and `top` is the store's own."""

    def __init__(
        self,
        settings: SpoolSettings,
        namespace: Namespace,
        finished: bool,
        root: Confined,
        top: bytes,
        index: MessageIndex,
    ) -> None:
        self._settings = settings
        self._namespace = namespace.open(SPOOL)
        self._finished = finished
        self._root = root
        self._top = top
        self._index = index
        self._roles = Roles(settings)
        self._problems = Problems(root, top)
        self._unread = UnreadParts(root)
        self._mount_points = MountPoints(root, namespace.within("directories"))
        self._folders: dict[bytes, Folder] = {}
        self._hints: dict[bytes, None] = {}
        self._hints_lost = True
        self._has_events = False
        self._rescanning = True
        self._sweep = Sweep(settings.rescan, self._known)
        self._scanning_for_sweep = False
        self._arrivals = Backlog(namespace.within("arrivals"))
        self._history = Backlog(namespace.within("history"))
        self._selection = HistorySelection(settings, self._namespace)
        self._history_read = 0
        self._now = -math.inf
        self._ticked = -math.inf
        self._next_due = -math.inf
        self._pruning: Iterator[None] | None = None
        self._saved_progress = self._namespace.get(b"progress")
        self._is_new = self._saved_progress is None
        """Until it first catches up."""
        self._name_of = naming(namespace, self._is_new)
        if self._saved_progress:
            self._progress = msgspec.msgpack.decode(self._saved_progress, type=Progress)
        else:
            clock = time.time()
            self._progress = Progress(started=clock, checked=clock, pruned=clock)
        self.save()

    # What a store supplies.

    @abstractmethod
    def _known(self) -> list[bytes]:
        """Every path that can be checked."""

    @abstractmethod
    def _check(self, path: bytes) -> bool:
        """Plans a scan of the path if it has changed or has a problem, and says whether it did."""

    @abstractmethod
    def _follow(self, hint: bytes) -> None:
        """Plans a scan of what the hint names."""

    @abstractmethod
    def _scan(self) -> int:
        """Does a little of what is planned and returns the work, or 0 when nothing is left."""

    @abstractmethod
    def _revisit(self, copy: Copy) -> None:
        """Sights a copy again."""

    @abstractmethod
    def _load(self, folder: Folder, seen: Sighting) -> Mail | None:
        """None if it cannot be read now; the store sees to another sighting."""

    @abstractmethod
    def _take(self, folder: Folder, seen: Sighting, history: bool) -> Mail | None:
        """Finds the sighting's entry and calls `_record`."""

    @abstractmethod
    def _caveat(self) -> str:
        """What `status` should say of the store, if anything."""

    @abstractmethod
    def _why_no_store(self) -> str:
        """Says so where the path holds no store of this type, though it did or holds something else."""

    # The source.

    def notice(self, path: str | None) -> None:
        if path is None or len(self._hints) >= _MOST_HINTS:
            self._hints_lost = True
            return
        hint = self._root.relative(os.fsencode(path))
        if hint is not None:
            self._hints[hint] = None
            self._has_events = True

    def read(self, now: float) -> Reading:
        self._now = now
        try:
            self._plan()
            scanning = self._list()
            # A backlog is in time order only once all of it is listed; but the first start must not hold up new mail.
            if self._arrivals and (self._is_new or self._is_listed()):
                reading = Reading(self._turn(self._arrivals))
            elif self._history and not scanning:
                reading = Reading(self._history_turn(), history=True)
            else:
                reading = Reading()
        finally:
            self._root.release()
        reading.more = bool(scanning or self._arrivals or self._history or self._hints or self._next_due <= now)
        reading.problem = self._problem()
        if not reading.more:
            self._caught_up(is_blind=bool(reading.problem))
        reading.note = self._note(reading.problem)
        return reading

    def save(self) -> None:
        self._index.save()
        progress = msgspec.msgpack.encode(self._progress)
        if progress != self._saved_progress:
            self._namespace.put(b"progress", progress)
            self._saved_progress = progress

    def close(self) -> None:
        self._root.release()

    # Planning and scanning.

    def _plan(self) -> None:
        elapsed = abs(self._now - self._ticked)
        if self._hints_lost:
            self._hints_lost = False
            self._rescanning = True
            self._check_all([self._top, *self._known()])
        elif not self._finished and elapsed >= _TICK_SECONDS:
            self._tick(min(elapsed, _MINUTE))
        if self._rescanning:
            self._ticked = self._now

    def _check_all(self, paths: list[bytes]) -> None:
        for path in dict.fromkeys(paths):
            self._check(path)

    def _list(self) -> bool:
        """Says whether there is more to scan."""
        listings = 1 if self._is_new else _LISTINGS_AT_ONCE
        for _ in range(listings):
            scanning = self._work()
            if not scanning:
                self._rescanning = False
            if self._next_due <= self._now and not self._rescanning:
                self._revisit_due()
                scanning = self._work()
            if self._is_listed():
                break
        return scanning

    def _is_listed(self) -> bool:
        return not self._rescanning and self._next_due > self._now

    def _revisit_due(self) -> None:
        for copy in self._index.take_due(self._now):
            self._revisit(copy)
        self._next_due = self._index.next_due()

    def _tick(self, elapsed: float) -> None:
        self._ticked = self._now
        self._next_due = self._index.next_due()
        # Events tell when the top goes away. If it is a busy folder, a look each second would list it each second.
        self._check_all(([] if self._has_events else [self._top]) + self._problems.to_retry())
        for path in self._sweep.next_paths(elapsed):
            if self._check(path):
                self._scanning_for_sweep = True
        self._prune()

    def _prune(self) -> None:
        """A page of the daily pass over the index. A store that is away may come back, so nothing is forgotten then."""
        is_due = abs(time.time() - self._progress.pruned) > _DAY
        if not is_due or self._problems.is_store_away() or self._why_no_store():
            return
        if not self._pruning:
            self._pruning = self._index.prune()
        try:
            next(self._pruning)
        except StopIteration:
            self._pruning = None
            self._mount_points.keep_only(set(self._known()))
            self._progress.pruned = time.time()

    def _work(self) -> bool:
        """Says whether there is more."""
        hints = list(self._hints)
        self._hints = dict.fromkeys(hints[TURN_WORK:])
        for hint in hints[:TURN_WORK]:
            self._follow(hint)
        most = min(_SWEEP_TURN_WORK, TURN_WORK) if self._scanning_for_sweep else TURN_WORK
        done = 0
        while done < most and (work := self._scan()):
            done += work
        if self._scanning_for_sweep:
            self._sweep.charge(done * _RARER_WITH_EVENTS if self._has_events else done)
            self._scanning_for_sweep = done >= most
        return done >= most or bool(self._hints)

    def _caught_up(self, is_blind: bool) -> None:
        self._is_new = False
        self._history_read = 0
        self._selection.reset()
        progress = self._progress
        swept = self._sweep.complete_until
        if not is_blind and abs(swept - progress.checked) > _CHECKED_STEP:
            progress.checked = swept
            progress.started = min(progress.started, swept)
        if progress.first_start and not self._problems.may_hide_mail():
            progress.first_start = False

    def _was_there(self, moment: float) -> bool:
        """Whether mail stored at that moment is what the first start is still to read."""
        return self._progress.first_start and moment <= self._progress.started

    def _history_until(self) -> float:
        """Mail that was delivered before this moment has been seen, so any that turns up was imported."""
        until = max(self._progress.started, self._progress.checked - _IMPORT_AGE)
        clock_was_set_back = until > time.time() and not self._progress.first_start
        return -math.inf if clock_was_set_back else until

    def _queue(self, folder: Folder, seen: Sighting, history: bool) -> None:
        if history and not self._finished:
            self._history.push(seen)
            if folder.role != "sent":
                self._selection.offer(self._kind(folder, seen), folder.account, seen)
        else:
            self._arrivals.push(seen)

    def _kind(self, folder: Folder, seen: Sighting) -> str:
        """What a piece of history would teach."""
        if folder.role == "junk":
            return "spam"
        was_read = seen.read and not seen.untrusted_flags
        was_kept = seen.time + self._settings.ham_after <= self._progress.checked
        return "ham" if was_read and was_kept and is_wanted(folder, seen) else "other"

    # The turn.

    def _history_turn(self) -> list[Mail]:
        self._selection.decide()
        waiting = len(self._history)
        items = self._turn(self._history)
        self._history_read += waiting - len(self._history)
        return items

    def _turn(self, backlog: Backlog) -> list[Mail]:
        history = backlog is self._history
        items = []
        size = 0
        for _ in range(min(len(backlog), TURN_ITEMS)):
            seen = backlog.pop()
            folder = self._folders.get(seen.folder)
            mail = self._take(folder, seen, history) if folder else None
            if mail:
                items.append(mail)
                size += len(mail.raw)
                if size >= TURN_BYTES:
                    break
        self._index.save()
        return items

    def _is_old(self, folder: Folder, seen: Sighting) -> bool:
        """Whether this history is past the bounds on what is read."""
        return not self._selection.includes(self._kind(folder, seen), folder.account, seen)

    @staticmethod
    def _new_entry(folder: Folder, seen: Sighting) -> Entry:
        return Entry(seen.time, seen.size, seen.inode, untrusted_flags=seen.untrusted_flags or folder.role == "sent")

    def _record(self, entry: Entry, folder: Folder, seen: Sighting, mail: Mail | None, delivery: bool) -> Mail | None:
        """Records a sighting and returns its item, if it has one. `mail` is the message, if it is already at hand."""
        lesson = self._index.lesson(entry, folder, seen, self._now)
        is_filed = not delivery and self._index.is_filed(entry, folder, seen, self._now)
        if mail is None and (delivery or lesson or is_filed):
            mail = self._load(folder, seen)
            if mail is None:
                return None
        self._index.record(entry, folder, seen, lesson, self._now)
        if mail is None:
            return None
        if mail.raw:
            mail.lesson = lesson
        elif mail.unread == "encrypted" and time.time() - self._progress.encrypted > _HOUR:
            self._progress.encrypted = time.time()
        mail.delivery = delivery
        if delivery:
            if folder.title != INBOX:
                mail.filing = Filing(folder.title, folder.role)
        elif mail.lesson and mail.lesson.teacher != "operator":
            mail.filing = Filing(folder.title, folder.role, mail.lesson.teacher)
        elif is_filed and mail.raw:
            mail.filing = Filing(folder.title, folder.role, "filed")
        else:
            return None
        return mail

    # What the operator is told.

    def _problem(self) -> str:
        if self._problems:
            return self._problems.summary()
        if self._rescanning or self._arrivals or self._history:
            return ""
        if self._unread.other_format() and not self._index.has_mail():
            return self._unread.other_format()
        return self._why_no_store()

    def _note(self, problem: str) -> str:
        notes = [] if problem else [self._caveat(), self._unread.other_format(), self._unread.too_deep()]
        if self._history:
            total = counted(self._history_read + len(self._history), "message")
            if self._history_read:
                notes.append(f"reading stored mail: {self._history_read:,} of {total}")
            else:
                notes.append(f"listing stored mail: {total}")
        if time.time() - self._progress.encrypted < 7 * _DAY:
            notes.append("mail is encrypted, so its content is unreadable and it counts as traffic only")
        return "; ".join(filter(None, notes))
