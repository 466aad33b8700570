"""Text to tokens: the distinct slots of the count table that its words, word pairs and byte grams hash to.

Any bytes are accepted. Stored counts depend on every constant here, so a change to one raises `TOKENIZER_VERSION`.
Indices in the kernels are unsigned, which spares numba's test for a negative one on every byte.
"""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import pairwise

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
_HASH = 0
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
_NO_TOKENS = np.zeros(0, np.uint32)


class Assessment(Struct, gc=False):
    """What a table of counts says of a message's tokens."""

    score: float
    unseen: float
    revision: int
    """Of the table, then."""


class Content(Struct, gc=False):
    """What the classifier reads of a message. All but `tokens` serves only to give readable evidence."""

    tokens: Hashes
    text: bytes
    body_start: int
    withheld: str | None = None
    """A subject whose words must not be shown."""
    assessment: Assessment | None = None
    """If one was made along with the tokens."""


class Texts(Struct, gc=False):
    """Of several messages, for one call of a kernel. Headers and bodies lie by turns between the bounds."""

    joined: bytes
    bounds: Longs
    longest: int


class TokenRuns(Struct, gc=False):
    """The tokens of several messages, each between two bounds."""

    joined: Hashes
    bounds: Longs

    def __iter__(self) -> Iterator[Hashes]:
        return (self.joined[start:stop] for start, stop in pairwise(self.bounds.tolist()))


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
    found[_HASH, count] = token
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
        words[ended, _HASH] = word
        words[ended, _END] = index
        ended += begins & uint64(word != 0)
        word &= begins - _ONE  # all ones within a word, and zero where one begins
        word = (word << uint64(7) | word >> uint64(57)) + _CODES[byte]
    before = uint64(0)
    for number in range(ended):
        word = words[number, _HASH] ^ salt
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
def _hash_texts(texts: bytes, bounds: Longs, words: _Wide, seen: NDArray[np.uint8], found: Hashes, runs: Longs) -> None:
    """Fills `found`, and `runs` with its bounds. `seen` has a bit for each slot, and is left as empty as it came."""
    count = uint64(0)
    for number in range(len(runs) - 1):
        start = bounds[2 * number]
        body_start = bounds[2 * number + 1]
        stop = bounds[2 * number + 2]
        count = _hash_words(texts, start, body_start, _HEADER_SALT, words, seen, found, count)
        count = _hash_grams(texts, start, body_start, _HEADER_SALT, HEADER_GRAMS, seen, found, count)
        count = _hash_words(texts, body_start, stop, _BODY_SALT, words, seen, found, count)
        count = _hash_grams(texts, body_start, stop, _BODY_SALT, BODY_GRAMS, seen, found, count)
        runs[number + 1] = count
        for token in found[_HASH, runs[number] : runs[number + 1]]:
            seen[token >> 3] = 0


def untokenized(body: bytes, header: bytes) -> Content:
    return Content(_NO_TOKENS, b"\n".join((header, body, b"")), len(header) + 1)


def texts_of(contents: Sequence[Content]) -> Texts:
    texts = [content.text for content in contents]
    bounds = [0]
    for content in contents:
        start = bounds[-1]
        bounds += (start + content.body_start, start + len(content.text))
    return Texts(b"".join(texts), np.array(bounds, np.int64), max(map(len, texts), default=0))


class Tokenizer:
    """Holds working memory, so each thread needs its own."""

    def __init__(self) -> None:
        self._seen = np.zeros(SLOTS // 8, np.uint8)
        self._words = np.empty((0, 2), np.uint64)
        self._found = np.empty((2, 0), np.uint32)

    def __call__(self, body: bytes, header: bytes = b"") -> Content:
        """The same word is a different token in the header and in the body."""
        content = untokenized(body, header)
        content.tokens = self.runs(texts_of([content])).joined
        return content

    def runs(self, texts: Texts) -> TokenRuns:
        return self._row_of(texts, _HASH)

    def ends(self, content: Content) -> Hashes:
        """Where in the text each token first ends."""
        return self._row_of(texts_of([content]), _END).joined

    def _row_of(self, texts: Texts, row: int) -> TokenRuns:
        count = len(texts.bounds) // 2
        if texts.longest > len(self._words):
            self._words = np.empty((2 * texts.longest, 2), np.uint64)
        most_tokens = 2 * len(texts.joined) + count * (HEADER_GRAMS + BODY_GRAMS) + 1
        if most_tokens > self._found.shape[1]:
            self._found = np.empty((2, most_tokens * 3 // 2), np.uint32)
        bounds = np.zeros(count + 1, np.int64)
        _hash_texts(texts.joined, texts.bounds, self._words, self._seen, self._found, bounds)
        return TokenRuns(self._found[row, : bounds[-1]].copy(), bounds)


def word_starts(text: bytes) -> NDArray[np.intp]:
    """Each word runs to the start of the next, less its white space."""
    codes = np.frombuffer(b" " + text, np.uint8)
    blank = codes <= ord(" ")
    return np.flatnonzero(~blank[1:] & (blank[:-1] | _BEGINS_WORD.take(codes[1:]).view(bool)))
