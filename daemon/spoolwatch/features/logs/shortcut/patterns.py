"""Regular expressions that never go back, and the kernel that matches one against bytes.

They have literals, `$`, named groups, classes with a possessive or exact count, `(?>…|)` for a part that may be left
out, and `(?>.*?LITERAL)` for a search. Indices are unsigned, which spares the check for one that counts from the end.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np

from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Bytes, Record

_LITERAL, _RUN, _ANYTHING, _SEARCH, _OPEN, _CLOSE, _MAYBE, _TAKEN, _END, _MATCHED = range(10)
_UNBOUNDED = 2**31 - 1
_COUNTS = {"": (1, 1), "?+": (0, 1), "*+": (0, _UNBOUNDED), "++": (1, _UNBOUNDED)}

_CHARACTERS = r"(?:\\\W|[^\\()\[\]|.$*+?{])+"
_TOKEN = re.compile(
    rf"\(\?>\.\*\?(?P<search>{_CHARACTERS})\)|(?P<maybe>\(\?>)|(?P<taken>\|\))|\(\?P<(?P<open>\w+)>|(?P<close>\))"
    r"|(?P<class>\[(?:\\.|[^\]])+\]|\\[dw]|\.)(?P<count>[?*+]\+|\{\d+\}|\{\d+,\d+\}\+|)"
    rf"|(?P<end>\$)|(?P<literal>{_CHARACTERS})"
)


class Span(Record):
    start: np.int32
    end: np.int32


class Instruction(Record):
    operation: int
    least: int
    """How many bytes it takes."""
    most: int
    target: int
    """The field that it opens or closes, or the last instruction of the part that may be left out."""
    operand: Annotated[Bytes, 256]
    """A literal, or whether each byte is in the class."""


class _Step(NamedTuple):
    operation: int
    least: int = 0
    most: int = 0
    target: int = 0
    operand: bytes = b""


@cache
def _members(byte_class: str) -> bytes:
    matches = re.compile(byte_class.encode()).match
    return bytes(bool(matches(bytes([byte]))) for byte in range(256))


def _run(byte_class: str, count: str) -> _Step:
    bounds = re.findall(r"\d+", count)
    least, most = (int(bounds[0]), int(bounds[-1])) if bounds else _COUNTS[count]
    return _Step(_ANYTHING if byte_class == "." else _RUN, least, most, operand=_members(byte_class))


def _tokens(pattern: str) -> Iterator[re.Match[str]]:
    at = 0
    while at < len(pattern):
        token = _TOKEN.match(pattern, at)
        if not token:
            raise ValueError(f"a kernel cannot match {pattern[at:]}")
        yield token
        at = token.end()


def _append(steps: list[_Step], pattern: str, fields: Sequence[str]) -> None:
    open_fields = []
    maybe = None
    for token in _tokens(pattern):
        if text := token["literal"] or token["search"]:
            literal = re.sub(r"\\(.)", r"\1", text).encode()
            steps.append(_Step(_LITERAL if token["literal"] else _SEARCH, len(literal), operand=literal))
        elif token["class"]:
            steps.append(_run(token["class"], token["count"]))
        elif token["open"]:
            open_fields.append(fields.index(token["open"]))
            steps.append(_Step(_OPEN, target=open_fields[-1]))
        elif token["close"]:
            steps.append(_Step(_CLOSE, target=open_fields.pop()))
        elif token["end"]:
            steps.append(_Step(_END))
        elif token["maybe"] and maybe is None:
            maybe = len(steps)
            steps.append(_Step(_MAYBE))
        elif token["taken"] and maybe is not None:
            steps[maybe] = _Step(_MAYBE, target=len(steps))
            steps.append(_Step(_TAKEN))
            maybe = None
        else:
            raise ValueError(f"optional parts must not nest: {pattern}")
    steps.append(_Step(_MATCHED))


def compiled(patterns: Sequence[str], fields: Sequence[str]) -> tuple[Any, list[int]]:
    """One program for them all, and where each begins in it. `fields` are the names that groups may have."""
    steps: list[_Step] = []
    entries = []
    for pattern in patterns:
        entries.append(len(steps))
        _append(steps, pattern, fields)
    program = Instruction.zeros(len(steps))
    for name in ("operation", "least", "most", "target"):
        program[name] = [getattr(step, name) for step in steps]
    operands = b"".join(step.operand.ljust(256, b"\0") for step in steps)
    program["operand"] = np.frombuffer(operands, np.uint8).reshape(-1, 256)
    return program, entries


@kernel(inline=True)
def _after_literal(literal: Instruction, data: Bytes, at: int, end: int) -> int:
    if at + literal.least > end:
        return -1
    for offset in range(literal.least):
        if data[np.uint64(at + offset)] != literal.operand[np.uint64(offset)]:
            return -1
    return at + literal.least


@kernel(inline=True)
def _after_search(literal: Instruction, data: Bytes, at: int, end: int) -> int:
    first = literal.operand[0]
    for start in range(at, end):
        if data[np.uint64(start)] == first and _after_literal(literal, data, start, end) >= 0:
            return start + literal.least
    return -1


@kernel(inline=True)
def _after_run(run: Instruction, data: Bytes, start: int, end: int) -> int:
    end = min(end, start + run.most)
    at = end if run.operation == _ANYTHING else start
    while at < end and run.operand[data[np.uint64(at)]]:
        at += 1
    return at if at - start >= run.least else -1


@kernel(inline=True)
def _clear_fields(program: Array[Instruction], first: int, last: int, fields: Array[Span]) -> None:
    for number in range(first, last):
        instruction = program[np.uint64(number)]  # type: ignore[call-overload]
        if instruction.operation == _OPEN:
            fields[instruction.target].start = 0
            fields[instruction.target].end = 0


@kernel(inline=True)
def matches(program: Array[Instruction], entry: int, data: Bytes, at: int, end: int, fields: Array[Span]) -> bool:
    """Fills in the fields that it finds, if it matches. There is no newline before `end`."""
    number = entry
    maybe = -1
    before_maybe = at
    while True:
        instruction = program[np.uint64(number)]  # type: ignore[call-overload]
        operation = instruction.operation
        if operation == _LITERAL:
            at = _after_literal(instruction, data, at, end)
        elif operation in (_RUN, _ANYTHING):
            at = _after_run(instruction, data, at, end)
        elif operation == _OPEN:
            fields[instruction.target].start = np.int32(at)
        elif operation == _CLOSE:
            fields[instruction.target].end = np.int32(at)
        elif operation == _MAYBE:
            maybe = number
            before_maybe = at
        elif operation == _TAKEN:
            maybe = -1
        elif operation == _SEARCH:
            at = _after_search(instruction, data, at, end)
        elif operation == _END:
            at = at if at == end else -1
        else:
            return True
        if at < 0:
            _clear_fields(program, entry if maybe < 0 else maybe, number, fields)
            if maybe < 0:
                return False
            at = before_maybe
            number = program[maybe].target
        else:
            number += 1
