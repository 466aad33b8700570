"""The service: steps the pipeline when a file changes or a second passes, until a signal says otherwise.

A bad item never stops it. A bug or a failing disk does, loudly, and the next start resumes from the last commit.
"""

import gc
import queue
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import structlog

from spoolwatch.config import Config
from spoolwatch.config.loading import ConfigError, load_config
from spoolwatch.events import SpoolwatchError
from spoolwatch.pipeline.step import Pipeline
from spoolwatch.pipeline.warming import compile_kernels
from spoolwatch.service import systemd
from spoolwatch.store import locks
from spoolwatch.store.alert_log import AlertLog
from spoolwatch.store.database import Database, open_state

log = structlog.get_logger()

_IDLE_STEP = 1.0
_PROGRESS_EVERY = 10.0


class Service:
    def __init__(self, config_path: Path, config: Config) -> None:
        self._config_path, self._config = config_path, config
        self._stopping = self._reloading = False
        # Unlike an Event, it is safe to use from a signal handler.
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._progress_at = self._alive_at = time.monotonic()
        self._problems: dict[str, str] = {}

    def run(self, *, once: bool) -> dict[str, int]:
        """Returns how many items each source has had."""
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, self._on_signal)
        signal.signal(signal.SIGHUP, self._on_signal)
        state_dir = self._config.state_dir
        with open_state(state_dir, create=True) as database, locks.sole_instance(state_dir), ExitStack() as running:
            database.check_integrity()
            while True:
                pipeline = Pipeline(database, self._config)
                gc.freeze()  # what has been loaded stays, so collections need not walk it
                if once:
                    self._clear_backlog(database, pipeline)
                    break
                config = self._watch(database, pipeline, running)
                if config is None:
                    break
                self._config = config
                del pipeline
                gc.unfreeze()
                gc.collect()
        return {name: stream.feed.tally.items for name, stream in pipeline.streams.items()}

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self._stopping = True
        self._wake()

    def _wake(self) -> None:
        self._wake_ups.put(None)

    def _step(self, pipeline: Pipeline, alert_log: AlertLog) -> bool:
        more = pipeline.step(lambda: self._stopping)
        alert_log.catch_up()
        self._log_changes(pipeline, more)
        return more

    def _clear_backlog(self, database: Database, pipeline: Pipeline) -> None:
        alert_log = AlertLog(database, self._config.alert_log)
        while self._step(pipeline, alert_log) and not self._stopping:
            pass
        pipeline.finish()

    def _watch(self, database: Database, pipeline: Pipeline, running: ExitStack) -> Config | None:
        """Serves until told to stop, or to go on with the configuration that it returns."""
        from spoolwatch.service.watcher import Watcher

        alert_log = AlertLog(database, self._config.alert_log)
        sources = {name: stream.feed.source for name, stream in pipeline.streams.items()}
        config = None
        with closing(Watcher(self._wake)) as watcher:
            for name, source in sources.items():
                watcher.watch(name, source.roots())
            log.info("starting; the first start after an installation compiles for a while", sources=list(sources))
            more = self._step(pipeline, alert_log)
            compile_kernels(self._config)
            if not locks.is_running(self._config.state_dir):
                running.enter_context(locks.announced_running(self._config.state_dir))
            systemd.notify("READY=1", f"STATUS=Watching {', '.join(sources)}")
            log.info("ready", alert_log=str(self._config.alert_log))
            while not self._stopping and not (self._reloading and (config := self._reloaded(database))):
                self._sleep(0 if more else _IDLE_STEP)
                for name, paths in watcher.drain().items():
                    for path in paths:
                        sources[name].notice(path)
                more = self._step(pipeline, alert_log)
        if config is None:
            systemd.notify("STOPPING=1")
            log.info("stopping")
        pipeline.finish()
        return config

    def _sleep(self, seconds: float) -> None:
        if period := systemd.watchdog_period():
            seconds = min(seconds, period)
            if time.monotonic() - self._alive_at >= period:
                systemd.notify("WATCHDOG=1")
                self._alive_at = time.monotonic()
        with suppress(queue.Empty):
            self._wake_ups.get(timeout=seconds)
            while True:
                self._wake_ups.get_nowait()

    def _reloaded(self, database: Database) -> Config | None:
        self._reloading = False
        systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = load_config(self._config_path)
            if config.state_dir != self._config.state_dir:
                raise ConfigError("state_dir changes only with a restart")
            AlertLog(database, config.alert_log)
        except SpoolwatchError as error:
            log.error("reload refused; the old configuration stays in force", reason=str(error))
            systemd.notify("READY=1", "STATUS=Reload refused: running on the old configuration")
            return None
        log.info("reloading", config=str(self._config_path))
        return config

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
