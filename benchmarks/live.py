"""Rows of the speed table about the running service: delivery to alert line, idle cost, and the first start.

Spam folds into one incident until a day passes without any, so each timed spam is dated two days after the last and
opens an incident of its own. The floor is a process that waits for a file event and makes one synced SQLite commit.
"""

import os
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Service, cpu_so_far, make_maildir, megabytes, printed, scratch, teach_corpus

PER_SECOND, SECONDS, SPAM_EVERY, IDLE_SECONDS = 200, 30, 13, 20
_MOVED_AFTER = 10
_PROBE = re.compile(rb"probe\d+\.mx")
_FLOOR = """
import ctypes, os, re, sqlite3, sys
libc, database = ctypes.CDLL(None), sqlite3.connect(sys.argv[2] + ".db")
database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE seen (events)")
libc.inotify_add_watch(watcher := libc.inotify_init(), os.fsencode(sys.argv[1]), 0x100)
with open(sys.argv[2], "ab", buffering=0) as log:
    print(flush=True)
    while events := os.read(watcher, 1 << 16):
        with database:
            database.execute("INSERT INTO seen VALUES (?)", (events,))
        for name in re.findall(rb"probe[0-9]+[.]mx", events):
            log.write(name + b"\\n")
"""
_ALL_TYPES = (
    {"type": "maildir", "path": "Maildir"},
    {"type": "mbox", "path": "mbox"},
    {"type": "postfix", "path": "mail.log"},
    {"type": "records", "path": "records.jsonl"},
)


def _deliver(maildir: Path, ham: Iterator[bytes], spam: Iterator[bytes], count: int) -> dict[bytes, float]:
    """As Postfix does, while a client moves mail to cur/ and some on to Trash. Returns when each spam came."""
    sent, unread, started = {}, deque(), time.perf_counter()
    for number in range(count):
        probe = number % SPAM_EVERY == 0
        name = f"{'probe' if probe else 'ham'}{number}.mx"
        (draft := maildir / "tmp" / name).write_bytes(
            b"Received: by mx id %d\n" % number + next(spam if probe else ham)
        )
        if probe:
            os.utime(draft, (dated := time.time() - 2 * 86400 * (1 + (count - number) / SPAM_EVERY), dated))
        time.sleep(max(0.0, started + number / PER_SECOND - time.perf_counter()))
        if probe:
            sent[name.encode()] = time.perf_counter()
        else:
            unread.append(name)
        os.link(draft, maildir / "new" / name)
        draft.unlink()
        if len(unread) > _MOVED_AFTER:
            folder = maildir / (".Trash" if number % 5 == 0 else "") / "cur"
            (maildir / "new" / (moved := unread.popleft())).rename(folder / f"{moved}:2,S")
    return sent


def _delays(maildir: Path, log: Path, mail: dict[str, list[bytes]], scale: float) -> np.ndarray:
    """In milliseconds. A spam whose line never comes counts as infinitely late."""
    seen: dict[bytes, float] = {}

    def listen() -> None:
        for line in tail.stdout:
            for name in _PROBE.findall(line):
                seen.setdefault(name, time.perf_counter())

    with subprocess.Popen(["tail", "-f", log], stdout=subprocess.PIPE) as tail:
        (listener := threading.Thread(target=listen)).start()
        try:
            sent = _deliver(maildir, cycle(mail["ham"]), cycle(mail["spam"]), round(scale * PER_SECOND * SECONDS))
            time.sleep(1)
        finally:
            tail.terminate()
            listener.join()
    return np.array([1e3 * (seen.get(name, np.inf) - moment) for name, moment in sent.items()])


def _empty_sources(folder: Path) -> Path:
    make_maildir(folder / "Maildir" / ".Trash")
    for source in _ALL_TYPES[1:]:
        (folder / source["path"]).touch()
    return make_maildir(folder / "Maildir")


def latency(data: Path, scale: float) -> Iterator[Row]:
    with scratch() as folder, scratch() as bare:
        maildir, service, mail = _empty_sources(folder), Service(folder, *_ALL_TYPES), {}
        for label, paths in teach_corpus(service, data).items():
            verdicts = zip(paths[::8], printed("explain", "--config", service.config, *paths[::8]), strict=True)
            sure = (path for path, verdict in verdicts if verdict["spam_score"] * (1 if label == "spam" else -1) > 2)
            mail[label] = [path.read_bytes() for path in sure]
        os.sync()
        with service.running() as pid:
            ours = _delays(maildir, service.alert_log, mail, scale)
            time.sleep(3)
            rested = cpu_so_far(pid)
            time.sleep(IDLE_SECONDS)
            idle = (cpu_so_far(pid) - rested) / IDLE_SECONDS
        maildir = _empty_sources(bare)
        command = [sys.executable, "-c", _FLOOR, maildir / "new", bare / "log"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                floor = _delays(maildir, bare / "log", mail, scale)
            finally:
                process.terminate()
    for name, share, targets in ("median", 0.5, (None, None)), ("p99", 0.99, (10, 3)):
        late, least = (np.quantile(each, share, method="inverted_cdf") for each in (ours, floor))
        cells = f"Delivery to alert line, {name} of {len(ours)}", f"{late:.1f} ms", f"floor {least:.1f} ms"
        yield Row(*cells, late / least, *targets, "x the time", True)
    yield Row("Idle, with a source of each type", "", "", 100 * idle, 1, None, "% of a core", True)


def start(_data: Path, _scale: float) -> Iterator[Row]:
    with scratch() as folder:
        _empty_sources(folder)
        service = Service(folder, *_ALL_TYPES)
        for work in ("First start after installation", "Later starts"):
            started = time.perf_counter()
            with service.running(NUMBA_CACHE_DIR=str(folder / "kernels")) as pid:
                ready = folder.joinpath("service.log").stat().st_mtime - time.time() + time.perf_counter() - started
                peak = megabytes(pid)
            yield Row(f"{work}, with a source of each type", f"ready in {ready:.1f} s", "", peak, 400, 250, " MB", True)
