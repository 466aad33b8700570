"""Gives `scan` an item at or past each limit, then an ordinary one, under a cap on memory and CPU time.

python -m benchmarks.limits
"""

import base64
import gzip
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import zstandard

from benchmarks.harness import COMMAND

MOST_MEMORY = 1 << 30
MOST_SECONDS = 60
MB = 1_000_000
_HEADER = b"From: a@example.org\nSubject: limits\n"
_LATIN_HTML = b"Content-Type: text/html; charset=windows-1252\n\n"
_BASE64 = b"Content-Transfer-Encoding: base64\n\n"
_LOG_LINE = (
    b"2026-01-01T12:00:00+00:00 mx postfix/local[3]: 4A5B6C7D: to=<b@example.org>, relay=local, status=sent (ok)\n"
)
_ORDINARY = {"maildir": _HEADER + b"\nhello\n", "records": b'{"time": 1, "x": 1}\n', "postfix": _LOG_LINE}


class Case(NamedTuple):
    """One item, and how it should end."""

    type: str
    content: Callable[[], bytes]
    refusal: str = ""
    """What the reason must say; empty where the item is to be scored."""
    settings: tuple[str, ...] = ()


class Cost(NamedTuple):
    """CPU time and peak memory."""

    seconds: float
    megabytes: float


def _multipart(parts: list[bytes], boundary: bytes = b"b") -> bytes:
    body = b"".join(b"--%b\n%b\n" % (boundary, part) for part in parts)
    return b"Content-Type: multipart/mixed; boundary=%b\n\n%b--%b--\n" % (boundary, body, boundary)


