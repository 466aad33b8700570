"""Naive Bayes over hashed tokens: one table of whole counts of a fixed size, read in one of two ways.

Side 0 is ham and side 1 is spam. `tokens` are distinct slots, as `Tokenizer` gives them; their order changes nothing.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from spoolwatch.config.classes import pseudo_count
from spoolwatch.events import Floats, Hashes
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Longs
from spoolwatch.models.bayes.estimators import log_probability
from spoolwatch.models.bayes.tokens import GRAM, HASH, KIND, SLOTS, WORD, Room, Texts, Tokenizer, hash_text

# A message that the model got wholly wrong adds this much to each of its tokens.
WHOLE = 1 << 14
# Amounts are multiples of this, so each is still a whole number after eight halvings.
_GRAIN = 1 << 8
# Smaller errors teach next to nothing, and would only fill the table.
_LEAST_ERROR = 0.03
# A longer message shares tokens with nearly all mail, so the more it has past this many, the less it adds in all.
_LONG_MESSAGE = 3000
# Chosen on three public corpora, where accuracy is flat around them.
_PSEUDO_COUNT = 0.3 * WHOLE
_TEMPER = 0.4
_WEIGHT_UNIT = 1024
# Past this many whole counts a slot, what other tokens left there begins to drown a new one.
_FULL = 2
# Keeps a stream of tiny messages from overflowing a count before the table is full.
_LEAST_TOKENS = 64
# Whole counts cannot be discounted: a message is counted unless its teacher has been wrong many times in a row.
_LEAST_TRUST = 0.1
# Stands for infinite odds, which JSON cannot hold.
CERTAIN = 700.0


class TokenCounts(ABC):
    """After writing to `counts` or `totals` directly, call `rebuild`."""

    def __init__(self) -> None:
        self.counts: Hashes = np.zeros((SLOTS, 2), np.uint32)
        self.totals = np.zeros(2, np.int64)

    @abstractmethod
    def assess(self, tokens: Hashes) -> tuple[float, float]:
        """The log-odds of spam, and the share of the words that the table says nothing about."""

    def assess_each(self, texts: Texts, tokenizer: Tokenizer) -> Floats:
        """A row for each message."""
        return np.array([self.assess(tokenizer.found(content)[HASH]) for content in texts.contents])

    @abstractmethod
    def shares(self, tokens: Hashes) -> Floats:
        """What each token adds to the score."""

    @abstractmethod
    def amount(self, error: float, size: int, trust: float = 1.0) -> int:
        """What a message of `size` tokens adds to each, given how far its probability was from its label."""

    @abstractmethod
    def add(self, tokens: Hashes, side: int, amount: int) -> None:
        """A negative amount takes back what was added."""

    @abstractmethod
    def rebuild(self) -> None: ...

    def full(self) -> bool:
        return False

    def halve(self) -> None:
        self.counts >>= 1
        self.totals >>= 1
        self.rebuild()

    def score(self, tokens: Hashes) -> float:
        return self.assess(_checked(tokens))[0]

    def learn(self, tokens: Hashes, spam: bool) -> int:
        """Returns the amount added, for `add` to take back."""
        tokens = _checked(tokens)
        amount = self.amount(error_of(self.assess(tokens)[0], spam), len(tokens))
        self.add(tokens, int(spam), amount)
        return amount


def _checked(tokens: Hashes) -> Hashes:
    given = np.asarray(tokens)
    if given.ndim != 1 or (given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= SLOTS)):
        raise ValueError(f"Expected tokens as one row of whole numbers from 0 to {SLOTS - 1}")
    return np.unique(given).astype(np.uint32)


def error_of(score: float, spam: bool, margin: float = 0.0) -> float:
    """The probability given to the wrong label, were the score worse by the margin."""
    return 0.5 - 0.5 * math.tanh(((score if spam else -score) - margin) / 2)


@kernel(exact=True, inline=True)
def _weight(ham: int, spam: int) -> int:
    return round(_WEIGHT_UNIT * math.log((spam + _PSEUDO_COUNT) / (ham + _PSEUDO_COUNT)))


@kernel(inline=True)
def _say(token: int) -> int:
    return 1 if token & GRAM else 2


@kernel(inline=True)
def _tempered(total: int, size: int) -> float:
    return _TEMPER * total / _WEIGHT_UNIT / math.sqrt(size + 1)


@kernel
def _add_weighted(counts: Hashes, weights: NDArray[np.int16], tokens: Hashes, side: int, amount: int) -> None:
    # Two passes, so that the first one's cache misses overlap.
    for token in tokens:
        counts[token, side] = max(0, int(np.int64(counts[token, side])) + amount)
    for token in tokens:
        weights[token] = _weight(counts[token, 0], counts[token, 1])


@kernel
def _assess_weighted(weights: NDArray[np.int16], tokens: Hashes) -> tuple[float, float]:
    """Sums whole numbers, so the order of the tokens cannot matter."""
    total = 0
    size = 0
    words = 0
    unseen = 0
    for index in range(len(tokens)):  # compiles to a faster loop than iterating does
        token = tokens[index]
        weight = np.int64(weights[token])
        say = _say(token)
        is_word = token & KIND == WORD
        total += int(say * weight)
        size += say
        # Counted without a branch, which could not be predicted.
        words += is_word
        unseen += is_word & (weight == 0)
    return _tempered(total, size), unseen / max(words, 1)


@kernel
def _assess_each_weighted(weights: NDArray[np.int16], texts: bytes, bounds: Longs, room: Room, rows: Floats) -> None:
    for number in range(len(rows)):
        count = hash_text(texts, bounds[2 * number], bounds[2 * number + 1], bounds[2 * number + 2], room)
        rows[number] = _assess_weighted(weights, room.found[HASH][:count])


@kernel
def _score_without(counts: Hashes, tokens: Hashes, side: int, amount: int) -> float:
    total = 0
    size = 0
    for index in range(len(tokens)):
        token = tokens[index]
        ham = int(np.int64(counts[token, 0]))
        spam = int(np.int64(counts[token, 1]))
        weight = _weight(ham, max(0, spam - amount)) if side else _weight(max(0, ham - amount), spam)
        total += _say(token) * weight
        size += _say(token)
    return _tempered(total, size)


def _dilution(size: int) -> float:
    return (_LONG_MESSAGE / max(size, _LONG_MESSAGE)) ** 2


def _in_grains(error: float, size: int) -> int:
    return _GRAIN * round(error * _dilution(size) * WHOLE / _GRAIN) if error >= _LEAST_ERROR else 0


class WeightedBayes(TokenCounts):
    """Each message adds its prediction error to its tokens, and the sum of log count ratios is tempered.

    Tokens overlap, so the sum is divided by the root of their number; words and pairs have twice the say of grams.
    """

    def __init__(self) -> None:
        super().__init__()
        self._weights = np.zeros(SLOTS, np.int16)

    def assess(self, tokens: Hashes) -> tuple[float, float]:
        return _assess_weighted(self._weights, tokens)

    def assess_each(self, texts: Texts, tokenizer: Tokenizer) -> Floats:
        rows = np.empty((len(texts.contents), 2))
        _assess_each_weighted(self._weights, texts.joined, texts.bounds, tokenizer.room_for(texts.longest), rows)
        return rows

    def shares(self, tokens: Hashes) -> Floats:
        say = np.where(tokens & GRAM, 1.0, 2.0)
        return np.asarray(self._weights.take(tokens) * say * (_TEMPER / _WEIGHT_UNIT / math.sqrt(say.sum() + 1)))

    def score_without(self, tokens: Hashes, side: int, amount: int) -> float:
        """The score of a message, leaving out the amount that it has added itself."""
        if not amount:
            return self.assess(tokens)[0]
        return _score_without(self.counts, tokens, side, amount)

    def amount(self, error: float, size: int, trust: float = 1.0) -> int:
        return _in_grains(error * trust, size)

    def further_amount(self, error: float, size: int, added: int) -> int:
        """What raises a message that has added some already to the amount for this error."""
        return _in_grains(error - added / WHOLE / _dilution(size), size)

    def add(self, tokens: Hashes, side: int, amount: int) -> None:
        _add_weighted(self.counts, self._weights, tokens, side, amount)
        self.totals[side] += amount * max(len(tokens), _LEAST_TOKENS)

    def full(self) -> bool:
        return bool(self.totals[0] + self.totals[1] > _FULL * WHOLE * SLOTS)

    def rebuild(self) -> None:
        self._weights[:] = 0
        used = np.flatnonzero(self.counts.view(np.uint64)).astype(np.uint32)
        _add_weighted(self.counts, self._weights, used, 0, 0)


@kernel(exact=True)
def _log_chances(seen: NDArray[np.int64], total: float, pseudo: float, chances: Floats) -> None:
    for index in range(len(seen)):
        chances[index] = log_probability(float(seen[index]), total, 2.0, pseudo)


class BernoulliBayes(TokenCounts):
    """The textbook form, over single words: each word learned so far counts, whether present or absent.

    The score is 0 while a class has no message, and where maximum likelihood rules out both.
    """

    def __init__(self, estimator: str = "mean", prior: float = 1.0) -> None:
        super().__init__()
        self._pseudo = pseudo_count(estimator, prior)
        self._words_by_count = np.zeros((2, 1), np.int64)

    def assess(self, tokens: Hashes) -> tuple[float, float]:
        words = tokens[tokens & KIND == WORD]
        present = self._known(words)
        unseen = 1 - len(present) / len(words) if len(words) else 0.0
        if not self.totals.all():
            return 0.0, unseen
        ham, spam = (self._log_joint(side, present[:, side]) for side in (0, 1))
        if ham == spam:
            return 0.0, unseen
        return max(-CERTAIN, min(spam - ham, CERTAIN)), unseen

    def shares(self, tokens: Hashes) -> Floats:
        counts = self.counts[tokens].astype(np.int64)
        ham, spam = (self._chances(side, counts[:, side].copy()).clip(-CERTAIN) for side in (0, 1))
        return np.where((tokens & KIND == WORD) & counts.any(axis=1), spam - ham, 0.0)

    def amount(self, error: float, size: int, trust: float = 1.0) -> int:
        return 1 if trust >= _LEAST_TRUST else 0

    def add(self, tokens: Hashes, side: int, amount: int) -> None:
        words = tokens[tokens & KIND == WORD]
        self._tally(self._known(words), -1)
        self.counts[words, side] = np.maximum(self.counts[words, side].astype(np.int64) + amount, 0)
        self.totals[side] += amount
        self._tally(self._known(words), 1)

    def rebuild(self) -> None:
        self._words_by_count[:] = 0
        self._tally(self.counts[self.counts.any(axis=1)], 1)

    def _known(self, words: Hashes) -> Hashes:
        counts = self.counts[words]
        return counts[counts.any(axis=1)]

    def _tally(self, counts: Hashes, change: int) -> None:
        if (most := int(counts.max(initial=0))) >= self._words_by_count.shape[1]:
            self._words_by_count = np.pad(self._words_by_count, ((0, 0), (0, most)))
        np.add.at(self._words_by_count, (np.arange(2), counts), change)

    def _chances(self, side: int, seen: NDArray[np.int64]) -> Floats:
        chances = np.empty(len(seen))
        _log_chances(seen, float(self.totals[side]), self._pseudo, chances)
        return chances

    def _log_joint(self, side: int, seen: Hashes) -> float:
        """Words that share a count share a probability, so the sum runs over counts and not over the vocabulary."""
        present = np.bincount(seen, minlength=self._words_by_count.shape[1])
        absent = self._words_by_count[side] - present
        here = np.flatnonzero(present)
        away = np.flatnonzero(absent)
        total = self.totals[side]
        likelihood = present[here] @ self._chances(side, here) + absent[away] @ self._chances(side, total - away)
        return float(math.log(total) + likelihood)
