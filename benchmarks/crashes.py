"""Kills `run` and `learn` at random moments, and compares what they leave with what unbroken runs leave.

python -m benchmarks.crashes [--kills 200] [--seed 0]

Two states watch the same files. After each stretch of input one is brought up to date in peace, and the other is sent
SIGKILL several times on the way. Commands are forked from a process that has loaded the kernels, so that kills land in
work and not in imports. Turns, steps and the token journal are made short, so that there are many commits to fall
between.
"""

import argparse
import json
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from click.testing import CliRunner

from benchmarks.simulated_host import SOURCES, Clock, Host
from benchmarks.traffic_site import HOUR, MINUTE, MONDAY
from spoolwatch import cli, overlap
from spoolwatch.config.loading import load_config
from spoolwatch.detectors.spam import token_journal
from spoolwatch.pipeline import step
from spoolwatch.service.driver import Service
from spoolwatch.sources.lines import file as line_file
from spoolwatch.sources.mail import spool
from spoolwatch.store import activity, alert_log, database

STAGES = {
    "creating state": (database, "_create"),
    "loading state": (Service, "_pipeline"),
    "scoring": (step.Pipeline, "_round"),
    "committing": (step.Pipeline, "step"),
    "compacting tokens": (token_journal.TokenJournal, "_fold"),
    "writing the alert log": (alert_log.AlertLog, "_append"),
}
_SHORTENED = [
    (step, "_SHORTEST_STEP", 0),
    (step, "_LONGEST_STEP", 0),
    (spool, "TURN_ITEMS", 25),
    (overlap, "PIECE", 4),
    (line_file, "LONGEST_LINE", 1 << 14),
    (token_journal, "LONGEST_JOURNAL", 1 << 14),
]
# Too brief to be hit often by chance.
_BRIEF_STAGES = ["compacting tokens", "writing the alert log"]
_STRETCH = 8 * HOUR
_TROUBLE = 10 * MINUTE
_KILLS_PER_STRETCH = 8
# Cursors and extractors know files by ids that are drawn at random. The classifier counts its commits in `saves`, and
# each start makes one.
_LEARNED = """SELECT path, key, value FROM entries JOIN namespaces ON id = namespace
    WHERE path NOT LIKE '%/cursor/%' AND path NOT LIKE '%/extractor/%' AND key != CAST('saves' AS BLOB)"""
_TABLES = ("incidents", "alerts", "messages", "rejections", "trace")


