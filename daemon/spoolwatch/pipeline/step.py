"""Drives every stream of a configuration, and commits cursors, models and alerts together.

A step that fails leaves the database as it was and this object unusable: a new one goes on from the last commit.
"""

import time
from collections.abc import Callable, Collection, Iterable, Mapping

from spoolwatch.config import AnySource, Config, input_of, type_of
from spoolwatch.detectors.clock import StreamClock
from spoolwatch.detectors.incidents import Incidents
from spoolwatch.events import Answer, Source
from spoolwatch.history.recorder import Recorder
from spoolwatch.pipeline.chores import Every
from spoolwatch.pipeline.coverage import Coverage
from spoolwatch.pipeline.feed import Feed
from spoolwatch.pipeline.guard import Guard
from spoolwatch.pipeline.parts import Parts
from spoolwatch.pipeline.stream import Listener, Stream
from spoolwatch.pipeline.time_warnings import WallClockWarnings
from spoolwatch.pipeline.warm_up import compile_kernels
from spoolwatch.store import activity, alerts, retention
from spoolwatch.store.database import Database

# A backlog is committed this often, or less often where saving would take over a twentieth of the time.
_SHORTEST_STEP = 2.0
_LONGEST_STEP = 15.0
_WORK_PER_SAVE = 20
_KEY_BYTES_SAVED_A_SECOND = 200e6
_TICK_EVERY = 0.9
_STATUS_EVERY = 2.0
_PRUNE_EVERY = 6 * 3600.0
_ITEMS_PER_PRUNE = 250_000
# An alert that so few items raised is live, and is committed though a source is still looking through its folders.
FEW_ITEMS = 20


