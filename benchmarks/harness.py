"""What the benchmarks share: running and measuring whole processes, a configured site, and the mail corpus."""

import functools
import itertools
import json
import os
import select
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = [sys.executable, "-m", "spoolwatch"]
# An installed program has its bytecode cached.
ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}


class Usage(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


class Row(NamedTuple):
    """A line of the speed table. `figure` is held to `must` and `aim`."""

    work: str
    ours: str
    peer: str
    figure: float
    must: float | None
    aim: float | None
    unit: str = "x"
    lower_is_better: bool = False

    def __str__(self) -> str:
        cells = self.work, self.ours, self.peer, self._shown(self.figure), *map(self._held, (self.must, self.aim))
        return f"| {' | '.join(cells)} |"

    def _shown(self, value: float) -> str:
        return f"{value:.3g}{self.unit}" if value < 999 else f"{value:,.0f}{self.unit}"

    def _held(self, target: float | None) -> str:
        if target is None:
            return ""
        met = self.figure <= target if self.lower_is_better else self.figure >= target
        return f"{self._shown(target)}: {'met' if met else '**missed**'}"


def per_second(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}/s"


def megabytes(pid: int, field: str = "VmHWM") -> float:
    """The peak of a running process. That of `rusage` would include the memory of whoever started it."""
    with suppress(IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024
    return 0.0


def cpu_so_far(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def measured(*command: object, stdin: bytes = b"", ok: tuple[int, ...] = (0,), **environment: str) -> Usage:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.write(stdin)
        given.seek(0)
        started, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=given,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=ENVIRONMENT | environment,
        )
        with open(os.pidfd_open(process.pid)) as ended:
            while not select.select([ended], [], [], 0.02)[0]:
                peak = max(peak, megabytes(process.pid))
        wall, (_, status, usage) = time.perf_counter() - started, os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        assert process.returncode in ok, errors.read().decode()[-2000:]
    return Usage(usage.ru_utime + usage.ru_stime, wall, peak)


def printed(*args: object, **environment: str) -> list[dict[str, Any]]:
    """What a spoolwatch command prints with `--json`."""
    command = [*COMMAND, *map(str, args), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=ENVIRONMENT | environment)
    return list(map(json.loads, done.stdout.splitlines()))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


class Service:
    """Default settings and durable state in a folder. Each source is named after its type."""

    def __init__(self, folder: Path, *sources: dict[str, str]) -> None:
        self.config, self.alert_log = folder / "config.yaml", folder / "alerts.jsonl"
        named = [{"name": source["type"]} | source for source in sources]
        self.config.write_text(json.dumps({"state_dir": "state", "alert_log": "alerts.jsonl", "sources": named}))

    def call(self, *args: object, **environment: str) -> Usage:
        return measured(*COMMAND, *args, "--config", self.config, **environment)

    def count(self, what: str = "items") -> int:
        return sum(source[what] for source in printed("status", "--config", self.config)[0]["sources"].values())

    def clear_backlog(self, items: int) -> Usage:
        """`items` is how many it must have counted by then."""
        usage = self.call("run", "--once")
        assert (self.count(), self.count("rejected")) == (items, 0), (self.count(), self.count("rejected"), items)
        return usage

    @contextmanager
    def running(self, items: int = 0, **environment: str) -> Iterator[int]:
        """Gives the process id, once the service is ready and has counted that many."""
        with (log := self.config.with_name("service.log")).open("a") as file:
            command = [*COMMAND, "run", "--config", self.config]
            process = subprocess.Popen(command, stdout=file, stderr=file, env=ENVIRONMENT | environment)
        try:
            while not printed("status", "--config", self.config)[0]["running"] or self.count() < items:
                assert process.poll() is None, log.read_text()
                time.sleep(1)
            yield process.pid
        finally:
            process.terminate()
            process.wait()


def make_maildir(path: Path) -> Path:
    for part in ("tmp", "new", "cur"):
        (path / part).mkdir(parents=True)
    return path


@functools.cache
def corpus(data: Path) -> list[tuple[str, bytes]]:
    """The labels and messages of the SpamAssassin corpus, in order of delivery."""
    with tarfile.open(data / "mail" / "spamassassin.tar.xz") as archive:
        files = {os.path.normpath(each.name): archive.extractfile(each).read() for each in archive if each.isfile()}
    mail = [
        (label, files[os.path.normpath(name)]) for label, name in map(str.split, files["index"].decode().splitlines())
    ]
    return [(label, raw.partition(b"\n")[2] if raw.startswith(b"From ") else raw) for label, raw in mail]


def distinct_mail(data: Path, label: str | None = None) -> Iterator[bytes]:
    """The corpus, or one class of it, round and round, each message made unlike all others."""
    chosen = itertools.cycle(raw for its_label, raw in corpus(data) if label in (None, its_label))
    return (b"Received: by mx id %d\n%s\n%d\n" % (number, raw, number) for number, raw in enumerate(chosen))


def write_mail(folder: Path, mail: Iterator[bytes], count: int, first: int = 0) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{1767225600 + number}.M{number}.mx" for number in range(first, first + count)]
    for path in paths:
        path.write_bytes(next(mail))
    return paths


def teach_corpus(service: Service, data: Path) -> dict[str, list[Path]]:
    """Returns the files that were taught, by label."""
    taught = {}
    for label in ("spam", "ham"):
        mail = [raw for its_label, raw in corpus(data) if its_label == label]
        taught[label] = write_mail(folder := service.config.with_name(label) / "cur", iter(mail), len(mail))
        service.call("learn", f"--{label}", folder)
    return taught
