"""The service: steps the pipeline when a file changes or a second passes, until a signal says otherwise.

An item that fails is set aside (`recovery.py`). A failing disk, or an error that cannot be repeated, stops it loudly,
and the next start resumes from the last commit.
"""

import gc
import glob
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import structlog

from spoolwatch.config import Config, input_of
from spoolwatch.config.loading import ConfigError, load_config
from spoolwatch.events import SpoolwatchError
from spoolwatch.pipeline.step import FEW_ITEMS, Pipeline
from spoolwatch.service import systemd
from spoolwatch.service.bell import Bell
from spoolwatch.service.checks.requests import Answerer
from spoolwatch.service.outlets import Outlets
from spoolwatch.service.recovery import Recovery
from spoolwatch.service.roles import check_role, command_for, pipeline_for
from spoolwatch.store import locks
from spoolwatch.store.backup import remove_restore_drafts, restore_waits
from spoolwatch.store.database import Database, open_state

log = structlog.get_logger()

_IDLE_STEP = 1.0
_SHORT_WAIT = 0.1
_PROGRESS_EVERY = 10.0
_OF_HISTORY = (
    "what a new source already holds teaches what is usual, and raises no alert: "
    "`spoolwatch scan PATH` finds the incidents in it"
)


class _StepFailedError(Exception):
    """Nothing of the step was committed, and a new pipeline can go on."""


