"""What every detector is, and how several make one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spoolwatch.config import Config
from spoolwatch.detectors.keyed_state import MemoryBudget
from spoolwatch.events import DetectorStatus, Finding, Rejections, Verdicts
from spoolwatch.registry import DetectorType, resolve
from spoolwatch.state.namespace import Namespace

if TYPE_CHECKING:
    from spoolwatch.detectors.logins.profiles import Profiles
    from spoolwatch.detectors.spam.classifier import Classifier

_COLUMNS = ("anomaly_score", "flagged", "regime", "spam_score", "spam", "classes")


@dataclass(frozen=True)
class Context:
    """All that a detector can be built from."""

    settings: Any
    """The settings of the source that it watches."""
    config: Config
    namespace: Namespace
    """Where it stores its state. No other detector uses it."""
    memory: MemoryBudget
    classifier: Callable[[], Classifier]
    """Gives the one that all mail shares, which is loaded at the first call."""
    profiles: Callable[[], Profiles]
    """Likewise, those that all logs share."""
    is_own_key: Callable[[str], bool] = lambda _key: True
    """False for a record key that a fleet has since given to another worker."""

    def within(self, name: str) -> Context:
        return replace(self, namespace=self.namespace.within(name))


class Detector:
    """Scores, decides, then learns. How the input is cut into batches, saved and reloaded changes no result.

    The times of mail and of log events have been through the stream's clock. Only `detect` has to be written.
    """

    @classmethod
    def create(cls, context: Context) -> Self:
        """Passes the constructor its namespace. A detector that needs more overrides this."""
        return cls(context.namespace)  # type: ignore[call-arg]

    def detect(self, batch: Any) -> Verdicts:
        raise NotImplementedError

    def reject(self, batch: Rejections) -> list[Finding]:
        """What follows from items that could not be used."""
        return []

    def detect_after(self, batch: Any, earlier: Sequence[Verdicts]) -> Verdicts:
        """In a group: with the verdicts of the members before it on the same batch."""
        return self.detect(batch)

    def lane_of(self, batch: Any) -> Hashable:
        """Only batches of one lane may be joined into one."""
        return None

    def tick(self, now: float) -> list[Finding]:
        """All input up to `now` has been seen: what follows from nothing more having come."""
        return []

    def rewind(self, now: float) -> None:
        """Times that were given earlier have turned out to lie ahead of this one, which is right."""

    def skip(self, now: float) -> None:
        """Input up to `now` is known to be missing, so nothing follows from its absence."""

    def accept(self, kind: str, key: str | None) -> None:
        """The operator says that this incident is the new normal. It may be another detector's."""

    def status(self) -> DetectorStatus:
        return DetectorStatus()

    def save(self) -> None:
        """Puts what changed in the namespace; a commit follows."""


class Group(Detector):
    """Detectors that each see the whole batch, and whose verdicts fill different columns."""

    def __init__(self, members: Sequence[Detector]) -> None:
        self.members = list(members)

    def detect(self, batch: Any) -> Verdicts:
        parts: list[Verdicts] = []
        for member in self.members:
            parts.append(member.detect_after(batch, parts))
        return merged(parts)

    def reject(self, batch: Rejections) -> list[Finding]:
        return [finding for member in self.members for finding in member.reject(batch)]

    def lane_of(self, batch: Any) -> Hashable:
        return tuple(member.lane_of(batch) for member in self.members)

    def tick(self, now: float) -> list[Finding]:
        return [finding for member in self.members for finding in member.tick(now)]

    def rewind(self, now: float) -> None:
        for member in self.members:
            member.rewind(now)

    def skip(self, now: float) -> None:
        for member in self.members:
            member.skip(now)

    def accept(self, kind: str, key: str | None) -> None:
        for member in self.members:
            member.accept(kind, key)

    def status(self) -> DetectorStatus:
        whole = DetectorStatus()
        for member in self.members:
            status = member.status()
            whole.warming += status.warming
            whole.regimes += status.regimes
            whole.agreement += status.agreement
            whole.junk_like += status.junk_like
            whole.counters += status.counters
            whole.is_by_minute |= status.is_by_minute
        return whole

    def save(self) -> None:
        for member in self.members:
            member.save()


def group_of(types: Iterable[DetectorType], context: Context) -> Group:
    return Group([resolve(each.code).create(context.within(each.name) if each.name else context) for each in types])


def merged(parts: Sequence[Verdicts]) -> Verdicts:
    """Several verdicts on one batch. Scores that have their own times are put together in the order of those."""
    findings = [finding for part in parts for finding in part.findings]
    whole = Verdicts(sorted(findings, key=lambda finding: finding.item))
    for part in parts:
        whole.class_names = whole.class_names or part.class_names
        for column in _COLUMNS:
            if getattr(whole, column) is None:
                setattr(whole, column, getattr(part, column))
    if timed := [part for part in parts if part.times is not None]:
        order = np.argsort(np.concatenate([part.times for part in timed]), kind="stable")
        for column in ("times", "anomaly_score", "flagged"):
            setattr(whole, column, np.concatenate([getattr(part, column) for part in timed])[order])
    return whole


def renumbered(findings: list[Finding], items: Sequence[int]) -> list[Finding]:
    """Findings about some items of a batch, numbered by those items' places in the whole."""
    for finding in findings:
        finding.item = items[finding.item]
    return findings
