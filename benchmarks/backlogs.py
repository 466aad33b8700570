"""Rows of the speed table in which a whole process clears a backlog into durable state, beside a peer.

A floor is a Python process that only reads and parses the same input, with the library that spoolwatch uses for it.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.harness import (
    Row,
    Service,
    Usage,
    corpus,
    distinct_mail,
    make_maildir,
    measured,
    per_second,
    scratch,
    teach_corpus,
    write_mail,
)
from benchmarks.traffic_site import Site, log_of

MESSAGES, RECORDS, RIVER_RECORDS, KEYS, PEOPLE = 60_000, 2_000_000, 200_000, 10_000, 2000
# These go first, so that nothing compiles in a timed run.
_WARM_UP = 2000
_PARSE_MAIL = """
import contextlib, sys, fast_mail_parser
for path in sys.stdin.read().splitlines():
    with open(path, "rb", buffering=0) as file, contextlib.suppress(fast_mail_parser.ParseError):
        mail = fast_mail_parser.parse_email(file.read(), mode="lazy")
        mail.text_plain, mail.text_html
"""
_PARSE_RECORDS = """
import collections, sys, msgspec
record = msgspec.defstruct("Record", [(name, float) for name in "abcdefgh"], gc=False)
collections.deque(map(msgspec.json.Decoder(record).decode, open(sys.argv[1], "rb")), maxlen=0)
"""
_SPLIT_LINES = "import collections, sys; collections.deque(map(bytes.split, open(sys.argv[1], 'rb')), maxlen=0)"
_RIVER = """
import json, sys
from river import anomaly, preprocessing
model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
for line in sys.stdin:
    model.score_one(record := json.loads(line))
    model.learn_one(record)
