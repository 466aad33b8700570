"""Text to tokens: the distinct slots of the count table that its words, word pairs and byte grams hash to.

Any bytes are accepted. Stored counts depend on every constant here, so a change to one raises `TOKENIZER_VERSION`.
Indices in the kernels are unsigned, which spares numba's test for a negative one on every byte.
"""

import hashlib
import threading
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy import uint64
from numpy.typing import NDArray

from spoolwatch.events import Hashes
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Longs

TOKENIZER_VERSION = 2
"""It also covers which text of a message is read. Lessons are forgotten by making their tokens again."""

SLOT_BITS = 21
SLOTS = 1 << SLOT_BITS
# The two lowest bits of a token tell its kind; grams have the upper of them set.
WORD = 0
PAIR = 1
GRAM = 2
KIND = 3
# Grams of five bytes catch spelling tricks and unknown scripts. More of them cost time and gained no accuracy.
HEADER_GRAMS = 500
BODY_GRAMS = 600

# The rows of `found`, and the columns of `words`: a hash, and where in the text it ends.
HASH = 0
_END = 1

_Wide = NDArray[np.uint64]
_ONE = uint64(1)
_MIX = uint64(0x9E3779B97F4A7C15)
_HEADER_SALT = uint64(0xD6E8FEB86659FD93)
_BODY_SALT = uint64(0x2545F4914F6CDD1D)
# A random number for each byte: the same for both cases of a letter, and 0 for white space.
_CODES = np.frombuffer(hashlib.shake_128(b"tokens").digest(8 * 256), "<u8")[list(bytes(range(256)).lower())]
_CODES[: ord(" ") + 1] = 0
# Chinese and Japanese have no spaces, so each of their characters, which open with these bytes, begins a word.
_BEGINS_WORD = np.array([byte <= ord(" ") or 0xE3 <= byte <= 0xEF for byte in range(256)], np.uint8)
# A byte's code is shifted out of the window after five steps.
_GRAM_STEP = uint64(13)


class Assessment(Struct, gc=False):
    """What a table of counts says of a message's tokens."""

    score: float
    unseen: float
    revision: int
    """Of the table, then."""


class Content(Struct, gc=False):
    """What the classifier reads of a message. The same word is a different token in the header and in the body."""

    header: bytes
    body: bytes
    withheld: str | None = None
    """A subject whose words must not be shown."""
    assessment: Assessment | None = None
    """If one was made ahead."""
    _tokens: Hashes | None = None

    @property
    def text(self) -> bytes:
        return b"\n".join((self.header, self.body, b""))

    @property
    def body_start(self) -> int:
        return len(self.header) + 1

    @property
    def tokens(self) -> Hashes:
        """Made when they are first asked for: most mail is assessed as it is hashed, and never needs them kept."""
        if self._tokens is None:
            self._tokens = _PER_THREAD.tokenizer.found(self)[HASH].copy()
        return self._tokens

    def tokens_and_ends(self) -> tuple[Hashes, Hashes]:
        """With where in the text each first ends."""
        found = _PER_THREAD.tokenizer.found(self).copy()
        return found[HASH], found[_END]


class Texts(Struct, gc=False):
    """Of several messages, for one call of a kernel."""

    contents: Sequence[Content]
    joined: bytes
    bounds: Longs
    """Headers and bodies lie by turns between them."""
    longest: int

    @classmethod
    def of(cls, contents: Sequence[Content]) -> "Texts":
        parts = [part for content in contents for part in (content.header, content.body)]
        bounds = np.array([0, *accumulate([len(part) + 1 for part in parts])], np.int64)
        return cls(contents, b"\n".join([*parts, b""]), bounds, 2 * max(map(len, parts), default=0) + 2)


class Room(NamedTuple):
    """Working memory for one text at a time."""

    words: _Wide
    seen: NDArray[np.uint8]
    """A bit for each slot, clear between texts."""
    found: Hashes