def _with_attachment(size: int) -> bytes:
    encoded = base64.encodebytes(random.Random(0).randbytes(size * 57 // 77))
    return _HEADER + _multipart(
        [b"\nsee this", b"Content-Type: image/png\nContent-Transfer-Encoding: base64\n\n" + encoded]
    )


def _enclosing(message: bytes) -> bytes:
    return _HEADER + b"Content-Type: message/rfc822\n" + _BASE64 + base64.encodebytes(message)


def _nested(depth: int) -> bytes:
    return _HEADER + b"".join(b"Content-Type: multipart/mixed; boundary=%dx\n\n--%dx\n" % (n, n) for n in range(depth))


def _records(field: str, many: int) -> bytes:
    return b"".join(
        b'{"time": 1, "%b": "v%d", "x": %d}\n' % (field.encode(), number, number % 7) for number in range(many)
    )


def _wide(fields: int) -> bytes:
    return json.dumps({"time": 1, "x": 1} | {f"f{number}": number for number in range(fields - 2)}).encode() + b"\n"


CASES = {
    "a 50 MB message": Case("maildir", lambda: _with_attachment(50 * MB)),
    "99 MB of text": Case("maildir", lambda: _HEADER + b"\n" + (b"word " * 19 + b"ends\n") * 990_000),
    "99 MB of empty lines": Case("maildir", lambda: _HEADER + b"\r\n" * (99 * MB // 2) + b"x"),
    "50 MB of header": Case("maildir", lambda: _HEADER + b"To: a@b,c\n" * (5 * MB)),
    "50 MB of nested HTML": Case("maildir", lambda: _HEADER + b"Content-Type: text/html\n\n" + b"<div>" * (10 * MB)),
    "99 MB of 8-bit HTML": Case("maildir", lambda: _HEADER + _LATIN_HTML + b"\x80" * (99 * MB)),
    "99 MB of entities": Case("maildir", lambda: _HEADER + _LATIN_HTML + b"&lt;" * (99 * MB // 4)),
    "99 MB of quoted From": Case("maildir", lambda: _HEADER + b"\nab\n>From a" * (9 * MB)),
    "99 MB of dashed lines": Case("maildir", lambda: _HEADER + _multipart([b"\n--a" * (99 * MB // 4)])),
    "99 MB of one field": Case("maildir", lambda: _HEADER + b"Content-Type: text/plain" + b";charset=a" * 9_900_000),
    "99 MB of broken base64": Case("maildir", lambda: _HEADER + _BASE64 + b"/+*/\n" * (99 * MB // 5)),
    "70 MB of encoded words": Case("maildir", lambda: _enclosing(b"Subject:" + b" =?a?=b" * (10 * MB))),
    "MIME 9,000 deep": Case("maildir", lambda: _nested(9000)),
    "a 101 MB message": Case("maildir", lambda: _with_attachment(101 * MB), "limit of 100 MB"),
    "10 GB in gzip": Case("maildir", lambda: gzip.compress(_HEADER + bytes(10 * MB)) * 1000, "limit of 100 MB"),
    "10 GB in zstd": Case("maildir", lambda: zstandard.compress(_HEADER + bytes(10 * MB)) * 1000, "limit of 100 MB"),
    "MIME 100,000 deep": Case("maildir", lambda: _nested(100_000), "over 10,000 MIME parts"),
    "a million MIME parts": Case(
        "maildir", lambda: _HEADER + _multipart([b"Content-Type: text/plain\n\nx"] * MB), "over 10,000 MIME parts"
    ),
    "a 200 MB record": Case("records", lambda: b"x" * (200 * MB) + b"\n", "limit of 1 MiB"),
    "a 200 MB log line": Case("postfix", lambda: _LOG_LINE[:-1] + b"x" * (200 * MB) + b"\n", "1 rejected"),
    "4,096 fields": Case("records", lambda: _wide(4096) * 100),
    "50,000 fields": Case("records", lambda: _wide(50_000), "limit of 4,096 fields"),
    "JSON 100,000 deep": Case("records", lambda: b'{"a":' * 100_000 + b"1" + b"}" * 100_000 + b"\n", "deep"),
    "a number of 1e300": Case("records", lambda: b'{"time": 1, "x": 1e300}\n', "at most 1e+100"),
    "a 900 kB category": Case("records", lambda: b'{"time": 1, "kind": "%b"}\n' % (b"x" * 900_000)),
    "200,000 categories": Case("records", lambda: _records("kind", 200_000)),
    "200,000 labels": Case("records", lambda: _records("label", 200_000)),
    "300 keys of 1,000 fields": Case(
        "records",
        lambda: _wide(1000) + b"".join(b'{"time": 1, "host": %d}\n' % key for key in range(300)),
        settings=("--set=key=host",),
    ),
    "200,000 keys": Case("records", lambda: _records("host", 200_000), settings=("--set=key=host",)),
}


def _scan(arguments: list[str], caps: list[str]) -> tuple[bytes, Cost]:
    command = [*caps, *COMMAND, "scan", *arguments]
    with tempfile.TemporaryFile() as printed:
        with subprocess.Popen(command, stdout=printed, stderr=subprocess.DEVNULL) as scan:
            _, status, usage = os.wait4(scan.pid, 0)
        # Only the end: a child starts with the peak memory of this process as its own.
        printed.seek(max(printed.tell() - 4 * MB, 0))
        output = printed.read()
    assert status == 0, f"{command} ended with {os.waitstatus_to_exitcode(status)}"
    return output, Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)


def _write(folder: Path, case: Case) -> None:
    ordinary = _ORDINARY[case.type]
    if case.type == "maildir":
        (folder / "1.eml").write_bytes(case.content())
        (folder / "2.eml").write_bytes(ordinary)
    else:
        (folder / "input").write_bytes(ordinary + case.content() + ordinary)


def attempt(folder: Path, case: Case) -> Cost:
    """Raises `AssertionError` unless the item meets the end that it should, and the next is scored."""
    # In a process of its own, or its memory would count as the command's.
    writer = os.fork()
    if writer == 0:
        _write(folder, case)
        os._exit(0)
    os.waitpid(writer, 0)
    arguments = [str(folder), f"--type={case.type}", *case.settings]
    caps = ["prlimit", f"--data={MOST_MEMORY}", f"--cpu={MOST_SECONDS}"]
    if case.type == "postfix":
        output, cost = _scan(arguments, caps)
        assert f"3 items, 0 flagged, {case.refusal}".encode() in output, output
        return cost
    output, cost = _scan([*arguments, "--verdicts", "--json"], caps)
    tried, following = map(json.loads, output.rsplit(b"\n", 3)[-3:-1])
    if case.refusal:
        assert case.refusal in tried["rejected"], tried
    else:
        assert tried["anomaly_score"] is not None, tried
    assert following["anomaly_score"] is not None, following
    return cost


def compile_kernels() -> None:
    """Outside the caps."""
    html = _HEADER + b"Content-Type: text/html\n\n<p>"
    for kind, content in (*_ORDINARY.items(), ("maildir", html), ("records", _records("label", 9))):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "1.eml").write_bytes(content)
            _scan([folder, f"--type={kind}"], [])


def main() -> None:
    compile_kernels()
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            cost = attempt(Path(folder), case)
        end = "refused" if case.refusal else "scored"
        print(f"{name:26}{end:9}{cost.seconds:5.1f} CPU s{cost.megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
