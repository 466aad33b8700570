"""The spam classifier that all mail shares: it scores messages, and learns from lessons and from nothing else.

Several processes may share its namespace. Each calls `refresh` when its transaction begins and `save` before it ends.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Literal

import numpy as np
from msgspec import Struct, field

from spoolwatch.config.spam import SpamSettings
from spoolwatch.detectors.spam.cutoff import HamTail, fit_tail, threshold_for
from spoolwatch.detectors.spam.labels import HAM, SPAM, put_label_counts
from spoolwatch.detectors.spam.lessons import LessonRecord, LessonRecords, Reputation, Review, Sample, Sampled
from spoolwatch.detectors.spam.token_journal import JOURNAL_VALUES, TokenJournal
from spoolwatch.events import Hashes, Label, Lesson, Message
from spoolwatch.models.bayes.token_counts import WHOLE, BernoulliBayes, TokenCounts, WeightedBayes, error_of
from spoolwatch.models.bayes.tokens import SLOTS, TOKENIZER_VERSION, Assessment, Content, Texts, Tokenizer
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

Outcome = Literal["learned", "relabelled", "forgotten", "unchanged", "outranked", "skipped"]

_RANKS = {"kept": 1, "junk": 2, "rescued": 2, "operator": 3}
# Fewer reviews leave the class that was taught last ahead, and more gain nothing.
_MOST_REVIEWS = 3
_REVIEW_MARGIN = 0.5
# Reviews would amplify a lesson that goes against the model, so only well-trusted ones enter the sample.
_SAMPLED_TRUST = 0.75
# Only their median is needed.
_SPAM_SCORED = 64
# Fitting scores the whole sample, so it waits until it costs a lesson about this many scores. A lesson that moves no
# count changes little.
_SCORES_PER_CHANGE = 64
_SCORES_PER_LESSON = 4


class _Progress(Struct):
    labels: list[int] = field(default_factory=lambda: [0, 0])
    """By side: the messages that hold the label now."""
    lessons: list[int] = field(default_factory=lambda: [0, 0])
    """By side: all that were ever learned."""
    reviewed: list[bytes] = field(default_factory=lambda: [b"", b""])
    halvings: int = 0
    date: int = 0
    day: int = 0
    """How many dates the service has seen, so that a clock that jumps ages nothing."""
    tail: HamTail | None = None
    scores_until_fit: int = 0


CLASSIFIER = Component(
    "classifier",
    1,
    {
        "progress": _Progress,
        "saves": "a big-endian count",
        "lessons": LessonRecord,
        "sample": Sampled,
        "reputations": Reputation,
        "tokenizer": TOKENIZER_VERSION,
        "slots": SLOTS,
        "whole": WHOLE,
        **JOURNAL_VALUES,
    },
)


def _side_of(label: Label | None) -> int:
    return SPAM if label == "spam" else HAM


def tokens_of(message: Message) -> Hashes:
    """A message from the fleet has its bare tokens as its content."""
    tokens: Hashes = message.content.tokens if isinstance(message.content, Content) else message.content
    return tokens


class Classifier:
    """The token table, and the record of lessons that lets each be taken back."""

    def __init__(self, settings: SpamSettings, namespace: Namespace) -> None:
        self._settings = settings
        self.table: TokenCounts = (
            WeightedBayes() if settings.model == "weighted" else BernoulliBayes(settings.estimator, settings.prior)
        )
        self._tokenizer = Tokenizer()
        self._common = namespace
        self._namespace = namespace.within(settings.model).open(CLASSIFIER)
        self._journal = TokenJournal(self.table, self._namespace.within("table"))
        self._records = LessonRecords(self._namespace.within("lessons"))
        self._sample = Sample(self._namespace.within("sample"))
        self._reputations = self._namespace.within("reputations")
        self._progress = _Progress()
        self._saves = b""
        self._changed = True
        self._revision = 0
        """Rises whenever the table may change."""
        self.refresh()

    @property
    def labels(self) -> dict[str, int]:
        return {"spam": self._progress.labels[SPAM], "ham": self._progress.labels[HAM]}

    @property
    def threshold(self) -> float:
        """A score above it is spam. Infinite until both classes have been seen."""
        ham, spam = self._progress.labels
        if not (ham and spam):
            return math.inf
        if not self._settings.fits_threshold:
            return self._settings.threshold or 0.0
        return threshold_for(self._settings.false_positive_rate, self._progress.tail or HamTail(), spam / ham)

    def warming(self) -> list[str]:
        if not (missing := [label for label, count in self.labels.items() if not count]):
            return []
        commands = " and ".join(f"`spoolwatch learn --{label}`" for label in missing)
        return [f"Nothing is flagged as spam: no {' and no '.join(missing)} has been learned yet. Use {commands}."]

    def label_of(self, message: Message) -> Label | None:
        return record.label if (record := self._records.get(message.identity)) else None

    def assess_ahead(self, texts: Texts) -> None:
        """Gives each content its assessment. One other thread may call it, while nothing is being taught."""
        rows = self.table.assess_each(texts, self._tokenizer).tolist()
        for content, (score, unseen) in zip(texts.contents, rows, strict=True):
            content.assessment = Assessment(score, unseen, self._revision)

    def assess(self, message: Message) -> Assessment:
        """By all that has been taught so far."""
        ahead = message.content.assessment if isinstance(message.content, Content) else None
        if ahead and ahead.revision == self._revision:
            return ahead
        score, unseen = self.table.assess(tokens_of(message))
        return Assessment(score, unseen, self._revision)

    def teach(self, message: Message, lesson: Lesson) -> Outcome:
        if message.content is None:
            return "skipped"
        self._revision += 1
        rank = _RANKS[lesson.teacher]
        record = self._records.get(message.identity)
        before = record.label if record else None
        if record and rank < record.rank:
            return "unchanged" if before == lesson.label else "outranked"
        if record and before == lesson.label and not (record.discounted and lesson.teacher == "operator"):
            if rank > record.rank:
                record.rank = rank
                self._records.put(message.identity, record)
            return "unchanged"
        if record and before:
            self._unlearn(message, record)
        if lesson.label:
            self._learn(message, lesson)
            return "relabelled" if before not in (None, lesson.label) else "learned"
        if lesson.teacher == "operator":
            self._records.put(message.identity, LessonRecord(None, rank, self._progress.day))
        else:
            self._records.delete(message.identity)
        return "forgotten" if before else "unchanged"

    def age(self, now: float) -> None:
        """Lets records pass the horizon. Copies that must agree call it alike, between the same lessons."""
        progress = self._progress
        if (date := int(now // 86400)) != progress.date:
            if date > progress.date:
                progress.day += 1
            progress.date = date
            self._changed = True
            self._records.sweep(progress.day, self._settings.horizon / 86400 + 1)

    def refresh(self) -> None:
        """Takes in what other processes have learned."""
        if (saves := self._namespace.get(b"saves") or b"") != self._saves:
            self._saves = saves
            self._revision += 1
            self._progress = unpack(self._namespace.get(b"progress") or b"", _Progress)
            self._journal.refresh()
            self._records.refresh()
            self._sample.refresh()
            if self._progress.tail is None and all(self._progress.labels):  # as after an upgrade
                self._fit_when_due()

    def save(self) -> None:
        if self._changed:
            self._journal.save()
            self._saves = (int.from_bytes(self._saves) + 1).to_bytes(8)
            self._changed = False
            self._namespace.put_many([(b"saves", self._saves), (b"progress", pack(self._progress))])
            put_label_counts(self._common, self._progress.labels)

    def _learn(self, message: Message, lesson: Lesson) -> None:
        progress = self._progress
        tokens = tokens_of(message)
        side = _side_of(lesson.label)
        error = error_of(self.table.assess(tokens)[0], side == SPAM)
        trust = 1.0 if lesson.teacher == "operator" else self._trust(message.mailbox or "", side, error)
        record = LessonRecord(lesson.label, _RANKS[lesson.teacher], progress.day, sum(progress.lessons) + 1)
        record.checksum = int(tokens.sum())
        record.halvings = progress.halvings
        record.amount = self.table.amount(error, len(tokens), trust)
        record.discounted = 2 * record.amount < self.table.amount(error, len(tokens))
        self._journal.add(tokens, side, record.amount)
        if isinstance(self.table, WeightedBayes):
            record.reviews = self._review(self.table, 1 - side, record.amount)
            if trust >= _SAMPLED_TRUST:
                record.slot = self._sample.offer(side, progress.lessons[side], message.identity, tokens)
        self._records.put(message.identity, record)
        progress.labels[side] += 1
        progress.lessons[side] += 1
        self._changed = True
        if record.amount and self.table.full():
            self._journal.halve()
            progress.halvings += 1
        self._fit_when_due(record.amount)

    def _fit_when_due(self, amount: int = 0) -> None:
        """Follows each lesson that is learned or taken back, so when it fits depends on nothing but the lessons."""
        progress = self._progress
        progress.scores_until_fit -= _SCORES_PER_CHANGE if amount else _SCORES_PER_LESSON
        if isinstance(self.table, WeightedBayes) and progress.scores_until_fit <= 0 and all(progress.labels):
            ham = np.fromiter(self._held_out_scores(self.table, HAM), float)
            spam = np.fromiter(islice(self._held_out_scores(self.table, SPAM), _SPAM_SCORED), float)
            progress.tail = fit_tail(ham, spam)
            progress.scores_until_fit = len(ham) + len(spam)

    def _held_out_scores(self, table: WeightedBayes, side: int) -> Iterator[float]:
        """What each sampled lesson would score if it came now, never having been learned."""
        for slot, sampled in self._sample.of_side(side):
            record = self._records.cached(sampled.identity)
            if record and record.slot == slot:
                yield table.score_without(sampled.tokens, side, self._left(record.amount, record))

    def _trust(self, mailbox: str, side: int, error: float) -> float:
        key = mailbox.encode(errors="replace")[:512]
        stored = self._reputations.get(key)
        reputation = unpack(stored, Reputation) if stored else Reputation([0, 0])
        trust = reputation.trust
        reputation.hear(side, error, self._progress.lessons)
        self._reputations.put(key, pack(reputation))
        return trust

    def _review(self, table: WeightedBayes, side: int, owed: int) -> list[Review]:
        """Learns further some lessons of this side that a lesson of the other may have undone.

        Each is raised to the error that it would have if it came now, never having been learned. Without this, error
        weighting gives all to whichever class is taught last.
        """
        reviews = []
        for _ in range(_MOST_REVIEWS):
            found = self._sample.after(side, self._progress.reviewed[side]) if owed > 0 else None
            if found is None:
                break
            slot, sampled = found
            self._progress.reviewed[side] = slot
            record = self._records.get(sampled.identity)
            if record is None or record.slot != slot:
                self._sample.vacate(slot, sampled.identity)
                continue
            own = self._left(record.amount, record)
            error = error_of(table.score_without(sampled.tokens, side, own), side == SPAM, _REVIEW_MARGIN)
            if amount := table.further_amount(error, len(sampled.tokens), own):
                self._add_to(sampled, record, amount)
                reviews.append(Review(slot, record.serial, amount))
                owed -= amount
        return reviews

    def _unlearn(self, message: Message, record: LessonRecord) -> None:
        side = _side_of(record.label)
        # After an upgrade of a parser neither may be what was learned, and taking from them would harm other counts.
        for tokens in (tokens_of(message), message.former_tokens):
            if tokens is not None and int(tokens.sum()) == record.checksum:
                self._journal.add(tokens, side, -self._left(record.amount, record))
                break
        for review in record.reviews:
            sampled = self._sample.at(review.slot)
            reviewed = self._records.get(sampled.identity) if sampled else None
            if sampled and reviewed and reviewed.serial == review.serial:
                self._add_to(sampled, reviewed, -self._left(review.amount, record))
        self._sample.vacate(record.slot, message.identity)
        self._progress.labels[side] -= 1
        self._changed = True
        self._fit_when_due(record.amount)

    def _left(self, amount: int, record: LessonRecord) -> int:
        """What halving has left of one of the record's amounts."""
        return amount >> (self._progress.halvings - record.halvings)

    def _add_to(self, sampled: Sampled, record: LessonRecord, amount: int) -> None:
        self._journal.add(sampled.tokens, _side_of(record.label), amount)
        record.amount += amount << min(self._progress.halvings - record.halvings, 40)
        self._records.put(sampled.identity, record)
