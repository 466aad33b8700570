"""Rows of the speed table in which a whole process clears a backlog into durable state, beside a peer.

A floor is a Python process that only reads and parses the same input, with the library that spoolwatch uses for it.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import log_forms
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

MESSAGES = 60_000
RECORDS = 2_000_000
RIVER_RECORDS = 200_000
KEYS = 10_000
PEOPLE = 2000
_TEACHING_FLAGS = {"spam": "-s", "ham": "-n"}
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


def _faster(work: str, items: int, ours: float, peer: str, theirs: float) -> Row:
    return Row(work, theirs / ours, "x", per_second(items / ours), f"{peer} {per_second(items / theirs)}")


def _slower(work: str, items: int, ours: float, base: str, theirs: float) -> Row:
    return _faster(work, items, ours, base, theirs)._replace(figure=ours / theirs, unit="x the time")


def _memory(work: str, usage: Usage) -> Row:
    return Row(f"Peak memory, {work}", usage.megabytes, " MB")


def _listed(paths: list[Path]) -> bytes:
    return b"\n".join(map(bytes, paths))


def bogofilter(folder: Path, flag: str, paths: list[Path]) -> Usage:
    return measured("bogofilter", "-C", "-d", folder, "-b", flag, stdin=_listed(paths), ok=(0, 1, 2))


def teach_both(service: Service, folder: Path, data: Path) -> dict[str, list[Path]]:
    """Teaches the corpus to spoolwatch and to bogofilter. Returns its files, by label."""
    taught = teach_corpus(service, data)
    for label, paths in taught.items():
        bogofilter(folder, _TEACHING_FLAGS[label], paths)
    return taught


def mail(data: Path, scale: float) -> Iterator[Row]:
    count = round(scale * MESSAGES)
    messages = distinct_mail(data)
    with scratch() as folder:
        new = make_maildir(folder / "Maildir") / "new"
        service = Service(folder, {"type": "maildir", "path": "Maildir"})
        teach_both(service, folder, data)
        service.clear_backlog(0)
        write_mail(new, messages, _WARM_UP)
        service.clear_backlog(_WARM_UP)
        paths = write_mail(new, messages, count, _WARM_UP)
        ours = service.clear_backlog(_WARM_UP + count)
        theirs = bogofilter(folder, "-T", paths)
        assert service.count("flagged") > count / 5, "a third of the corpus is spam"
        floor = measured(sys.executable, "-c", _PARSE_MAIL, stdin=_listed(paths))
    yield _faster("Mail backlog, by CPU", count, ours.cpu, "bogofilter", theirs.cpu)
    yield _faster("Mail backlog, by wall time", count, ours.wall, "bogofilter", theirs.wall)
    yield _slower("Mail backlog, against its floor", count, ours.cpu, "floor", floor.cpu)
    yield _memory("mail backlog", ours)


def learn(data: Path, scale: float) -> Iterator[Row]:
    counts = {"spam": round(scale * MESSAGES / 3), "ham": round(scale * MESSAGES * 2 / 3)}
    ours = 0.0
    theirs = 0.0
    with scratch() as folder:
        service = Service(folder, {"type": "maildir", "path": "Maildir"})
        _, first = corpus(data)[0]
        service.call("learn", "--ham", *write_mail(folder / "first" / "cur", iter([first]), 1))
        for label, count in counts.items():
            paths = write_mail(folder / label / "cur", distinct_mail(data, label), count)
            ours += service.call("learn", f"--{label}", folder / label).cpu
            theirs += bogofilter(folder, _TEACHING_FLAGS[label], paths).cpu
    yield _faster("`learn`", sum(counts.values()), ours, "bogofilter", theirs)


def record_lines(
    count: int, form: str = "jsonl", timed: bool = False, keys: int = 0, fields: int = 8, levels: int = 3
) -> Iterator[bytes]:
    """Correlated fields that move between levels, with a gross outlier in 10,000. A key reports each minute."""
    random = np.random.default_rng(0)
    centres = random.normal(50, 10, (levels, fields))
    mixing = random.normal(size=(fields, fields))
    names = [*"abcdefgh", *(f"f{field}" for field in range(8, fields))][:fields]
    if timed:
        names.append("time")
    if keys:
        names.append("host")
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
        for line in map(msgspec.json.encode, map(record, *columns)):
            if form == "csv":
                line = line.strip(b"[]").replace(b'"', b"")
            yield line + b"\n"


def _appended(path: Path, source: dict[str, str], lines: Iterator[bytes], headers: int = 0) -> Usage:
    """The usage of clearing all but the first few lines."""
    service = Service(path.parent, source | {"path": path.name})
    path.touch()
    service.clear_backlog(0)
    written = 0
    for part in (islice(lines, _WARM_UP + headers), lines):
        with path.open("ab") as file:
            for line in part:
                file.write(line)
                written += 1
        usage = service.clear_backlog(written - headers)
    return usage


def _records(
    folder: Path, count: int, form: str = "jsonl", timed: bool = False, keys: int = 0, levels: int = 3
) -> Usage:
    source = {"type": "records"}
    if keys:
        source["key"] = "host"
    lines = record_lines(_WARM_UP + count, form, timed, keys, levels=levels)
    return _appended(folder / f"records.{form}", source, lines, headers=1 if form == "csv" else 0)


def _river_seconds_per_record() -> float:
    idle = measured(sys.executable, "-c", _RIVER)
    busy = measured(sys.executable, "-c", _RIVER, stdin=b"".join(record_lines(RIVER_RECORDS)))
    return (busy.cpu - idle.cpu) / RIVER_RECORDS


def records(_data: Path, scale: float) -> Iterator[Row]:
    count = round(scale * RECORDS)
    with scratch() as folder:
        plain = _records(folder, count)
        floor = measured(sys.executable, "-c", _PARSE_RECORDS, folder / "records.jsonl")
    yield _faster("Record backlog, JSON Lines", count, plain.cpu, "River", count * _river_seconds_per_record())
    yield _slower("Record backlog, against its floor", count, plain.cpu, "floor", floor.cpu)
    for work, shape in (
        ("CSV", {"form": "csv"}),
        ("a steady timed series", {"timed": True, "levels": 1}),
        ("a timed series that leaps every 1,000", {"timed": True}),
        (f"{KEYS:,} keys", {"keys": KEYS}),
        (f"{KEYS:,} timed keys", {"timed": True, "keys": KEYS}),
    ):
        with scratch() as folder:
            usage = _records(folder, count, **shape)
        yield _slower(f"Records, {work}", count, usage.cpu, "JSON Lines", plain.cpu)
        if "keys" in shape:
            yield _memory(work, usage)


def postfix(_data: Path, scale: float) -> Iterator[Row]:
    weeks = max(1, round(2 * scale))
    lines = log_of(Site(PEOPLE, weeks).posts).splitlines(keepends=True)
    with scratch() as folder:
        log = folder / "mail.log"
        ours = _appended(log, {"type": "postfix"}, iter(lines))
        theirs = measured("pflogsumm", log)
        floor = measured(sys.executable, "-c", _SPLIT_LINES, log)
    yield _faster(f"Postfix log of {len(lines):,} bare lines", len(lines), ours.cpu, "pflogsumm", theirs.cpu)
    yield _slower("Postfix log, against its floor", len(lines), ours.cpu, "floor", floor.cpu)
    yield _memory("Postfix log", ours)


def logs(_data: Path, scale: float) -> Iterator[Row]:
    """pflogsumm reads neither Docker's nor Exim's lines, so there it is given the same traffic as Postfix logs it."""
    plain = log_forms.with_connections(log_of(Site(PEOPLE, max(1, round(2 * scale))).posts))
    for work, source_type, log, its_own in (
        ("Postfix log, with its connections", "postfix", plain, True),
        ("The same, with a content filter", "postfix", log_forms.filtered(plain), True),
        ("The same traffic in Docker's json-file", "postfix", log_forms.in_json_file(plain), False),
        ("The same traffic from Exim", "exim", log_forms.from_exim(plain), False),
    ):
        lines = log.splitlines(keepends=True)
        with scratch() as folder:
            ours = _appended(folder / "mail.log", {"type": source_type}, iter(lines))
            (folder / "plain.log").write_bytes(log if its_own else plain)
            theirs = measured("pflogsumm", folder / "plain.log")
        yield _faster(work, len(lines), ours.cpu, "pflogsumm", theirs.cpu)
