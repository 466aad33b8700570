"""Judges mail: each delivery's spam score and shape, the stream's regime and each mailbox's traffic.

A message is scored before its own lesson is learned. One that is only a lesson is not traffic and raises nothing.
"""

import time

import numpy as np

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.engine.classifier import Classifier, tokens_of
from spoolwatch.engine.flow import Flow, FlowJudge
from spoolwatch.engine.rows import RowJudge
from spoolwatch.engine.spam_evidence import strongest_words
from spoolwatch.engine.spam_incidents import SpamIncidents
from spoolwatch.events import Finding, Kind, Message, Messages, Outlook, Records, Shelf, Verdicts

SHAPE = ("size", "recipients", "links", "attachments", "hops", "hour", "unseen words %")
_WORDS_SHOWN = 5


class MailJudge:
    def __init__(self, classifier: Classifier, settings: AnomalySettings, shelf: Shelf) -> None:
        self._classifier = classifier
        self._spam = SpamIncidents(shelf.within("spam"))
        self._shapes = RowJudge(settings, shelf.within("shapes"), "message")
        self._flow = FlowJudge(shelf.within("flow"))

    def judge(self, batch: Messages) -> Verdicts:
        messages, count = batch.messages, len(batch.messages)
        verdicts = Verdicts([], np.zeros(count), np.zeros(count, bool), np.zeros(count, np.int32))
        verdicts.spam_score, verdicts.spam = np.zeros(count), np.zeros(count, bool)
        times = np.array([message.time for message in messages], float)
        self._judge_shapes(messages, self._classify(messages, verdicts), verdicts)
        if len(delivered := np.flatnonzero([message.delivery for message in messages])):
            flow = self._flow.judge(Flow(times[delivered], verdicts.spam[delivered], verdicts.anomaly_score[delivered]))
            verdicts.regime[delivered] = flow.regime
            verdicts.findings += _placed(flow.findings, delivered.tolist())
        verdicts.flagged |= verdicts.spam
        verdicts.findings.sort(key=lambda finding: finding.item)
        return verdicts

    def tick(self, now: float) -> list[Finding]:
        self._classifier.age(now)
        self._spam.tick(now)
        return self._flow.tick(now)

    def accept(self, kind: Kind, key: str | None) -> None:
        if kind == "spam":
            self._spam.accept()
        self._shapes.accept(kind, key)
        self._flow.accept(kind, key)

    def outlook(self) -> Outlook:
        flow = self._flow.outlook()
        return Outlook([*self._classifier.warming(), *self._shapes.outlook().warming, *flow.warming], flow.regimes)

    def save(self) -> None:
        self._spam.save()
        self._shapes.save()
        self._flow.save()

    def _classify(self, messages: list[Message], verdicts: Verdicts) -> dict[int, tuple[float, ...]]:
        """Returns the shape of each delivery that could be read, by item."""
        classifier, shapes = self._classifier, {}
        for item, message in enumerate(messages):
            if message.delivery:
                self._spam.watch(message.time)
            if message.content is None:
                continue
            if message.delivery:
                score, unseen = classifier.table.assess(tokens_of(message))
                verdicts.spam_score[item] = score
                if score > classifier.threshold:
                    verdicts.spam[item] = True
                    words = strongest_words(classifier.table, message, _WORDS_SHOWN)
                    verdicts.findings.append(self._spam.spam(message, item, score, words))
                shapes[item] = (*message.shape, time.localtime(message.time).tm_hour, 100 * unseen)
            if message.lesson:
                classifier.teach(message, message.lesson)
        return shapes

    def _judge_shapes(self, messages: list[Message], shapes: dict[int, tuple[float, ...]], verdicts: Verdicts) -> None:
        if not (items := list(shapes)):
            return
        times = np.array([messages[item].time for item in items], float)
        judged = self._shapes.judge(Records(SHAPE, np.array(list(shapes.values()), float), times, timed=False))
        verdicts.anomaly_score[items], verdicts.flagged[items] = judged.anomaly_score, judged.flagged
        verdicts.findings += _placed(judged.findings, items)


def _placed(findings: list[Finding], items: list[int]) -> list[Finding]:
    """Points findings about some of a batch's items at their places in the whole batch."""
    for finding in findings:
        finding.item = items[finding.item] if finding.item >= 0 else -1
    return findings
