"""What is told from the content of mail: each delivery's spam score and shape, and from those the stream's regime.

A message is scored before its own lesson is learned. One that is only a lesson raises nothing, and nor does one that
was delivered out of its recipient's sight, as to Junk.
"""

import math
from itertools import chain
from typing import Self

import numpy as np
from msgspec import Struct

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.detectors.arrivals import arrivals_in
from spoolwatch.detectors.base import Context, Detector, Group, renumbered
from spoolwatch.detectors.regimes.mail.detector import MailRegimeDetector, ScoredMail
from spoolwatch.detectors.rows.detector import RowDetector
from spoolwatch.detectors.spam.classifier import Classifier
from spoolwatch.detectors.spam.evidence import example_of
from spoolwatch.detectors.spam.filtering import Filtering
from spoolwatch.detectors.spam.findings import SpamFindings
from spoolwatch.events import DetectorStatus, Finding, Flags, Floats, Message, Messages, Records, Verdicts
from spoolwatch.models.stats.seasonality import DAY_HOURS, HOUR, utc_offset
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

SHAPE = ("size", "recipients", "links", "attachments", "hops", "hour", "unseen words %")

# The first messages to be given an hour lie this many hours apart.
_SPREAD_MESSAGES = 8
_SPREAD_GAP = 7


class _HoursGiven(Struct, array_like=True):
    last_hour: int = 0
    messages: int = 0


_HOURS = Component("shape hours", 1, {"hours": _HoursGiven})


class _HourField(Detector):
    """The hour of day as a field of a message's shape.

    The mixture takes rows to be independent, and would find each turn of the clock strange. So only an hour's first
    message has the field, and the first few that have it are spread around the clock.
    """

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace.open(_HOURS)
        self._saved = self._namespace.get(b"hours") or pack(_HoursGiven())
        self._given = unpack(self._saved, _HoursGiven)

    def value_at(self, time: float) -> float:
        given = self._given
        least_gap = 1 if given.messages >= _SPREAD_MESSAGES else _SPREAD_GAP
        if abs(time // HOUR - given.last_hour) < least_gap:
            return math.nan
        given.last_hour = int(time // HOUR)
        given.messages += 1
        return (time + utc_offset(time)) // HOUR % DAY_HOURS

    def save(self) -> None:
        if (packed := pack(self._given)) != self._saved:
            self._namespace.put(b"hours", packed)
            self._saved = packed


class _Classified(Struct):
    scores: Floats
    spam: Flags
    out_of_sight: set[int]
    shapes: dict[int, tuple[float, ...]]
    """By item, of each delivery that could be read."""
    findings: list[Finding]


class MailDetector(Group):
    """Raises `spam`, `anomaly` and `regime` incidents on mail. A fleet's worker ages the classifier by itself."""

    def __init__(
        self, classifier: Classifier, settings: AnomalySettings, namespace: Namespace, ages: bool = True
    ) -> None:
        self._classifier = classifier
        self._ages = ages
        self._spam = SpamFindings(classifier, namespace.within("spam"))
        self._shapes = RowDetector(settings, namespace.within("shapes"), noun="message", calibrated=True)
        self._hours = _HourField(namespace.within("hours"))
        self._regimes = MailRegimeDetector(namespace.within("regimes"))
        self._filtering = Filtering(namespace.within("filtering"))
        super().__init__([self._spam, self._filtering, self._shapes, self._hours, self._regimes])

    @classmethod
    def create(cls, context: Context) -> Self:
        config = context.config
        return cls(context.classifier(), config.mail_anomaly, context.namespace, ages=not config.is_worker)

    def detect(self, batch: Messages) -> Verdicts:
        messages = batch.messages
        times = np.array([message.time for message in messages], float)
        counted = np.zeros(len(messages), bool)
        counted[arrivals_in(batch).items] = True
        if counted.any():
            self._spam.note_delivery(float(times[counted].min()))
        classified = self._classify(messages, batch.history)
        counted[list(classified.out_of_sight)] = False
        findings = classified.findings
        anomaly = np.zeros(len(messages))
        flagged = np.zeros(len(messages), bool)
        regimes = np.zeros(len(messages), np.int32)
        if shaped := list(classified.shapes):
            shapes = np.fromiter(chain.from_iterable(classified.shapes.values()), float).reshape(-1, len(SHAPE))
            verdicts = self._shapes.detect(Records(SHAPE, shapes, times[shaped], False))
            anomaly[shaped] = verdicts.anomaly_score
            flagged[shaped] = verdicts.flagged
            for finding in renumbered(verdicts.findings, shaped):
                item = finding.item
                if finding.ends or item not in classified.out_of_sight:
                    findings.append(_as_odd_shape(finding, messages[item], float(classified.scores[item])))
        if delivered := [item for item, message in enumerate(messages) if message.delivery]:
            mail = ScoredMail(times[delivered], classified.spam[delivered], anomaly[delivered], counted[delivered])
            verdicts = self._regimes.detect(mail)
            assert verdicts.regime is not None
            regimes[delivered] = verdicts.regime
            findings += renumbered(verdicts.findings, delivered)
        findings.sort(key=lambda finding: finding.item)
        return Verdicts(findings, anomaly, flagged | classified.spam, regimes, classified.scores, classified.spam)

    def tick(self, now: float) -> list[Finding]:
        if self._ages:
            self._classifier.age(now)
        return super().tick(now)

    def status(self) -> DetectorStatus:
        status = super().status()
        status.warming = self._classifier.warming() + status.warming
        return status

    def _classify(self, messages: list[Message], is_history: bool) -> _Classified:
        classifier = self._classifier
        threshold = classifier.threshold
        classified = _Classified(np.zeros(len(messages)), np.zeros(len(messages), bool), set(), {}, [])
        for item, message in enumerate(messages):
            if not message.delivery:
                self._follow_move(message, threshold)
            elif message.content is None:
                if not self._filtering.delivered(message, None, is_history):
                    classified.out_of_sight.add(item)
            else:
                self._score(message, item, threshold, is_history, classified)
            if message.lesson:
                classifier.teach(message, message.lesson)
                threshold = classifier.threshold
        return classified

    def _score(self, message: Message, item: int, threshold: float, is_history: bool, classified: _Classified) -> None:
        assessment = self._classifier.assess(message)
        score = assessment.score
        classified.scores[item] = score
        is_spam = _verdict(score, threshold)
        percent_unseen = math.nan if is_spam is None else 100 * assessment.unseen
        hour = math.nan if message.misdated else self._hours.value_at(message.time)
        classified.shapes[item] = (*message.shape, hour, percent_unseen)
        if is_spam:
            classified.spam[item] = True
        if not self._filtering.delivered(message, is_spam, is_history):
            classified.out_of_sight.add(item)
        elif is_spam:
            classified.findings.append(self._spam.finding(message, item, score))

    def _follow_move(self, message: Message, threshold: float) -> None:
        filing = message.filing
        if filing is None or message.rejected:
            return
        if filing.move != "filed":
            self._filtering.moved(message, filing)
        elif message.content is not None:
            score = self._classifier.assess(message).score
            self._filtering.filed(message, filing, _verdict(score, threshold))


def _verdict(score: float, threshold: float) -> bool | None:
    return score > threshold if threshold < math.inf else None


def _as_odd_shape(finding: Finding, message: Message, spam_score: float) -> Finding:
    """One odd message wakes nobody: a stream of them is a regime."""
    finding.severity = "info"
    if finding.summary:
        finding.evidence["messages"] = [example_of(message, spam_score, [])]
    return finding
