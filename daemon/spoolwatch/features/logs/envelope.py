"""The envelope of a log line: what syslog, the journal or a container engine puts in front of the program's message.

An envelope may hold another, as when Docker stamps a line that the container's syslog has stamped already. Every part
is optional, so any line matches, and each is bounded or possessive, so it takes linear time.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import msgspec

_CLOCK = r"[0-2]\d:[0-5]\d:[0-6]\d(?:[.,]\d++|)"
_STAMPS = (
    r"2[0-9][0-9][0-9]-..-..T..:..:[^ \n]{2,18}+",  # RFC 3339, loosely, since that is quicker
    rf"\d\d\d\d[-/][01]\d[-/][0-3]\d[T ]{_CLOCK}(?:[+-]\d\d:?\d\d|Z| [+-]\d\d:?\d\d| UTC|)",  # Exim, and the like
    rf"[A-Z][a-z][a-z] {{1,2}}+[0-3]?\d (?:\d{{4}} |){_CLOCK}(?: (?:19|20)\d\d(?= )|)",  # RFC 3164, perhaps with a year
    rf"\d{{4}} [A-Z][a-z][a-z] {{1,2}}+[0-3]?\d {_CLOCK}",  # year first
    r"\d{10}\.\d{6}",  # journalctl -o short-unix
)
# Before the stamp, and of no use.
_LEADS = (
    r"<\d{1,3}+>(?:1 |)",  # syslog's priority, and RFC 5424's version
    r"(?:\x1b\[[\d;]++m|)[\w.-]++ ++\|(?: ?+\x1b\[0m|) ?+",  # docker compose logs
    r"\[pod/[^ \n]++ ",  # kubectl logs --prefix
    r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) ",
    r"[\0\ufeff]++",
)
_STRUCTURED_DATA = r'(?:-|(?>\[(?>[^]"\n]++|"(?>[^"\\\n]++|\\.)*+")*+\])++)'
_RFC_5424 = rf"[^ \n]++ [^ \n]++ (?:\d++|-) [^ \n]++ {_STRUCTURED_DATA}"
_NAME = r"[0-9A-Za-z_./-]"
# Between the stamp and the message. Each ends with the program's name, but for RFC 5424's.
_HEADS = (
    rf"{_NAME}++ {_NAME}++(?=\[[0-9])",  # the usual one: a host and a tag
    r"std(?:out|err) [FP](?= )",  # Kubernetes CRI
    rf"(?:{_NAME}++ |)(?=[\w.-]++/){_NAME}{{32}}(?= |\[ )",  # a tag that forwarding has cut
    rf"{_RFC_5424}(?= )",
    rf"(?>[^ \[\n]++(?<!:) ){{0,4}}+{_NAME}++(?=\[\d|: )",  # with a facility, a level or a relay's address, or no host
    rf"\[{_NAME}++\](?= )",  # metalog
)
_PROCESS = r"\[[0-9]++\]: (?! )|(?:\[\d*+\]?+|):?+ ++\ufeff?+"

_STAMP = rf"(?:{'|'.join(_STAMPS)})"
_ENVELOPE = (
    rf"(?:(?=20..-|... .. ..:)|(?>{'|'.join(_LEADS)}){{0,3}}+)(?:(?P<stamp>{_STAMP}) ++|)"
    rf"(?:(?P<head>{'|'.join(_HEADS)})(?P<process>{_PROCESS})|)(?P<message>.*+)"
)
_ONE = re.compile(_ENVELOPE, re.ASCII)
_EACH = re.compile(_ENVELOPE + "\n", re.ASCII)
_IS_RFC_5424 = re.compile(_RFC_5424, re.ASCII).fullmatch
_IS_PRIORITY = re.compile(r"<.*>|(?:mail|local\d|daemon|user|auth|authpriv)\.[a-z]+|[A-Z]{3,7}").fullmatch
BLANKS = " \t\r\n"
_PIECE = 16_000  # bytes, whose parts stay in the processor's cache

Parts = tuple[str, str, str, str]
"""A line's stamp, head, process and message, each perhaps empty. The last three are all that follows the stamp."""


class Head(NamedTuple):
    """Who wrote a line."""

    host: str
    program: str
    pid: str
    """Only where the head has it; else it is in the line's `process`."""


class _DockerEntry(msgspec.Struct, gc=False):
    log: str
    time: str = ""


_DOCKER_DECODER = msgspec.json.Decoder(_DockerEntry)


def without_json(data: bytes) -> bytes:
    """Lines of Docker's json-file driver as `docker logs -t` gives them. Any other line stays as it is."""
    if not data.startswith(b"{") and not data.endswith(b"}\n"):
        return data
    with suppress(ValueError, RecursionError):
        entries = _DOCKER_DECODER.decode_lines(data)
        if len(entries) == data.count(b"\n"):
            return _as_lines(entries)
    return b"".join(map(_line_without_json, data.split(b"\n")[:-1]))


def _line_without_json(line: bytes) -> bytes:
    try:
        return _as_lines([_DOCKER_DECODER.decode(line)])
    except (ValueError, RecursionError):
        return line + b"\n"


def _as_lines(entries: list[_DockerEntry]) -> bytes:
    lines = [f"{entry.time} {entry.log}".strip(BLANKS).replace("\n", " ") for entry in entries]
    return "\n".join([*lines, ""]).encode()


def split_lines(data: bytes) -> Iterator[Parts]:
    """Each line ends in a newline."""
    return chain.from_iterable(map(_EACH.findall, _pieces(data)))


def _pieces(data: bytes) -> Iterator[str]:
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + _PIECE) + 1 or len(data)
        yield data[start:end].decode(errors="replace")
        start = end


def enclosed(message: str) -> Parts:
    """The parts of the envelope that a message begins with."""
    found = _ONE.match(message)
    assert found
    stamp, head, process, message = found.groups("")
    return stamp, head, process, message


def read_head(head: str) -> Head:
    if _IS_RFC_5424(head):
        host, program, pid, _ = head.split(" ", 3)
        return Head(host, program, pid)
    *words, program = head.strip("[]").split(" ")
    hosts = [word for word in words if not _IS_PRIORITY(word)]
    return Head(hosts[0] if hosts else "", program, "")
