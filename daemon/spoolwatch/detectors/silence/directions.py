"""`silence` in a mail log: of all mail, and of the inbound and the outbound apart."""

import math

import numpy as np

from spoolwatch.detectors.arrivals import openings_in
from spoolwatch.detectors.base import Group, renumbered
from spoolwatch.detectors.silence.detector import SilenceDetector
from spoolwatch.events import DetectorStatus, Finding, Flags, Floats, Traffic, Verdicts
from spoolwatch.state.namespace import Namespace

_DIRECTIONS = ("inbound", "outbound")
# How many messages a direction may still miss once mail has resumed.
_GRACE = 15.0


class LogSilenceDetector(Group):
    """One direction is told only while the other's mail goes on, and so shows that it is no silence of all."""

    def __init__(self, namespace: Namespace) -> None:
        self._all = SilenceDetector(namespace)
        self._directions = {name: SilenceDetector(namespace.within(name), name) for name in _DIRECTIONS}
        super().__init__([self._all, *self._directions.values()])

    def detect(self, batch: Traffic) -> Verdicts:
        items, attempts = openings_in(batch)
        times = np.array([attempt.time for attempt in attempts], float)
        directions = np.fromiter([attempt.direction for attempt in attempts], object, len(attempts))
        of_all = self._all.follow(times, np.ones(len(times), bool))
        resumed = [finding.item for finding in of_all if finding.ends]
        was_told = self._directions["inbound"].is_silent
        apart = {name: _follow(each, times, directions == name, resumed) for name, each in self._directions.items()}
        findings = [finding for finding in of_all if finding.ends or not _is_open(apart["inbound"], finding, was_told)]
        return Verdicts(renumbered([*findings, *apart["inbound"], *apart["outbound"]], items))

    def tick(self, now: float) -> list[Finding]:
        findings = self._all.tick(now)
        return [] if self._directions["inbound"].is_silent else findings

    def status(self) -> DetectorStatus:
        return self._all.status()


def _follow(detector: SilenceDetector, times: Floats, are_mail: Flags, resumed: list[int]) -> list[Finding]:
    """`resumed` are the arrivals that each ended a silence of all mail."""
    findings = []
    start = 0
    for end in [*resumed, len(times)]:
        for finding in detector.follow(times[start:end], are_mail[start:end]):
            finding.item += start
            finding.time = float(times[finding.item])  # only then is it known that other mail goes on
            findings.append(finding)
        if end < len(times) and not detector.is_silent:
            detector.excuse(math.inf)
            detector.follow(times[end : end + 1], np.zeros(1, bool))
            detector.excuse(_GRACE)
        start = end
    return findings


def _is_open(findings: list[Finding], other: Finding, at_first: bool) -> bool:
    """Whether their incident is, at the other finding's item. Without inbound mail, all of it is often silent."""
    earlier = [finding for finding in findings if finding.item < other.item]
    return not earlier[-1].ends if earlier else at_first
