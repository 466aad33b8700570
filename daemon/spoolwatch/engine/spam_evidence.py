"""A score as readable words with weights. Each pair and gram is credited to the word in which it ends."""

import string
from typing import Any

import numpy as np

from spoolwatch.events import Floats, Hashes, Message
from spoolwatch.models.compiled import kernel
from spoolwatch.models.token_counts import TokenCounts
from spoolwatch.models.tokens import Content, word_end

_LONGEST_WORD = 60
# These hold the subject as it was sent, perhaps encoded.
_SUBJECT_FIELDS = ("subject", "thread-topic")
# Spare candidates, for those that turn out to be repeats or withheld.
_SPARE = 3


@kernel
def _strongest_words(text: bytes, ends: Hashes, shares: Floats, sign: float, best: Floats) -> None:
    """Fills the rows of `best`, the strongest first, with a word's weight times the sign, its start and its end."""
    at_end = np.zeros(len(text) + 2)
    for index in range(len(ends)):
        at_end[ends[index]] += sign * shares[index]
    start = 0
    while start < len(text):
        stop = word_end(text, start, len(text))
        following = max(stop, start + 1)
        while following < len(text) and text[following] <= 32:
            following += 1
        weight = 0.0
        for index in range(start + 1, following + 1):
            weight += at_end[index]
        row = len(best) - 1
        if stop > start and weight > best[row, 0]:
            while row and weight > best[row - 1, 0]:
                for column in range(3):
                    best[row, column] = best[row - 1, column]
                row -= 1
            best[row, 0], best[row, 1], best[row, 2] = weight, start, stop
        start = following


def _field_at(text: bytes, start: int) -> str:
    """The name of the header field that holds this position; empty for the decoded name and subject."""
    line = text.rfind(b"\n", 0, start) + 1
    while line and text[line] in b" \t":
        line = text.rfind(b"\n", 0, line - 1) + 1
    name, colon, _ = text[line : line + 60].partition(b":")
    return name.decode("ascii", "replace").strip().lower() if colon and name.replace(b"-", b"").isalnum() else ""


def _is_withheld(word: str, field: str, subject: str) -> bool:
    bare = word.strip(string.punctuation).casefold()
    return (
        field in _SUBJECT_FIELDS or bare in subject or any(len(part) > 3 and part in bare for part in subject.split())
    )


def strongest_words(table: TokenCounts, message: Message, most: int, for_spam: bool = True) -> list[dict[str, Any]]:
    """The words that most favour one label. None are known of a message from the fleet."""
    content = message.content
    if not isinstance(content, Content) or content.ends is None:
        return []
    sign, best = 1.0 if for_spam else -1.0, np.zeros((most + _SPARE, 3))
    _strongest_words(content.text, content.ends, table.shares(content.tokens), sign, best)
    words: dict[str, float] = {}
    for weight, start, stop in best.tolist():
        if weight <= 0 or len(words) == most:
            break
        word = content.text[int(start) : int(stop)].decode(errors="replace")
        field = (_field_at(content.text, int(start)) or "header") if start < content.body_start else ""
        if content.withheld is None or not _is_withheld(word, field, content.withheld.casefold()):
            named = word if not field or word.lower() == f"{field}:" else f"{field}: {word}"
            words.setdefault(named[:_LONGEST_WORD], round(sign * weight, 3))
    return [{"token": word, "weight": weight} for word, weight in words.items()]