"""


def _rate(items: int, seconds: float, who: str = "") -> str:
    return f"{who} {per_second(items / seconds)}".strip()


def _faster(work: str, items: int, ours: float, peer: str, theirs: float, must: float | None, aim: float | None) -> Row:
    return Row(work, _rate(items, ours), _rate(items, theirs, peer), theirs / ours, must, aim)


def _slower(work: str, items: int, ours: float, base: str, theirs: float, *targets: float) -> Row:
    must, aim = targets or (None, None)
    return Row(work, _rate(items, ours), _rate(items, theirs, base), ours / theirs, must, aim, "x the time", True)


def _memory(work: str, usage: Usage) -> Row:
    return Row(f"Peak memory, {work}", "", "", usage.megabytes, 400, 250, " MB", True)


def _listed(paths: list[Path]) -> bytes:
    return b"\n".join(map(bytes, paths))


def bogofilter(folder: Path, flag: str, paths: list[Path]) -> Usage:
    return measured("bogofilter", "-C", "-d", folder, "-b", flag, stdin=_listed(paths), ok=(0, 1, 2))


def mail(data: Path, scale: float) -> Iterator[Row]:
    with scratch() as folder:
        new, count, messages = make_maildir(folder / "Maildir") / "new", round(scale * MESSAGES), distinct_mail(data)
        service = Service(folder, {"type": "maildir", "path": "Maildir"})
        for label, paths in teach_corpus(service, data).items():
            bogofilter(folder, "-s" if label == "spam" else "-n", paths)
        service.clear_backlog(0)
        write_mail(new, messages, _WARM_UP)
        service.clear_backlog(_WARM_UP)
        paths = write_mail(new, messages, count, _WARM_UP)
        ours, theirs = service.clear_backlog(_WARM_UP + count), bogofilter(folder, "-T", paths)
        assert service.count("flagged") > count / 5, "a third of the corpus is spam"
        floor = measured(sys.executable, "-c", _PARSE_MAIL, stdin=_listed(paths))
    yield _faster("Mail backlog, by CPU", count, ours.cpu, "bogofilter", theirs.cpu, 2, None)
    yield _faster("Mail backlog, by wall time", count, ours.wall, "bogofilter", theirs.wall, None, 4)
    yield _slower("Mail backlog, against its floor", count, ours.cpu, "floor", floor.cpu)
    yield _memory("mail backlog", ours)


def learn(data: Path, scale: float) -> Iterator[Row]:
    with scratch() as folder:
        service = Service(folder, {"type": "maildir", "path": "Maildir"})
        service.call("learn", "--ham", *write_mail(folder / "first" / "cur", iter([corpus(data)[0][1]]), 1))
        ours = theirs = items = 0
        for label, flag, share in ("spam", "-s", 1 / 3), ("ham", "-n", 2 / 3):
            paths = write_mail(folder / label / "cur", distinct_mail(data, label), round(scale * share * MESSAGES))
            ours += service.call("learn", f"--{label}", folder / label).cpu
            theirs, items = theirs + bogofilter(folder, flag, paths).cpu, items + len(paths)
    yield _faster("`learn`", items, ours, "bogofilter", theirs, 1, 2)


def record_lines(
    count: int, form: str = "jsonl", timed: bool = False, keys: int = 0, fields: int = 8, levels: int = 3
) -> Iterator[bytes]:
    """Correlated fields that move between levels, with a gross outlier in 10,000. A key reports each minute."""
    random, encode = np.random.default_rng(0), msgspec.json.Encoder().encode
    centres, mixing = random.normal(50, 10, (levels, fields)), random.normal(size=(fields, fields))
    numeric = [*"abcdefgh", *(f"f{field}" for field in range(8, fields))][:fields]
    names = numeric + ["time"] * timed + ["host"] * bool(keys)
    record = msgspec.defstruct("Record", names, array_like=form == "csv")
    if form == "csv":
        yield ",".join(names).encode() + b"\n"
    for start in range(0, count, 1000):
        rows = np.arange(start, min(count, start + 1000))
        values = centres[random.integers(levels)] + random.normal(size=(len(rows), fields)) @ mixing
        values[random.random(len(rows)) < 1e-4, random.integers(fields)] += 500
        columns = values.round(3).T.tolist()
        if timed:
            times = np.datetime64("2020-01-01T00:00:00") + 60 * rows // max(keys, 1)
            columns.append(np.datetime_as_string(times, timezone="UTC").tolist())
        if keys:
            columns.append([f"web{key}" for key in (rows * 7919 % keys).tolist()])
        for line in map(encode, map(record, *columns)):
            yield (line[1:-1].replace(b'"', b"") if form == "csv" else line) + b"\n"


def _appended(path: Path, source: dict[str, str], lines: Iterator[bytes], headers: int = 0) -> Usage:
    """The usage of clearing all but the first few lines."""
    service, items = Service(path.parent, source | {"path": path.name}), -headers
    path.touch()
    service.clear_backlog(0)
    for part in (islice(lines, _WARM_UP + headers), lines):
        with path.open("ab") as file:
            items += sum(bool(file.write(line)) for line in part)
        usage = service.clear_backlog(items)
    return usage


def _records(
    folder: Path, count: int, form: str = "jsonl", timed: bool = False, keys: int = 0, levels: int = 3
) -> Usage:
    source = {"type": "records"} | ({"key": "host"} if keys else {})
    return _appended(
        folder / f"records.{form}",
        source,
        record_lines(_WARM_UP + count, form, timed, keys, levels=levels),
        form == "csv",
    )


def records(_data: Path, scale: float) -> Iterator[Row]:
    count = round(scale * RECORDS)
    with scratch() as folder:
        plain = _records(folder, count)
        floor = measured(sys.executable, "-c", _PARSE_RECORDS, folder / "records.jsonl")
    idle, busy = (measured(sys.executable, "-c", _RIVER, stdin=b"".join(record_lines(n))) for n in (0, RIVER_RECORDS))
    river = (busy.cpu - idle.cpu) * count / RIVER_RECORDS
    yield _faster("Record backlog, JSON Lines", count, plain.cpu, "River", river, 10, 20)
    yield _slower("Record backlog, against its floor", count, plain.cpu, "floor", floor.cpu)
    for work, shape, items in (
        ("CSV", {"form": "csv"}, count),
        ("a steady timed series", {"timed": True, "levels": 1}, count),
        ("a timed series that leaps every 1,000", {"timed": True}, count),
        (f"{KEYS:,} keys", {"keys": KEYS}, count),
        (f"{KEYS:,} timed keys", {"timed": True, "keys": KEYS}, count // 8),  # they do not fit in memory, so it is slow
    ):
        with scratch() as folder:
            usage = _records(folder, items, **shape)
        yield _slower(f"Records, {work}", items, usage.cpu, "JSON Lines", plain.cpu * items / count, 3, 1.5)
        if "keys" in shape:
            yield _memory(work, usage)


def postfix(_data: Path, scale: float) -> Iterator[Row]:
    lines = log_of(Site(PEOPLE, max(1, round(2 * scale))).posts).splitlines(keepends=True)
    with scratch() as folder:
        ours = _appended(log := folder / "mail.log", {"type": "postfix"}, iter(lines))
        theirs, floor = measured("pflogsumm", log), measured(sys.executable, "-c", _SPLIT_LINES, log)
    yield _faster(f"Postfix log of {len(lines):,} lines", len(lines), ours.cpu, "pflogsumm", theirs.cpu, 2, 5)
    yield _slower("Postfix log, against its floor", len(lines), ours.cpu, "floor", floor.cpu)
    yield _memory("Postfix log", ours)
