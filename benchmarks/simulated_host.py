"""A host with a source of every type, which fills them for any span of time, and a clock that can be set."""

import json
import os
import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from unittest import mock

from benchmarks.traffic_site import DOMAIN, MONDAY, Post
from spoolwatch.pipeline.step import Pipeline

SOURCES = [
    {"name": "maildir", "type": "maildir", "path": "vmail"},
    {"name": "mbox", "type": "mbox", "path": "spool"},
    {"name": "series", "type": "records", "path": "series.jsonl", "key": "host"},
    {"name": "rows", "type": "records", "path": "rows.csv", "key": "shop"},
    {"name": "log", "type": "postfix", "path": "mail.log"},
]
USERS = ("ann", "bob", "eve")
_LETTERS = random.Random(0)
_COMMON, _HAM, _SPAM = (["".join(_LETTERS.choices("abcdefghiklmnoprstuvw", k=6)) for _ in range(500)] for _ in range(3))


class Clock:
    """Stands still until it is set."""

    def __init__(self, now: float) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with (
            mock.patch.multiple(time, time=self, time_ns=lambda: int(self() * 1e9)),
            mock.patch.dict(Pipeline.__init__.__kwdefaults__, clock=self),
        ):
            yield


class Host:
    """Files are dated as the simulated clock would date them, which must be behind the real one."""

    def __init__(self, folder: Path, seed: int = 0) -> None:
        self.folder, self.random = folder, random.Random(seed)
        self.written: Counter[str] = Counter()
        """Items by source."""
        self._serials = count(1)
        for user in USERS:
            for part in ("tmp", "new", "cur", ".Junk/tmp", ".Junk/new", ".Junk/cur"):
                (folder / "vmail" / user / part).mkdir(parents=True)
        (folder / "spool").mkdir()

    def configure(self, name: str = "config", **settings: object) -> Path:
        """Each name has its own state and alert log."""
        path = self.folder / f"{name}.yaml"
        own = {"state_dir": f"{name}.state", "alert_log": f"{name}.alerts", "sources": SOURCES}
        path.write_text(json.dumps(own | settings))
        return path

    def moments(self, start: float, end: float, many: int) -> list[float]:
        return sorted(round(self.random.uniform(start, end), 3) for _ in range(many))

    def letter(self, spam: bool) -> bytes:
        words = self.random.choices(_COMMON, k=40) + self.random.choices(_SPAM if spam else _HAM, k=20)
        self.random.shuffle(words)
        return (
            f"From: u{self.random.randrange(50)}@far.test\nTo: us{DOMAIN}\n"
            f"Message-ID: <{next(self._serials)}@far.test>\nSubject: {' '.join(words[:3])}\n\n{' '.join(words[3:])}\n"
        ).encode()

    def deliver(self, times: Iterable[float], spam_share: float = 0.2) -> None:
        for moment in times:
            spam = self.random.random() < spam_share
            name = f"{moment:.0f}.{next(self._serials)}.{'spam' if spam else 'ham'}"
            self._append(f"vmail/{self.random.choice(USERS)}/new/{name}", self.letter(spam), moment)
            self.written["maildir"] += 1

    def sort_mail(self) -> None:
        """Users read their ham, and put their spam in Junk."""
        for path in sorted(self.folder.glob("vmail/*/new/*")):
            path.rename(path.parents[1] / (".Junk/cur" if path.suffix == ".spam" else "cur") / f"{path.name}:2,S")

    def append_to_mboxes(self, times: Iterable[float], spam_share: float = 0.2) -> None:
        for moment in times:
            envelope = f"From u@far.test {time.ctime(moment)}\n".encode()
            letter = self.letter(self.random.random() < spam_share)
            self._append(f"spool/{self.random.choice(USERS)}", envelope + letter + b"\n", moment)
            self.written["mbox"] += 1

    def record_series(self, times: list[float], keys: range = range(3), shift: float = 0) -> None:
        gauss, choice = self.random.gauss, self.random.choice
        lines = [
            f'{{"time": {moment}, "host": "h{choice(keys)}", "latency": {gauss(100 + shift, 5):.1f}, '
            f'"load": {gauss(2, 0.2):.2f}}}\n'
            for moment in times
        ]
        self.append_lines("series", lines, times[-1])

    def record_rows(self, moment: float, many: int, keys: range = range(3), shift: float = 0) -> None:
        if not (self.folder / "rows.csv").exists():
            self._append("rows.csv", b"shop,price,weight,payment,label\n", moment)
        gauss, choice = self.random.gauss, self.random.choice
        lines = [
            f"s{choice(keys)},{gauss(40 + shift, 4):.2f},{gauss(9, 1):.2f},{choice(('card', 'cash'))},{choice('ab')}\n"
            for _ in range(many)
        ]
        self.append_lines("rows", lines, moment)

    def log(self, times: list[float], keys: range = range(20), stolen: bool = False) -> None:
        """A message at each time, from a login to one of its few contacts or, if stolen, to a stranger."""
        lines = []
        for moment in times:
            login, serial = self.random.choice(keys), next(self._serials)
            to = f"user{self.random.choice(keys)}{DOMAIN}" if serial % 2 else f"friend{login}.{serial % 7}@far.test"
            post = Post(moment - MONDAY, f"user{login}{DOMAIN}", [f"stranger{serial}@far.test" if stolen else to])
            stamp = datetime.fromtimestamp(moment, UTC).isoformat("T", "microseconds")
            lines += (f"{stamp} mx {text}\n" for _, text in post.lines(f"{0xA0000000 + serial:X}", DOMAIN))
        self.append_lines("log", lines, times[-1])

    def ordinary_span(self, start: float, end: float, many: int) -> None:
        """`many` messages of each kind, and ten times as many records."""
        self.deliver(self.moments(start, end, many))
        self.append_to_mboxes(self.moments(start, end, many))
        self.record_series(self.moments(start, end, 10 * many))
        self.record_rows(end, 10 * many)
        self.log(self.moments(start, end, many))

    def trouble(self, start: float, end: float) -> None:
        """Something to alert on in every source."""
        self.deliver(self.moments(start, end, 40), spam_share=1)
        self.append_to_mboxes(self.moments(start, end, 40), spam_share=1)
        self.record_series(self.moments(start, end, 4), shift=self.random.uniform(500, 5000))
        self.record_rows(end, 4, shift=self.random.uniform(500, 5000))
        victim = self.random.randrange(20)
        self.log(self.moments(start, end, 150), range(victim, victim + 1), stolen=True)

    def append_lines(self, source: str, lines: list[str], moment: float) -> None:
        path = next(each["path"] for each in SOURCES if each["name"] == source)
        self._append(path, "".join(lines).encode(), moment)
        self.written[source] += len(lines)

    def _append(self, name: str, data: bytes, moment: float) -> None:
        with (self.folder / name).open("ab", buffering=0) as file:
            file.write(data)
            os.utime(file.fileno(), (moment, moment))