def _announcing(pipe: int, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def announced(*args: Any) -> Any:
        os.write(pipe, f"+{stage}\n".encode())
        result = function(*args)
        os.write(pipe, b"-\n")
        return result

    return announced


def _be_the_command(args: list[str], pipe: int) -> None:
    try:
        for stage, (owner, name) in STAGES.items():
            setattr(owner, name, _announcing(pipe, stage, getattr(owner, name)))
        result = CliRunner().invoke(cli.spoolwatch, args, catch_exceptions=False)
        if result.exit_code:
            os.write(2, result.output.encode())
        os._exit(result.exit_code)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _last_stage(announcements: bytes, outermost: str) -> str:
    stages = [outermost]
    for line in announcements.decode().splitlines():
        if line == "-":
            stages.pop()
        else:
            stages.append(line.removeprefix("+"))
    return stages[-1]


def run_forked(args: list[str], delay: float | None = None, after: str = "") -> str | None:
    """Kills the command `delay` seconds after it starts, or enters that stage. Says where, or None if it finished."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        _be_the_command(args, writer)
    os.close(writer)
    heard = b""
    with open(reader, "rb") as pipe:
        if after:
            for line in pipe:
                heard += line
                if line == f"+{after}\n".encode():
                    break
        if delay is not None:
            time.sleep(delay)
            os.kill(child, signal.SIGKILL)
        heard += pipe.read()
    _, status = os.waitpid(child, 0)
    code = os.waitstatus_to_exitcode(status)
    if code == 0:
        return None
    assert code == -signal.SIGKILL, f"{args} failed"
    return _last_stage(heard, "learning" if args[0] == "learn" else "starting or stopping")


class Trial:
    """One simulated host, and the two states that watch it."""

    def __init__(self, folder: Path, seed: int, clock: Clock) -> None:
        self.host = Host(folder, seed)
        self.unbroken = self.host.configure("unbroken")
        self.broken = self.host.configure("broken")
        self.kills: Counter[str] = Counter()
        self.items = 0
        self._clock = clock
        self._random = random.Random(seed)
        self._stretches = 0

    def load_kernels(self) -> None:
        """In this process, from which the commands are forked."""
        config = self.host.configure("scratch")
        self._write_stretch()
        for _ in range(2):
            CliRunner().invoke(cli.spoolwatch, ["run", "--once", f"--config={config}"], catch_exceptions=False)
            self._write_stretch()

    def stretch(self, kills: int) -> None:
        goal = self.kills.total() + kills
        if self._stretches > 3:
            self._both(["learn", self._random.choice(["--spam", "--ham"]), str(self._lessons())], min(kills, 1))
        self._both(["run", "--once"], goal - self.kills.total())
        self.compare()
        self.items = self.host.written.total()
        self._write_stretch()

    def compare(self) -> None:
        expected = self._outcome(self.unbroken)
        found = self._outcome(self.broken)
        differing = [name for name in expected | found if expected.get(name) != found.get(name)]
        assert not differing, differing
        assert found["items"] == self.host.written
        assert found["alert log"] == b"".join(line for *_, line in found["alerts"])

    def alerts(self) -> list[dict[str, Any]]:
        return list(map(json.loads, self.broken.with_suffix(".alerts").read_text().splitlines()))

    def _write_stretch(self) -> None:
        host = self.host
        start = self._clock.now
        end = start + _STRETCH
        self._clock.now = end
        host.sort_mail()
        host.ordinary_span(start, end - 2 * _TROUBLE, 60)
        host.append_lines("series", ["{broken\n"], end - 2 * _TROUBLE)
        if self._stretches % 2 == 1:
            host.trouble(end - 2 * _TROUBLE, end - _TROUBLE)
        if self._stretches % 5 == 4:
            (host.folder / "mail.log").rename(host.folder / f"mail.log-{20250000 + self._stretches}")
            (host.folder / "mail.log").touch()
        self._stretches += 1

    def _lessons(self) -> Path:
        """New letters, and some that the Junk folder has already taught."""
        folder = self.host.folder / f"lessons{self._stretches}"
        folder.mkdir()
        for number in range(30):
            (folder / f"{number}.eml").write_bytes(self.host.letter(spam=number % 2 == 1))
        for path in self._random.sample(sorted(self.host.folder.glob("vmail/*/.Junk/cur/*")), 3):
            (folder / f"{path.name}.eml").write_bytes(path.read_bytes())
        return folder

    def _both(self, args: list[str], kills: int) -> None:
        started = time.monotonic()
        run_forked([*args, f"--config={self.unbroken}"])
        length = time.monotonic() - started
        broken_args = [*args, f"--config={self.broken}"]
        for _ in range(kills):
            stage = self._run_and_kill(broken_args, length, kills)
            if stage is None:
                return
            self.kills[stage] += 1
        run_forked(broken_args)

    def _run_and_kill(self, args: list[str], length: float, kills: int) -> str | None:
        """Most kills come early, so that all of them fit into work that takes `length` seconds unbroken."""
        if not self.kills:
            return run_forked(args, 0, after="creating state")
        if self._random.random() < 0.2:
            stage = self._random.choice(_BRIEF_STAGES)
            return run_forked(args, self._random.uniform(0, 0.002), after=stage)
        if kills == 1 or self._random.random() < 0.3:
            return run_forked(args, self._random.uniform(0, length))
        return run_forked(args, self._random.uniform(0, length / kills), after="scoring")

    def _outcome(self, config: Path) -> dict[str, Any]:
        """All that must be the same in both states, by a name for each part."""
        probes = ["scan", str(self.host.folder / "spool" / "ann"), f"--config={config}", "--verdicts", "--json"]
        scores = CliRunner().invoke(cli.spoolwatch, probes, catch_exceptions=False).stdout
        learned = defaultdict(dict)
        with database.open_state(load_config(config).state_dir) as state:
            state.check_integrity()
            tallies = {each["name"]: activity.tally_of(state, each["name"]) for each in SOURCES}
            tables = {table: state.execute(f"SELECT * FROM {table}").fetchall() for table in _TABLES}
            for namespace, key, value in state.execute(_LEARNED):
                learned[namespace][key] = value
        assert scores
        assert learned
        return {
            "alert log": config.with_suffix(".alerts").read_bytes(),
            "scores": scores,
            "items": {name: tally.items for name, tally in tallies.items()},
            "flagged": {name: tally.flagged for name, tally in tallies.items()},
            "rejected": {name: tally.rejected for name, tally in tallies.items()},
            **tables,
            **learned,
        }


@contextmanager
def trial_in(folder: Path, seed: int) -> Iterator[Trial]:
    clock = Clock(MONDAY)
    with ExitStack() as patches:
        patches.enter_context(clock.in_force())
        patches.enter_context(mock.patch.object(signal, "signal"))
        for owner, name, value in _SHORTENED:
            patches.enter_context(mock.patch.object(owner, name, value))
        trial = Trial(folder, seed, clock)
        trial.load_kernels()
        yield trial


def crash(folder: Path, kills: int, seed: int) -> Trial:
    """Raises `AssertionError` at the first difference."""
    with trial_in(folder, seed) as trial:
        while trial.kills.total() < kills:
            trial.stretch(min(kills - trial.kills.total(), _KILLS_PER_STRETCH))
    return trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trial = crash(Path(folder), options.kills, options.seed)
        alerts = trial.alerts()
    print(f"{trial.kills.total()} kills: {dict(trial.kills.most_common())}")
    print(f"{trial.items:,} items; {len(alerts)} alert lines: {dict(Counter(alert['kind'] for alert in alerts))}")
    print("Counts, learned state, scores, incidents and the alert log were the same after every stretch.")


if __name__ == "__main__":
    main()
