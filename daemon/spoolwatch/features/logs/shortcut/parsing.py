"""Takes a chunk's lines apart by their plain forms, and gives their fields by the column."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from spoolwatch.features.logs.dialect import Writer, is_logged_by
from spoolwatch.features.logs.envelope import split_lines
from spoolwatch.features.logs.join.messages import Route
from spoolwatch.features.logs.shortcut import lives as kernels
from spoolwatch.features.logs.shortcut.lives import FIELDS, MESSAGE, OTHER, ROUTINE, TEXT, Form, Life, Line, Rule
from spoolwatch.features.logs.shortcut.patterns import compiled
from spoolwatch.features.logs.shortcut.plain import NOTHING_PLAIN, PLAIN_FORMS
from spoolwatch.features.logs.stamps import seconds_in
from spoolwatch.features.logs.writers import Writers
from spoolwatch.kernels.records import Floats, Ints, Longs

_MOST_FORMS = 4096
_are_plain = re.compile(r"\d\d(?:[.,]\d{1,9}|)|", re.ASCII).fullmatch


class _Envelope(NamedTuple):
    writer: Writer | None = None
    form: tuple[int, tuple[int, int], tuple[int, int]] = (0, (0, 0), (0, 0))
    """The fields of a `Form`."""


class Distinct(NamedTuple):
    """Some values, numbered in the order in which they first come."""

    numbers: Longs
    firsts: Longs
    """Where each first comes."""


def distinct(hashes: Longs) -> Distinct:
    numbers = np.empty_like(hashes)
    firsts = np.empty_like(hashes)
    count = kernels.number_hashes(hashes, np.zeros(2 << len(hashes).bit_length(), np.int32), numbers, firsts)
    return Distinct(numbers, firsts[:count])


def objects(values: Collection[Any]) -> Any:
    return np.fromiter(values, object, len(values))


class Parser:
    """One dialect's plain forms. The writer of each form of envelope is found as any line's is."""

    def __init__(self, dialect: str, writers: Writers) -> None:
        self._dialect = dialect
        self._writers = writers
        self._known: dict[tuple[str, int], _Envelope] = {}
        self.plain = plain = PLAIN_FORMS.get(dialect, NOTHING_PLAIN)
        self.program, entries = compiled([plain.envelope, *(row.pattern for row in plain.table)], FIELDS)
        self.rules = Rule.zeros(len(plain.table))
        self.rules["role"] = [row.role for row in plain.table]
        self.rules["entry"] = entries[1:]

    def envelope_of(self, form: int, text: bytes) -> _Envelope:
        key = self._writers.place, form  # a file's name may tell the writer
        if key not in self._known:
            if len(self._known) >= _MOST_FORMS:
                self._known.clear()
            self._known[key] = self._read(text)
        return self._known[key]

    def _read(self, envelope: bytes) -> _Envelope:
        example = self.plain.example
        opened = self._writers.open(next(split_lines(envelope + example.encode() + b"\n")))
        writer = opened.line.writer if opened.line and opened.message == example else None
        seconds = seconds_in(opened.stamp)
        if not (writer and writer.dialect.name == self._dialect and opened.stamp and _are_plain(opened.stamp[seconds])):
            return _Envelope()
        rows = sum(is_logged_by(writer.daemon, row.daemons) << number for number, row in enumerate(self.plain.table))
        start = envelope.find(opened.stamp.encode())
        stamp = start, start + len(opened.stamp.encode())
        return _Envelope(writer, (rows, stamp, (start + seconds.start, start + seconds.stop)))


class Parsed:
    """A chunk, with a `Line` for each of its lines and a `Life` for each of its queue ids.

    Its methods give one field of the lines that have these numbers.
    """

    def __init__(self, chunk: bytes, parser: Parser) -> None:
        self._route_of = parser.plain.route_of
        self._data = np.frombuffer(chunk, np.uint8)
        ends = np.flatnonzero(self._data == ord("\n"))
        self.lines = Line.zeros(len(ends))
        hashes = np.zeros(len(ends), np.int64)
        kernels.find_messages(self._data, ends, parser.program, self.lines, hashes)
        self.form_of_line, firsts = distinct(hashes)
        starts = self.lines["fields"]["start"][firsts][:, [TEXT, MESSAGE]].tolist()
        found = [
            parser.envelope_of(form, chunk[text:message])
            for form, (text, message) in zip(hashes[firsts].tolist(), starts, strict=True)
        ]
        self._writers = [each.writer for each in found]
        forms = np.array([each.form for each in found], Form.DTYPE)
        kernels.read_messages(self._data, parser.program, parser.rules, forms, self.form_of_line, self.lines)
        self.roles = self.lines["role"].copy()
        self.lives = self._follow()
        self.life_of_line = self.lines["life"].astype(np.int64)

    def as_lines(self, numbers: Longs, field: int) -> bytes:
        output = np.empty(self.lengths(numbers, field).sum() + len(numbers), np.uint8)
        kernels.gather(self._data, self.lines, numbers, field, output)
        return output.tobytes()

    def texts(self, numbers: Longs, field: int, *, lower: bool = False) -> list[str]:
        text = self.as_lines(numbers, field).decode(errors="replace")
        if len(text) == len(numbers):
            return [""] * len(numbers)
        texts = (text.lower() if lower else text).split("\n")
        texts.pop()
        return texts

    def values(self, numbers: Longs, field: int) -> Floats:
        values = np.empty(len(numbers))
        kernels.read_numbers(self._data, self.lines, numbers, field, values)
        return values

    def lengths(self, numbers: Longs, field: int) -> Ints:
        spans = self.lines["fields"][:, field]
        lengths: Ints = spans["end"][numbers] - spans["start"][numbers]
        return lengths

    def routes(self, numbers: Longs) -> list[Route | None]:
        writers = (self._writers[form] for form in self.form_of_line[numbers].tolist())
        ways = self.texts(numbers, kernels.WAY)
        return [writer and self._route_of(writer, way) for writer, way in zip(writers, ways, strict=True)]

    def spaces(self, numbers: Longs, field: int) -> Longs:
        counts = np.zeros_like(numbers)
        kernels.count_spaces(self._data, self.lines, numbers, field, counts)
        return counts

    def hashes(self, numbers: Longs, field: int) -> Longs:
        hashes = np.empty_like(numbers)
        kernels.hash_field(self._data, self.lines, numbers, field, hashes)
        return hashes

    def minutes(self, numbers: Longs) -> Longs:
        """Hashes of their stamps, without the seconds."""
        hashes = np.empty_like(numbers)
        kernels.hash_minutes(self._data, self.lines, numbers, hashes)
        return hashes

    def _follow(self) -> Any:
        with_id = np.flatnonzero((self.roles != OTHER) & (self.roles != ROUTINE))
        ids = distinct(self.hashes(with_id, kernels.ID))
        lives = Life.zeros(len(ids.firsts) + 1)
        lives["identified"] = -1
        kernels.follow(self.lines, with_id, ids.numbers + 1, lives)
        return lives
