"""Kernels that follow each queue id through one chunk, and mark those whose whole life is there and is plain."""

import hashlib
from typing import Annotated

import numpy as np

from spoolwatch.features.logs.shortcut.patterns import Instruction, Span, matches
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Bytes, Flags, Floats, Ints, Longs, Record

# What a line is. A plain life has the five after the first in this order, and only a delivery may come again.
# An arrival stands for the first three of those at once.
OTHER, ACCEPTED, IDENTIFIED, QUEUED, DELIVERED, REMOVED, ARRIVED, EVENTFUL, ROUTINE = range(9)

FIELDS = (
    *("text", "message", "stamp", "seconds", "id", "odd"),
    *("client", "login", "message_id", "sender", "count", "listed"),
    *("to", "alias", "original", "way", "delay", "reply"),
)
"""Of a line. `listed` are the recipients, each after a space, and `way` is all that tells a delivery's route.
`alias` is the part of Exim's `to` that says what the address was at first.
"""
TEXT, MESSAGE, STAMP, SECONDS, ID, ODD = range(6)
CLIENT, LOGIN, MESSAGE_ID, SENDER, COUNT, LISTED, TO, ALIAS, ORIGINAL, WAY, DELAY, REPLY = range(6, len(FIELDS))

_LONGEST_ENVELOPE = 160
_PARENTHESIS, _SPACE, _ZERO, _NEWLINE = b") 0\n"
_MIX = np.uint64(0x9E3779B97F4A7C15)
# A sum of products, unlike a running hash, does not make each byte wait for the one before.
_COLUMNS = 512  # more than any field that is hashed may have
_COLUMN_WEIGHTS = np.frombuffer(hashlib.shake_128().digest(8 * _COLUMNS), np.uint64)


class Line(Record):
    role: np.int32
    life: np.int32
    """Its number from 1, or 0 for none."""
    fields: Annotated[Array[Span], len(FIELDS)]


class Form(Record):
    """What all lines share whose envelopes differ only in their digits."""

    rows: int
    """A bit for each row of the table that its writer logs."""
    stamp: Span
    seconds: Span
    """Both count from the start of the line."""


class Rule(Record):
    role: int
    entry: int
    """Where its pattern begins in the program."""


class Life(Record):
    """But for the first two, its fields are numbers of lines."""

    stage: np.int32
    is_eventful: bool
    accepted: int
    identified: int
    queued: int
    first_delivery: int


@kernel(inline=True)
def _hash_of(data: Bytes, start: int, end: int, ignores_digits: bool) -> int:
    total = np.uint64(0)
    for column in range(min(end - start, _COLUMNS)):
        byte = data[np.uint64(start + column)]
        is_ignored = ignores_digits and np.uint8(byte - _ZERO) < 10
        total += _COLUMN_WEIGHTS[np.uint64(column)] * np.uint64(1 + (_ZERO if is_ignored else byte))
    return int(np.int64(total))


@kernel
def find_messages(data: Bytes, ends: Longs, program: Array[Instruction], lines: Array[Line], forms: Longs) -> None:
    """The program begins with the envelope's pattern. Gives each line that has one a hash of its form."""
    start = 0
    for number in range(len(lines)):
        fields = lines[number].fields
        fields[TEXT].start = np.int32(start)
        fields[TEXT].end = ends[number]
        if matches(program, 0, data, start, min(ends[number], start + _LONGEST_ENVELOPE), fields):
            forms[number] = _hash_of(data, start, int(fields[MESSAGE].start), True)
        start = ends[number] + 1


@kernel
def hash_field(data: Bytes, lines: Array[Line], numbers: Longs, field: int, hashes: Longs) -> None:
    for at, number in enumerate(numbers):
        span = lines[number].fields[field]
        hashes[at] = _hash_of(data, int(span.start), int(span.end), False)


@kernel
def hash_minutes(data: Bytes, lines: Array[Line], numbers: Longs, hashes: Longs) -> None:
    """Of each stamp without its seconds."""
    for at, number in enumerate(numbers):
        stamp = lines[number].fields[STAMP]
        seconds = lines[number].fields[SECONDS]
        zone = _hash_of(data, int(seconds.end), int(stamp.end), False)
        hashes[at] = _hash_of(data, int(stamp.start), int(seconds.start), False) ^ zone >> 1