class Pipeline:
    """Every stream of one configuration, on one database."""

    def __init__(
        self,
        database: Database,
        config: Config,
        *,
        finished: Callable[[AnySource], Source] | None = None,
        listener: Listener | None = None,
        clock: Callable[[], float] = time.time,
        parts: Parts | None = None,
        guard: Guard | None = None,
    ) -> None:
        """`finished` gives sources of finished input in place of the live ones: then only the input moves time."""
        self._database = database
        self._config = config
        self._listener = listener
        self._clock = clock
        self._live = finished is None
        self._clock_warnings = WallClockWarnings()
        self._tick_due = Every(_TICK_EVERY)
        self._status_due = Every(_STATUS_EVERY)
        self._prune_due = Every(_PRUNE_EVERY)
        self._step_length = _SHORTEST_STEP
        self._items_at_prune = 0
        self._was_behind = False
        self._poll_due = Every(_TICK_EVERY)
        self._hinted: Collection[str] | None = None
        self._untouched: set[str] = set()
        """The streams that a step with hints has left alone so far, and need not save."""
        self._parts = parts or Parts(database, config)
        self._guard = guard or Guard()
        spools = [settings.name for settings in config.sources if input_of(settings) == "mail"]
        self._coverages = {
            settings.name: [Coverage(database, settings.name, spool) for spool in spools]
            for settings in config.sources
            if input_of(settings) == "log"
        }
        with database.transaction():
            self._history = Recorder(database, config.history)
            self._incidents = Incidents(database.incidents_namespace())
            self._incidents.keep_sources([settings.name for settings in config.sources])
            self._incidents.mutes = alerts.mutes(database, clock()) if self._live else ()
            sources = [(finished or self._parts.source)(settings) for settings in config.sources]
            self.streams = {
                each.name: self._stream(each, source) for each, source in zip(config.sources, sources, strict=True)
            }
            self._save()

    @property
    def items(self) -> int:
        return sum(stream.feed.tally.items for stream in self.streams.values())

    @property
    def unfinished(self) -> str:
        """Why input was left waiting though no more can be done now."""
        return ""

    def notice(self, hints: Mapping[str, Iterable[str | None]]) -> None:
        """The paths that changed, by source. The next step reads the other sources only if they are due a look."""
        self._hinted = set(hints)
        for name, paths in hints.items():
            for path in paths:
                self.streams[name].feed.source.notice(path)

    def step(self, interrupted: Callable[[], bool] = lambda: False) -> bool:
        """Handles what is waiting, for a bounded time, in one transaction. True when more is waiting."""
        with self._database.transaction():
            started = time.monotonic()
            in_a_hurry = bool(self._hinted)
            self._untouched = self.streams.keys() - self._guard.held if in_a_hurry else set()
            if self._parts.loaded_classifier:
                self._parts.loaded_classifier.refresh()
            if self._live:
                self._clock_warnings.check(self._clock())
                self._apply_answers()
            while True:
                items = self.items
                alerts_before = self._incidents.alerts_waiting
                more = self._round()
                urgent = self._incidents.alerts_waiting > alerts_before and self.items - items <= FEW_ITEMS
                if not more or urgent or self._is_worth_saving(time.monotonic() - started) or interrupted():
                    break
            self._catch_up()
            self._hinted = None
            self._guard.stop_timing()
            saving = time.monotonic()
            if self._live:
                self._keep_house(in_a_hurry)
            self._save()
        self._guard.step_is_over(is_committed=True)
        self._step_length = min(max(_SHORTEST_STEP, _WORK_PER_SAVE * (time.monotonic() - saving)), _LONGEST_STEP)
        return more

    def rehearse(self) -> None:
        """One reading of each source and all that can follow from it, for a copy of the state."""
        with self._database.transaction():
            self._round()
            self._catch_up()
            self._tick()
            self._publish_statuses()
            self._save()

    def warm_up(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        compile_kernels(self._config, detects=True, meanwhile=meanwhile)

    def finish(self) -> None:
        """Commits what a last step leaves for later, and lets go of the sources."""
        with self._database.transaction():
            if self._live:
                self._publish_statuses()
            else:
                for stream in self.streams.values():
                    stream.end(self._clock())
            self._save()
        self.close()

    def close(self) -> None:
        for stream in self.streams.values():
            stream.feed.source.close()

    def _streams_at_work(self) -> list[Stream]:
        return [stream for stream in self.streams.values() if stream.name not in self._guard.held]

    def _stream(self, settings: AnySource, source: Source) -> Stream:
        detector = self._parts.detector(settings)
        feed = Feed(self._database, settings, source, self._parts.extractor(settings))
        clock_namespace = self._parts.namespace(settings, "clock")
        if not self._live:  # finished input does not go on from where a service stood
            clock_namespace.drop()
        clock = StreamClock(clock_namespace, is_live=self._live)
        return Stream(self._database, feed, clock, detector, self._incidents, self._history)

    def _is_worth_saving(self, worked: float) -> bool:
        """The last save says little about this one where many keys have changed since."""
        if worked < self._step_length:
            return False
        saving = self._parts.memory.bytes_unsaved / _KEY_BYTES_SAVED_A_SECOND
        return worked >= min(_WORK_PER_SAVE * saving, _LONGEST_STEP)

    def _round(self) -> bool:
        # All are read before any is scored: a first start may compile for a while, and history ends at the first read.
        now = self._clock()
        named = self.streams if self._hinted is None or self._poll_due(bool(self._hinted)) else self._hinted
        due = (stream for stream in self._streams_at_work() if stream.name in named or stream.feed.behind)
        readings = [(stream, stream.feed.read(self._guard, now)) for stream in due]
        for stream, reading in self._guard.timed(readings):
            self._untouched.discard(stream.name)
            if self._live:
                stream.follow_wall_clock(now, self._listener)
            stream.take(self._guard.timed(stream.feed.extract(reading, now)), now, self._listener)
            for answer in reading.answers:
                alerts.add_answer(self._database, answer)
                self._apply_answers()
        if self._live:
            for stream, _ in readings:
                self._compare_with_spools(stream, now)
                stream.check_sight(now)
        for stream in self.streams.values():
            if hold := self._guard.held.get(stream.name):
                stream.feed.wait(hold, now)
                if hold.problem:
                    stream.check_sight(now)
        return any(stream.feed.behind for stream in self._streams_at_work())

    def _catch_up(self) -> None:
        for stream in self._guard.timed(self.streams.values()):
            stream.catch_up(self._listener)

    def _compare_with_spools(self, stream: Stream, now: float) -> None:
        tally = stream.feed.tally
        if stream.name not in self._coverages or tally.latest is None:
            return
        last_line = max(tally.last_delivery or tally.latest, tally.heard)
        doubts = (coverage.doubt(last_line, now) for coverage in self._coverages[stream.name])
        doubt = max(filter(None, doubts), key=lambda each: each.is_conclusive, default=None)
        stream.weigh(None if stream.feed.behind else doubt, now)

    def _apply_answers(self) -> None:
        for position, answer in alerts.answers_after(self._database, self._database.mark(retention.ANSWERS_MARK)):
            self._apply(answer)
            self._incidents.mutes = alerts.mutes(self._database, self._clock())
            self._database.set_mark(retention.ANSWERS_MARK, position)
        self._incidents.mutes = [mute for mute in self._incidents.mutes if mute.until > self._clock()]

    def _apply(self, answer: Answer) -> None:
        self._untouched.clear()
        if answer.action == "accept" and answer.kind and answer.source in self.streams:
            self.streams[answer.source].detector.accept(answer.kind, answer.key)
        self._incidents.answer(answer)

    def _keep_house(self, in_a_hurry: bool) -> None:
        behind = any(stream.feed.behind for stream in self._streams_at_work())
        if self._tick_due(in_a_hurry) or behind or self._was_behind:
            self._tick()
        self._was_behind = behind
        if self._status_due(in_a_hurry):
            self._publish_statuses()
        if self._prune_due(in_a_hurry) or self.items - self._items_at_prune > _ITEMS_PER_PRUNE:
            watched = {(settings.name, type_of(settings)) for settings in self._config.sources}
            for name in retention.prune(self._database, self._clock(), self._config.retention, watched):
                self._incidents.forget_source(name)
            self._history.prune(self._clock())
            self._items_at_prune = self.items
            is_blind = any(stream.feed.tally.problem for stream in self.streams.values())
            if not (behind or is_blind or self._guard.held):
                retention.drop_orphan_alerts(self._database)

    def _tick(self) -> None:
        self._untouched.clear()
        for stream in self._streams_at_work():
            # A spool that is still being read may yet show that a log's silence is not the mail's.
            spools = (self.streams[coverage.spool] for coverage in self._coverages.get(stream.name, ()))
            awaits_spool = any(spool.feed.behind and spool.name not in self._guard.held for spool in spools)
            stream.tick(is_blind=bool(stream.feed.tally.problem) or awaits_spool)

    def _publish_statuses(self) -> None:
        for stream in self._streams_at_work():
            activity.put_detector_status(self._database, stream.name, stream.detector.status())

    def _save(self) -> None:
        for stream in self.streams.values():
            if stream.name not in self._untouched:
                stream.save()
        self._untouched.clear()
        self._history.save(self._clock())
        if self._parts.loaded_classifier:
            self._parts.loaded_classifier.save()
        changed, raised = self._incidents.save()
        if changed:
            alerts.put_incidents(self._database, changed, self._clock())
            alerts.add_alerts(self._database, raised)
