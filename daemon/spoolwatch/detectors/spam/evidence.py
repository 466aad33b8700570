"""A score as readable words with weights. Each pair and gram is credited to the word in which it ends."""

import string
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from spoolwatch.events import Message
from spoolwatch.models.bayes.token_counts import TokenCounts
from spoolwatch.models.bayes.tokens import Content, word_starts

_LONGEST_WORD = 60
# These hold the subject as it was sent, perhaps encoded.
_SUBJECT_FIELDS = ("subject", "thread-topic")
# A word may come several times, in different pairs.
_CANDIDATES = 2
_BLANKS = bytes(range(ord(" ") + 1))


def _field_at(header: bytes, start: int) -> str:
    """The name of the field that holds this position. The last two lines are the decoded name and subject."""
    if (lines_left := header.count(b"\n", start)) <= 2:
        return "subject" if lines_left == 1 else "from"
    line = header.rfind(b"\n", 0, start) + 1
    while line and header[line] in b" \t":
        line = header.rfind(b"\n", 0, line - 1) + 1
    name, colon, _ = header[line : line + 60].partition(b":")
    return name.decode().lower() if colon and name.replace(b"-", b"").isalnum() else "header"


def _is_withheld(word: str, field: str, subject: str) -> bool:
    bare = word.strip(string.punctuation).casefold()
    return (
        field in _SUBJECT_FIELDS or bare in subject or any(len(part) > 3 and part in bare for part in subject.split())
    )


def weighed_words(table: TokenCounts, content: Content, for_spam: bool) -> Iterator[tuple[str, float]]:
    """The words that favour one label, the strongest first."""
    text = content.text
    starts = word_starts(text)
    sign = 1.0 if for_spam else -1.0
    tokens, ends = content.tokens_and_ends()
    owners = np.searchsorted(starts, ends) - 1
    weights = sign * np.bincount(owners, table.shares(tokens), len(starts))
    favouring = np.flatnonzero(weights > 0)
    for number in favouring[np.argsort(-weights[favouring], kind="stable")].tolist():
        start = starts[number]
        stop = starts[number + 1] if number + 1 < len(starts) else None
        word = text[start:stop].strip(_BLANKS).decode(errors="replace")
        field = _field_at(text[: content.body_start], start) if start < content.body_start else ""
        if content.withheld is None or not _is_withheld(word, field, content.withheld.casefold()):
            named = word if not field or word.lower() == f"{field}:" else f"{field}: {word}"
            yield named[:_LONGEST_WORD], float(sign * weights[number])


def strongest_words(table: TokenCounts, message: Message, most: int, for_spam: bool = True) -> list[dict[str, Any]]:
    """None are known of a message from the fleet."""
    words: dict[str, float] = {}
    if isinstance(message.content, Content):
        for word, weight in islice(weighed_words(table, message.content, for_spam), _CANDIDATES * most):
            words[word] = words.get(word, 0.0) + weight
    strongest = sorted(words.items(), key=lambda each: -abs(each[1]))[:most]
    return [{"token": word, "weight": round(weight, 3)} for word, weight in strongest]


def example_of(message: Message, score: float, tokens: list[dict[str, Any]]) -> dict[str, Any]:
    """A message as the evidence of an alert lists it."""
    named = {"path": message.place, "from": message.sender, "subject": message.subject}
    return named | {"score": round(score, 2), "tokens": tokens}
