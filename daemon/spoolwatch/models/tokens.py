"""Text to tokens: the distinct slots of the count table that its words, word pairs and byte grams hash to.

Any bytes are accepted. Stored counts depend on every constant here, so a change to one is a change of state format.
"""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from spoolwatch.events import Hashes
from spoolwatch.models.compiled import kernel

SLOT_BITS = 22
SLOTS = 1 << SLOT_BITS
# The two lowest bits of a token tell its kind; grams have the upper of them set.
WORD, PAIR, GRAM, KIND = 0, 1, 2, 3
# Grams catch spelling tricks and unknown scripts. More of them cost time and gained no accuracy.
HEADER_GRAMS, BODY_GRAMS = 1000, 800

_GRAM_MASK = np.uint64((1 << 40) - 1)
_MIX, _STEP = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x100000001B3F1)
_HEADER_SALT, _BODY_SALT = np.uint64(0xD6E8FEB86659FD93), np.uint64(0x2545F4914F6CDD1D)
_FOLDED = np.frombuffer(bytes(range(256)).lower().replace(bytes(range(33)), b" " * 33), np.uint8).astype(np.uint64)


class Content(Struct, gc=False):
    """What the classifier reads of a message. All but `tokens` serves only to give readable evidence."""

    tokens: Hashes
    ends: Hashes | None = None
    """Where in `text` each token first ends."""
    text: bytes = b""
    body_start: int = 0
    withheld: str | None = None
    """A subject whose words must not be shown."""


@kernel
def word_end(text: bytes, start: int, stop: int) -> int:
    """Words are split at white space. In scripts that have none, such as Chinese and Thai, each character is one."""
    end = start
    while end < stop and text[end] > 32:
        if text[end] >= 0xE0 and end + 2 < stop:
            lead = text[end]
            if 0xE3 <= lead <= 0xEF or (lead == 0xE0 and text[end + 1] >= 0xB8):
                return end if end > start else end + 3
        end += 1
    return end


@kernel
def _slot(value: np.uint64) -> int:
    return np.int64(((value ^ (value >> np.uint64(29))) * _MIX) >> np.uint64(64 - SLOT_BITS))  # type: ignore[return-value]


@kernel(inline="always")
def _keep(token: int, end: int, seen: NDArray[np.uint8], found: Hashes, count: int) -> int:
    """Has no branch, since whether a token is new cannot be predicted."""
    held = seen[token >> 3]
    seen[token >> 3] = held | (1 << (token & 7))
    found[0, count], found[1, count] = token, end
    return count + 1 - ((held >> (token & 7)) & 1)  # type: ignore[no-any-return]


@kernel
def _hash_part(
    text: bytes, start: int, stop: int, salt: np.uint64, grams: int, seen: NDArray[np.uint8], found: Hashes, count: int
) -> int:
    before, position = salt, start
    while position < stop:
        end = word_end(text, position, stop)
        if end == position:
            position += 1
            continue
        word = salt
        for index in range(position, end):
            word = (word + _FOLDED[text[index]]) * _STEP
        count = _keep(_slot(word) & ~KIND, end, seen, found, count)
        count = _keep(_slot(word + before * _MIX) & ~KIND | PAIR, end, seen, found, count)
        before, position = word, end
    # Only new grams use up the allowance, so repeated padding does not.
    enough, window, blank = count + grams, np.uint64(0), True
    for index in range(start, stop):
        byte = _FOLDED[text[index]]
        if not (blank and byte == 32):
            window = ((window << np.uint64(8)) | byte) & _GRAM_MASK
            count = _keep(_slot((window + salt) * _STEP) | GRAM, index + 1, seen, found, count)
            if count == enough:
                break
        blank = byte == 32
    return count


@kernel
def _hash_text(text: bytes, body_start: int, seen: NDArray[np.uint8], found: Hashes) -> int:
    count = 0
    for part in range(2):
        start, stop = (0, body_start) if part == 0 else (body_start, len(text))
        salt, grams = (_HEADER_SALT, HEADER_GRAMS) if part == 0 else (_BODY_SALT, BODY_GRAMS)
        count = _hash_part(text, start, stop, salt, grams, seen, found, count)
    for index in range(count):
        seen[found[0, index] >> 3] = 0
    return count


class Tokenizer:
    """Holds working memory, so each thread needs its own."""

    def __init__(self) -> None:
        self._seen = np.zeros(SLOTS // 8, np.uint8)
        self._found = np.empty((2, 0), np.uint32)

    def __call__(self, body: bytes, header: bytes = b"") -> Content:
        """The same word is a different token in the header and in the body."""
        text, body_start = b"%b\n%b" % (header, body), len(header) + 1
        # A word and its pair take at least two bytes of text between them.
        if (room := len(text) + HEADER_GRAMS + BODY_GRAMS + 8) > self._found.shape[1]:
            self._found = np.empty((2, 2 * room), np.uint32)
        count = _hash_text(text, body_start, self._seen, self._found)
        return Content(self._found[0, :count].copy(), self._found[1, :count].copy(), text, body_start)
