"""The keys of one kind of traffic alert: their baselines, and the findings that their events lead to."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic

import numpy as np
from msgspec import Struct

from spoolwatch.detectors.base import Detector
from spoolwatch.detectors.keyed_state import KeyedState, MemoryBudget
from spoolwatch.detectors.lifecycle import ADOPTED_IN_WORDS, CLOSED_AS_NORMAL, NOTHING, REPORTED
from spoolwatch.detectors.traffic import scoring
from spoolwatch.detectors.traffic.contacts import Contacts
from spoolwatch.detectors.traffic.levels import MESSAGES, SCALES, STRANGERS, VOLUME
from spoolwatch.detectors.traffic.recent import RecentEvents, Seen, checksums
from spoolwatch.detectors.traffic.state import KEYS, SHARED, Event, Introduction, Note, Scratch, Shared
from spoolwatch.events import DetectorStatus, Finding, Floats, Verdicts
from spoolwatch.state.arrays import StoredRecord
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.wording import duration

# A burst that any mailbox may get, such as a build server's complaints.
LEAST_FLOOD_PEAK = 25.0
# A few strangers' messages harm no one, so a mailbox needs more of them than a login does.
_FLOOD_WEIGHT = 0.4
_NO_INTRODUCTIONS = Introduction.zeros(0)


class Case(Struct, Generic[Seen]):
    """What there is to tell of a key whose latest event was flagged."""

    events: list[Seen]
    """Its events of the stretch in question, as far as they are still kept; the flagged one is last."""
    new: list[bool]
    """Whether each one's contact was new."""
    scale: float
    residuals: list[float]
    usual: list[float]
    """Per channel: the daily peak of volume at this scale, and shares of messages."""


@dataclass(frozen=True)
class TrafficKind(Generic[Seen]):
    """What sets one kind of traffic alert apart."""

    name: str
    watches: str
    """The mail that it needs to have seen, for `status`."""
    least_peak: float
    recent: Component
    summarise: Callable[[Case[Seen], Finding], None] | None = None
    """Fills in the finding's summary and evidence, unless the owner of the baselines does."""


def part_of_message(recipients: Floats) -> Floats:
    """What one recipient counts for. A message is one decision, so an invitation to 25 counts as under three."""
    return (1 + np.log(recipients) / 2) / recipients


def flood_events(senders: Sequence[str]) -> Any:
    """A mailbox's messages. One with no known sender counts as volume only."""
    events = Event.zeros(len(senders))
    events["contact"] = checksums(senders)
    weights = events["weights"]
    weights[:, VOLUME] = 1.0
    weights[:, MESSAGES] = np.where(events["contact"] != 0, _FLOOD_WEIGHT, 0.0)
    weights[:, STRANGERS] = weights[:, MESSAGES]
    return events


class Baselines(Detector, Generic[Seen]):
    """Its owner turns a batch into events for `score`, and leaves the rest of a detector's work to it."""

    def __init__(
        self, kind: TrafficKind[Seen], false_alerts_per_week: float, namespace: Namespace, memory: MemoryBudget | None
    ) -> None:
        self._kind = kind
        self._rules = scoring.Rules(float(false_alerts_per_week), kind.least_peak)
        self._contacts = Contacts(namespace.within("contacts"))
        self._keys = KeyedState(namespace.within("keys"), KEYS, memory)
        self._recent = RecentEvents[Seen](namespace.within("recent"), kind.recent)
        self._shared = StoredRecord[Shared](namespace.within("shared"), SHARED)
        self._scratch = Scratch.fresh()
        self._has_changed = False
        self._latest = scoring.Results(np.zeros(0), np.zeros(0, np.int32), Note.zeros(0))

    def score(self, seen: Sequence[Seen], events: Any, introductions: Any = _NO_INTRODUCTIONS) -> Verdicts:
        """`events` has an `Event` for each of `seen`, with its weights, contact and network. The rest is filled in."""
        numbers: dict[str | None, int] = defaultdict(count().__next__)
        codes = np.fromiter([numbers[each.key] for each in seen], np.intp, len(seen))
        times = np.fromiter([each.time for each in seen], float, len(seen))
        events["key"] = checksums([key or "" for key in numbers])[codes]
        events["time"] = times
        events["delay"] = np.fromiter([each.delay for each in seen], float, len(seen))
        slots = self._keys.slots(list(numbers))[codes]
        results = scoring.Results(np.zeros(len(seen)), np.zeros(len(seen), np.int32), Note.zeros(len(seen)))
        scoring.score_events(
            self._keys.tables["key"],
            slots,
            self._shared.record,
            self._contacts.table,
            events,
            introductions,
            self._rules,
            self._scratch,
            results,
        )
        self._has_changed = True
        self._recent.extend(seen, (events["weights"][:, STRANGERS] > 0).tolist(), events["key"])
        flagged = results.incident_events != NOTHING
        self._latest = results
        findings = [self._finding(seen[item], item) for item in np.flatnonzero(flagged).tolist()]
        return Verdicts(findings, results.scores, flagged, times=times)

    def opens_incident(self, item: int) -> bool:
        """This and the next two are about a flagged event of the latest `score`."""
        return bool(self._latest.notes[item].flags == 1)

    def is_due_a_case(self, item: int) -> bool:
        return bool(self._latest.incident_events[item] == REPORTED)

    def case_of(self, item: int) -> Case[Seen]:
        note = self._latest.notes[item]
        scale = SCALES[note.scale]
        start = min(note.opened, note.time) - min(2 * scale, note.quiet / 2)
        events, new = self._recent.leading_to(item - len(self._latest.scores), start, note.time + scale)
        return Case(events, new, scale, note.residuals.tolist(), note.usual.tolist())

    def recent(self) -> Sequence[Seen]:
        return self._recent.events

    def rewind(self, now: float) -> None:
        shared = self._shared.record
        shared.latest = min(shared.latest, now)
        self._has_changed = True

    def accept(self, kind: str, key: str | None) -> None:
        if kind == self._kind.name and self._keys.peek(key)["key"][0].window_start:
            scoring.adopt(self._keys.edit(key)["key"][0], self._shared.record, self._rules)
            self._has_changed = True

    def status(self) -> DetectorStatus:
        left = scoring.WARM_UP - self._shared.record.age
        if left <= 0:
            return DetectorStatus()
        kind = self._kind
        return DetectorStatus([f"No {kind.name} alerts until {duration(left)} more of {kind.watches} has been seen."])

    def save(self) -> None:
        if self._has_changed:
            self._keys.save()
            self._contacts.save()
            self._recent.save()
            self._shared.save()
            self._has_changed = False

    def _finding(self, flagged: Seen, item: int) -> Finding:
        quiet = float(self._latest.notes[item].quiet)
        finding = Finding(flagged.time, self._kind.name, flagged.key, item=item, quiet=quiet)
        if self._latest.incident_events[item] == CLOSED_AS_NORMAL:
            finding.ends = True
            finding.evidence = {"ended": ADOPTED_IN_WORDS}
        elif self._kind.summarise and self.is_due_a_case(item):
            self._kind.summarise(self.case_of(item), finding)
        return finding
