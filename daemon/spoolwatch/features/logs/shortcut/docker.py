"""Does what `without_json` does, several times as fast, for a chunk whose entries are all as Docker writes them."""

import numpy as np

from spoolwatch.features.logs.envelope import BLANKS, without_json
from spoolwatch.features.logs.shortcut.patterns import Instruction, Span, compiled, matches
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Bytes, Longs

_BEFORE_LOG = '{"log":"'
_AFTER_TIME = '"}'
_LOG_START = len(_BEFORE_LOG)
_TIME_END = len(_AFTER_TIME)
_PROGRAM, (_OPENING, _CLOSING) = compiled(
    [rf"\{_BEFORE_LOG}", rf'","stream":"\w++","time":"[\w:.+-]++{_AFTER_TIME}$'], fields=()
)
_QUOTE, _BACKSLASH, _SPACE, _NEWLINE, _U = b'"\\ \nu'
_ESCAPES = dict(zip(b'"\\/nrt', b'"\\/ \r\t', strict=True))
_UNESCAPED = np.array([_ESCAPES.get(byte, 0) for byte in range(256)], np.uint8)
_HEX_DIGITS = np.array([b"0123456789abcdef".find(byte) for byte in range(256)])
_IS_BLANK = np.array([chr(byte) in BLANKS for byte in range(256)])
_IS_AS_WRITTEN = np.array([byte >= _SPACE and byte not in (_QUOTE, _BACKSLASH) for byte in range(256)])


@kernel(inline=True)
def _escaped(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The byte that an escape stands for, or 0 unless that is plain ASCII, and the escape's length."""
    if data[at + 1] != _U or at + 6 > end:
        return int(np.int64(_UNESCAPED[data[at + 1]])), 2
    code = 0
    for digit in data[at + 2 : at + 6]:
        code = 16 * code + _HEX_DIGITS[digit] if code >= 0 and _HEX_DIGITS[digit] >= 0 else -1
    return code if 0 < code < 128 and code != _NEWLINE else 0, 6


@kernel(inline=True)
def _copy_text(data: Bytes, at: int, output: Bytes, length: int) -> tuple[int, int]:
    """Up to a quote, an escape or the line's end. Returns where that is, and the output's new length."""
    while _IS_AS_WRITTEN[data[np.uint64(at)]]:
        output[np.uint64(length)] = data[np.uint64(at)]
        at += 1
        length += 1
    return at, length


@kernel
def _rewrite(data: Bytes, ends: Longs, program: Array[Instruction], no_fields: Array[Span], output: Bytes) -> int:
    """Returns the output's length, or 0 if any line is of another form."""
    start = 0
    length = 0
    for end in ends:
        if not matches(program, _OPENING, data, start, end, no_fields):
            return 0
        time_start = end - _TIME_END
        while data[np.uint64(time_start - 1)] != _QUOTE:
            time_start -= 1
        if time_start <= start + _LOG_START:
            return 0
        _, length = _copy_text(data, time_start, output, length)
        output[length] = _SPACE
        at, length = _copy_text(data, start + _LOG_START, output, length + 1)
        while data[at] == _BACKSLASH:
            byte, size = _escaped(data, at, end)
            if not byte:
                return 0
            output[length] = byte
            at, length = _copy_text(data, at + size, output, length + 1)
        if not matches(program, _CLOSING, data, at, end, no_fields):
            return 0
        while _IS_BLANK[output[length - 1]]:
            length -= 1
        output[length] = _NEWLINE
        length += 1
        start = end + 1
    return length


def as_plain_lines(chunk: bytes) -> bytes:
    data = np.frombuffer(chunk if chunk.startswith(b"{") else b"", np.uint8)
    output = np.empty(2 * len(data), np.uint8)  # in a broken entry, the time may be part of the text
    length = _rewrite(data, np.flatnonzero(data == _NEWLINE), _PROGRAM, Span.zeros(0), output)
    return output[:length].tobytes() or without_json(chunk)
