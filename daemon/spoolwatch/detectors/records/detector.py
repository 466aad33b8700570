"""Prepares a series for the detectors that score records, and tells what no single record shows.

Independent rows go straight to those detectors.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Self

import numpy as np

from spoolwatch import registry
from spoolwatch.detectors.base import Context, Detector, group_of
from spoolwatch.detectors.records.crowds import Crowds
from spoolwatch.detectors.records.fields import FieldWatch
from spoolwatch.detectors.records.key_silence import KeySilence
from spoolwatch.detectors.records.requests import RequestLogs
from spoolwatch.events import DetectorStatus, Finding, Records, Rejections, Verdicts


class RecordDetector(Detector):
    def __init__(self, context: Context, scorers: Sequence[registry.DetectorType]) -> None:
        namespace = context.namespace
        self._scorers = group_of(scorers, context)
        self._keys = KeySilence(namespace.within("key silence"), context.is_own_key)
        self._fields = FieldWatch(namespace.within("field watch"), context.memory)
        self._requests = RequestLogs(namespace.within("requests"), group_of(scorers[:1], context.within("windows")))
        self._crowds = Crowds(namespace.within("crowds"))

    @classmethod
    def create(cls, context: Context) -> Self:
        return cls(context, registry.RECORD_SCORERS)

    def detect(self, batch: Records) -> Verdicts:
        return self._detect_in_series(batch) if batch.timed else self._scorers.detect(batch)

    def reject(self, batch: Rejections) -> list[Finding]:
        return [finding for item, each in enumerate(batch.rejections) for finding in self._keys.reject(each, item)]

    def tick(self, now: float) -> list[Finding]:
        return self._crowds.flush(self._scorers.tick(now) + self._keys.tick(now))

    def rewind(self, now: float) -> None:
        self._scorers.rewind(now)

    def accept(self, kind: str, key: str | None) -> None:
        for each in (key, *self._crowds.accept(kind, key)):
            if kind == "silence":
                self._keys.accept(each)
                self._fields.accept(each)
            else:
                self._scorers.accept(kind, each)
                self._requests.accept(kind, each)

    def status(self) -> DetectorStatus:
        status = self._scorers.status()
        status.counters = self._fields.counters()
        status.is_by_minute = self._requests.has_windows
        return status

    def save(self) -> None:
        for part in (self._scorers, self._keys, self._fields, self._requests, self._crowds):
            part.save()

    def _detect_in_series(self, batch: Records) -> Verdicts:
        heard = self._keys.follow(batch)
        followed = self._fields.follow(batch)
        judged = self._requests.judge(batch, heard.paces)
        verdicts = self._score(followed.batches)
        for finding in verdicts.findings:
            if judged.is_request[finding.item]:
                finding.severity = "info"
        findings = heard.findings + followed.findings + judged.findings + verdicts.findings
        verdicts.findings = self._crowds.gather(sorted(findings, key=lambda finding: finding.item), batch.times)
        return verdicts

    def _score(self, batches: list[Records]) -> Verdicts:
        """One verdict on consecutive batches."""
        parts = [self._scorers.detect(batch) for batch in batches]
        if len(parts) == 1:
            return parts[0]
        whole = Verdicts()
        for part, start in zip(parts, accumulate((len(batch.times) for batch in batches), initial=0), strict=False):
            for finding in part.findings:
                finding.item += start
            whole.findings += part.findings
        for column in ("anomaly_score", "flagged", "regime"):
            arrays = [getattr(part, column) for part in parts]
            if all(array is not None for array in arrays):
                setattr(whole, column, np.concatenate(arrays))
        return whole