@kernel(inline=True)
def _keep(value: uint64, kind: int, end: int, seen: NDArray[np.uint8], found: Hashes, count: uint64) -> uint64:
    """Appends the token to `found` unless it is in `seen`, and returns the new count.

    Whether it is new cannot be predicted, so it is always written, and only counted if it is.
    """
    hash_bits = uint64(SLOTS - 2 if kind == GRAM else SLOTS - 4)
    hashed = (value * _MIX) >> uint64(64 - SLOT_BITS)
    token = (hashed & hash_bits) | uint64(kind)
    byte = token >> uint64(3)
    bit = token & uint64(7)
    held = uint64(seen[byte])
    seen[byte] = held | (_ONE << bit)
    found[HASH, count] = token
    found[_END, count] = end
    one_if_new = (~held >> bit) & _ONE
    return count + one_if_new


@kernel
def _hash_words(
    text: bytes,
    start: int,
    stop: int,
    salt: uint64,
    words: _Wide,
    seen: NDArray[np.uint8],
    found: Hashes,
    count: uint64,
) -> uint64:
    """The text ends in white space. Where a word ends cannot be predicted, so the first loop has no branch."""
    word = uint64(0)
    ended = uint64(0)
    for index in range(start, stop):
        byte = text[uint64(index)]
        begins = uint64(_BEGINS_WORD[byte])
        words[ended, HASH] = word
        words[ended, _END] = index
        ended += begins & uint64(word != 0)
        word &= begins - _ONE  # all ones within a word, and zero where one begins
        word = (word << uint64(7) | word >> uint64(57)) + _CODES[byte]
    before = uint64(0)
    for number in range(ended):
        word = words[number, HASH] ^ salt
        end = words[number, _END]
        count = _keep(word, WORD, end, seen, found, count)
        count = _keep(word + before, PAIR, end, seen, found, count)
        before = word * _MIX
    return count


@kernel
def _hash_grams(
    text: bytes, start: int, stop: int, salt: uint64, most: int, seen: NDArray[np.uint8], found: Hashes, count: uint64
) -> uint64:
    """Only new grams use up the allowance, so repeated padding does not."""
    enough = count + uint64(most)
    window = uint64(0)
    before = uint64(0)
    for index in range(start, stop):
        code = _CODES[text[uint64(index)]]
        if (code | before) != 0:  # a run of white space counts as one byte
            window = (window << _GRAM_STEP) + code
            count = _keep(window ^ salt, GRAM, index + 1, seen, found, count)
            if count == enough:
                break
        before = code
    return count


@kernel
def hash_text(text: bytes, start: int, body_start: int, stop: int, room: Room) -> int:
    """Fills `room.found`, and returns how many tokens it holds."""
    words, seen, found = room
    count = _hash_words(text, start, body_start, _HEADER_SALT, words, seen, found, uint64(0))
    count = _hash_grams(text, start, body_start, _HEADER_SALT, HEADER_GRAMS, seen, found, count)
    count = _hash_words(text, body_start, stop, _BODY_SALT, words, seen, found, count)
    count = _hash_grams(text, body_start, stop, _BODY_SALT, BODY_GRAMS, seen, found, count)
    for index in range(count):
        seen[found[HASH, index] >> 3] = 0
    return int(np.int64(count))


class Tokenizer:
    """Holds working memory, so each thread needs its own."""

    def __init__(self) -> None:
        self._room = _room_for(0)

    def __call__(self, body: bytes, header: bytes = b"") -> Content:
        content = Content(header, body)
        content._tokens = self.found(content)[HASH].copy()
        return content

    def found(self, content: Content) -> Hashes:
        """Valid until its next use."""
        text = content.text
        room = self.room_for(len(text))
        return room.found[:, : hash_text(text, 0, content.body_start, len(text), room)]

    def room_for(self, length: int) -> Room:
        if length > len(self._room.words):
            self._room = _room_for(2 * length)
        return self._room


def _room_for(length: int) -> Room:
    found = np.empty((2, 2 * length + HEADER_GRAMS + BODY_GRAMS + 1), np.uint32)
    return Room(np.empty((length, 2), np.uint64), np.zeros(SLOTS // 8, np.uint8), found)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.tokenizer = Tokenizer()


_PER_THREAD = _PerThread()


def word_starts(text: bytes) -> NDArray[np.intp]:
    """Each word runs to the start of the next, less its white space."""
    blank = np.frombuffer(b" " + text, np.uint8) <= ord(" ")
    begins = np.frombuffer(text.translate(_BEGINS_WORD.data), bool)
    return np.flatnonzero(~blank[1:] & (blank[:-1] | begins))