@kernel
def number_hashes(hashes: Longs, slots: Ints, numbers: Longs, firsts: Longs) -> int:
    """Numbers the distinct ones, notes where each is first, and returns their count. `slots` is all zeros."""
    count = 0
    for at in range(len(hashes)):
        slot = np.int64(np.uint64(hashes[at]) * _MIX >> np.uint64(32)) & (len(slots) - 1)
        while slots[slot] and hashes[firsts[slots[slot] - 1]] != hashes[at]:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            firsts[count] = at
            count += 1
            slots[slot] = count
        numbers[at] = slots[slot] - 1
    return count


@kernel(inline=True)
def _place(field: Span, within_line: Span, line: Span) -> None:
    field.start = line.start + within_line.start
    field.end = line.start + within_line.end


@kernel
def read_messages(
    data: Bytes,
    program: Array[Instruction],
    rules: Array[Rule],
    forms: Array[Form],
    form_of_line: Longs,
    lines: Array[Line],
) -> None:
    for number in range(len(lines)):
        line = lines[number]
        form = forms[form_of_line[number]]
        fields = line.fields
        _place(fields[STAMP], form.stamp, fields[TEXT])
        _place(fields[SECONDS], form.seconds, fields[TEXT])
        start = int(np.int64(fields[MESSAGE].start))
        end = int(np.int64(fields[TEXT].end))
        for row in range(len(rules)):
            if form.rows >> row & 1 and matches(program, rules[row].entry, data, start, end, fields):
                line.role = np.int32(rules[row].role)
                break
        if fields[REPLY].start < fields[REPLY].end == end and data[end - 1] == _PARENTHESIS:
            fields[REPLY].end = np.int32(end - 1)


@kernel
def follow(lines: Array[Line], numbers: Longs, life_of: Longs, lives: Array[Life]) -> None:
    """`numbers` are the lines that have a queue id."""
    for at, number in enumerate(numbers):
        line = lines[number]
        line.life = life_of[at]
        life = lives[life_of[at]]
        first = ACCEPTED if line.role == ARRIVED else line.role
        is_further_delivery = first == DELIVERED and life.stage == DELIVERED
        is_in_turn = first <= REMOVED and (first == life.stage + 1 or is_further_delivery)
        life.is_eventful |= not is_in_turn or line.fields[ODD].end > line.fields[ODD].start
        life.stage = np.int32(QUEUED if line.role == ARRIVED else line.role)
        if first == ACCEPTED:
            life.accepted = number
        if line.fields[MESSAGE_ID].end:
            life.identified = number
        if life.stage == QUEUED:
            life.queued = number
        if first == DELIVERED and not is_further_delivery:
            life.first_delivery = number


@kernel(exact=True)
def read_numbers(data: Bytes, lines: Array[Line], numbers: Longs, field: int, values: Floats) -> None:
    """The field is a few digits with perhaps a point or a comma between them, or else is empty and counts as 0."""
    for at, number in enumerate(numbers):
        span = lines[number].fields[field]
        value = 0.0
        scale = 0.0
        for byte in data[span.start : span.end]:
            if byte < _ZERO:
                scale = 1.0
            else:
                value = 10 * value + (byte - _ZERO)
                scale *= 10
        values[at] = value / max(scale, 1.0)


@kernel
def count_spaces(data: Bytes, lines: Array[Line], numbers: Longs, field: int, counts: Longs) -> None:
    for at, number in enumerate(numbers):
        span = lines[number].fields[field]
        for byte in data[span.start : span.end]:
            counts[at] += byte == _SPACE


@kernel
def gather(data: Bytes, lines: Array[Line], numbers: Longs, field: int, output: Bytes) -> None:
    """Writes the field of each of these lines, and a newline after it."""
    at = 0
    for number in numbers:
        span = lines[number].fields[field]
        source = data[span.start : span.end]
        target = output[at : at + len(source)]
        for offset in range(len(source)):
            target[offset] = source[offset]
        at += len(source) + 1
        output[at - 1] = _NEWLINE


@kernel
def count_turns(life_of: Longs, is_counted: Flags, counts: Longs, turns: Longs) -> None:
    """Numbers the deliveries that count within each life, from 1. The last two arrays are all zeros."""
    for at, life in enumerate(life_of):
        if is_counted[at]:
            counts[life] += 1
            turns[at] = counts[life]