class Service:
    """Runs a single host, a forwarder or a worker."""

    _database: Database
    _recovery: Recovery

    def __init__(self, config_path: Path, config: Config) -> None:
        self._config_path = config_path
        self._config = config
        self._stopping = False
        self._reloading = False
        self._bell = Bell()
        self._progress_at = time.monotonic()
        self._alive_at = time.monotonic()
        self._problems: dict[str, str] = {}

    def run(self, *, once: bool) -> None:
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, self._on_signal)
        signal.signal(signal.SIGHUP, self._on_signal)
        state_dir = self._config.state_dir
        while self._restore_is_over():
            with open_state(state_dir, create=True) as database, locks.sole_instance(state_dir), ExitStack() as running:
                database.check_integrity()
                self._database = database
                remove_restore_drafts(state_dir)
                outlets = running.enter_context(closing(Outlets(database, self._config, once=once)))
                self._recovery = running.enter_context(closing(Recovery(state_dir)))
                if not once:
                    running.enter_context(closing(Answerer(self._config_path, lambda: self._config)))
                while self._serve(self._pipeline(database), outlets, running, once=once):
                    pass
            if once:
                break

    def _serve(self, pipeline: Pipeline, outlets: Outlets, running: ExitStack, *, once: bool) -> bool:
        """True when a new pipeline is to go on."""
        unread = [name for name, stream in pipeline.streams.items() if stream.feed.tally.checked is None]
        if unread and not self._config.is_worker:
            log.info(_OF_HISTORY, sources=unread)
        try:
            if not once:
                return self._watch(pipeline, outlets, running)
            self._clear_backlog(pipeline, outlets)
        except _StepFailedError:
            pipeline.close()
            return not self._stopping
        return False

    def _restore_is_over(self) -> bool:
        """Waits for that. False when told to stop."""
        while not self._stopping and restore_waits(self._config.state_dir):
            self._sleep(_SHORT_WAIT)
        return not self._stopping

    def _pipeline(self, database: Database) -> Pipeline:
        if gc.get_freeze_count():  # an earlier one's models go before the next are loaded
            gc.unfreeze()
            gc.collect()
        pipeline = pipeline_for(database, self._config, self._recovery.guard)
        gc.freeze()  # what has been loaded stays, so collections need not walk it
        return pipeline

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self._stopping = True
        self._bell.ring()

    def _step(self, pipeline: Pipeline, outlets: Outlets) -> bool:
        while self._recovery.is_undecided and not self._stopping:
            self._recovery.advance(self._config)
            self._sleep(_SHORT_WAIT)
        items = pipeline.items

        def is_called_away() -> bool:
            """A step that is only looking through folders gives way to a file event."""
            return self._stopping or (self._bell.has_rung() and pipeline.items - items <= FEW_ITEMS)

        try:
            more = pipeline.step(is_called_away)
        except Exception as error:
            if not self._recovery.takes_up(error):
                raise
            raise _StepFailedError from error
        more |= self._recovery.advance(self._config)
        outlets.catch_up()
        self._database.checkpoint_if_due()
        self._log_changes(pipeline, more)
        return more

    def _clear_backlog(self, pipeline: Pipeline, outlets: Outlets) -> None:
        is_searching = False
        while not self._stopping:
            more = self._step(pipeline, outlets)
            # One more step after a search, which may have found a source to be blind.
            if not (more or is_searching or self._recovery.is_searching):
                break
            is_searching = self._recovery.is_searching
            self._sleep(0 if more else _SHORT_WAIT)
        pipeline.finish()
        if not self._stopping:
            outlets.send_what_is_due(lambda: self._stopping)
        if pipeline.unfinished:
            raise SpoolwatchError(pipeline.unfinished)

    def _watch(self, pipeline: Pipeline, outlets: Outlets, running: ExitStack) -> bool:
        """Serves until told to stop, to give way to a restore, or to reload. True for the last."""
        from spoolwatch.service.watcher import Watcher

        sources = {name: stream.feed.source for name, stream in pipeline.streams.items()}
        state_dir = self._config.state_dir
        reloaded = False
        with closing(Watcher(self._bell)) as watcher:
            for settings in self._config.sources:
                deep = input_of(settings) == "mail" or glob.has_magic(str(settings.path))
                watcher.watch(settings.name, sources[settings.name].roots(), deep=deep)
            log.info("starting", sources=list(sources))
            pipeline.warm_up(meanwhile=lambda: self._step(pipeline, outlets))
            gc.collect()
            gc.freeze()  # a walk over all that numba has loaded would hold up a delivery for a tenth of a second
            more = True
            idle_step_at = 0.0
            if not locks.is_running(state_dir):
                running.enter_context(locks.announced_running(state_dir))
            systemd.notify("READY=1", f"STATUS=Watching {', '.join(sources)}")
            log.info("ready", alert_log=str(self._config.alert_log))
            while not (self._stopping or restore_waits(state_dir) or (reloaded := self._reloaded(outlets))):
                pause = _SHORT_WAIT if self._recovery.is_searching else idle_step_at - time.monotonic()
                self._sleep(0 if more else max(pause, 0))
                hints = watcher.drain()
                if not hints and time.monotonic() >= idle_step_at:
                    idle_step_at = time.monotonic() + _IDLE_STEP
                pipeline.notice(hints)
                more = self._step(pipeline, outlets)
        if self._stopping:
            systemd.notify("STOPPING=1")
            log.info("stopping")
        elif not reloaded:
            log.info("giving way to a restore")
        pipeline.finish()
        return reloaded and not self._stopping

    def _sleep(self, seconds: float) -> None:
        if period := systemd.watchdog_period():
            seconds = min(seconds, period)
            if time.monotonic() - self._alive_at >= period:
                systemd.notify("WATCHDOG=1")
                self._alive_at = time.monotonic()
        self._bell.wait(seconds)

    def _reloaded(self, outlets: Outlets) -> bool:
        """Takes up a new configuration, where one was asked for and can be used."""
        if not self._reloading:
            return False
        self._reloading = False
        # systemd would pass this on to the sandbox's unit as one more reload, and that would send SIGHUP again.
        if not systemd.is_sandboxed():
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = load_config(self._config_path)
            if config.state_dir != self._config.state_dir:
                raise ConfigError("state_dir changes only with a restart")
            check_role(config, command_for(self._config))
            outlets.configure(config)
        except SpoolwatchError as error:
            log.error("reload refused; the old configuration stays in force", reason=str(error))
            systemd.notify("READY=1", "STATUS=Reload refused: running on the old configuration")
            return False
        log.info("reloading", config=str(self._config_path))
        self._config = config
        return True

    def _log_changes(self, pipeline: Pipeline, more: bool) -> None:
        progress_due = more and time.monotonic() - self._progress_at >= _PROGRESS_EVERY
        if progress_due or not more:
            self._progress_at = time.monotonic()
        for name, stream in pipeline.streams.items():
            tally = stream.feed.tally
            if progress_due and stream.feed.behind:
                log.info("catching up", source=name, items=tally.items, note=tally.note)
            if bool(tally.problem) != bool(self._problems.get(name)):
                say: Callable[..., object] = log.error if tally.problem else log.info
                say(f"source is blind: {tally.problem}" if tally.problem else "source is read again", source=name)
            self._problems[name] = tally.problem
