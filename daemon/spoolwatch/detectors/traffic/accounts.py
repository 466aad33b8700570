"""`sender` alerts per login and `flood` alerts per mailbox, from a mail log."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Self
from zlib import crc32

import numpy as np

from spoolwatch.detectors.base import Context, Group, merged, renumbered
from spoolwatch.detectors.keyed_state import MemoryBudget
from spoolwatch.detectors.logins.profiles import Profiles
from spoolwatch.detectors.traffic.baselines import (
    LEAST_FLOOD_PEAK,
    Baselines,
    TrafficKind,
    flood_events,
    part_of_message,
)
from spoolwatch.detectors.traffic.levels import BOUNCES, MESSAGES, NETWORKS, STRANGERS, VOLUME
from spoolwatch.detectors.traffic.recent import checksums, recent_component
from spoolwatch.detectors.traffic.runs import RUNS, Run
from spoolwatch.detectors.traffic.state import Event, Introduction
from spoolwatch.detectors.traffic.summaries import network_of, summarise_logged_flood
from spoolwatch.events import Finding, Flags, Selection, Traffic, Verdicts
from spoolwatch.models.stats.seasonality import DAY
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.stored_dict import StoredDict
from spoolwatch.traffic_events import Bounced, Received, Refused, Sent

_COLLEAGUE = 0.25  # how new one of our own mailboxes can be to a login
_LEAST_SENDER_PEAK = 10.0  # a morning's replies
# A message is one decision up to this many recipients, and from a new network only up to a few.
_WIDEST_DECISION = 120
_WIDEST_IF_STRANGE = 4
_LURE = 1.5  # what a colleague counts for, who is written to from a new network
_FORGED = 1.5  # and a message under a forged sender
_MOST_RUNS = 4096
_LONGEST_QUIET = 2 * DAY

_SENDER = TrafficKind[Sent | Bounced](
    "sender", "outgoing mail", _LEAST_SENDER_PEAK, recent_component("recent sending", 1, Sent | Bounced)
)
_FLOOD = TrafficKind(
    "flood", "incoming mail", LEAST_FLOOD_PEAK, recent_component("recent receipts", 1, Received), summarise_logged_flood
)


def _as_sent(refusal: Refused) -> Sent:
    sent = Sent(refusal.time, 0.0, refusal.account, "", refusal.client, refusal.sender, refusal.recipient, 1, False)
    sent.is_refused = True
    sent.is_from_new_network = refusal.is_from_new_network
    return sent


def _outgoing(batch: Traffic) -> Selection:
    """What an account was refused is among it."""
    if not any(each.account and each.recipient for each in batch.of(Refused).events):
        return batch.of(Sent, Bounced)
    outgoing = Selection([], [])
    for at, event in zip(*batch.of(Sent, Bounced, Refused), strict=True):
        if type(event) is not Refused or (event.account and event.recipient):
            outgoing.places.append(at)
            outgoing.events.append(_as_sent(event) if type(event) is Refused else event)
    return outgoing


def _flags(values: list[bool]) -> Flags:
    """Several times as quick as `np.array`."""
    return np.frombuffer(bytes(values), bool)


@lru_cache(maxsize=4096)
def _network_checksum(client: str) -> int:
    return crc32(network_of(client).encode())


def _sender_events(seen: list[Sent | Bounced]) -> Any:
    is_sent = _flags([type(each) is Sent for each in seen])
    sent = [each for each in seen if type(each) is Sent]
    recipients = np.minimum(np.fromiter([each.recipients for each in seen], float), _WIDEST_DECISION)
    part = part_of_message(recipients)
    is_local = _flags([each.local for each in sent])
    is_strange = _flags([each.is_from_new_network for each in sent])
    volumes = 1 / np.sqrt(np.minimum(recipients[is_sent], np.where(is_strange, _WIDEST_IF_STRANGE, _WIDEST_DECISION)))
    volumes[is_local & is_strange] = _LURE
    # A client tries a refused message again and again, so only its new recipients count.
    volumes[_flags([each.is_refused for each in sent])] = 0.0
    part[is_sent] *= np.where(_flags([each.is_forged for each in sent]), _FORGED, 1.0)
    events = Event.zeros(len(seen))
    weights = events["weights"]
    weights[~is_sent, BOUNCES] = part[~is_sent]
    weights[is_sent, MESSAGES] = part[is_sent]
    weights[is_sent, VOLUME] = volumes
    weights[is_sent, NETWORKS] = 1.0
    weights[is_sent, STRANGERS] = part[is_sent] * np.where(is_local, _COLLEAGUE, 1.0)
    events["contact"][is_sent] = checksums([each.recipient for each in sent])
    events["network"][is_sent] = np.fromiter(map(_network_checksum, [each.client for each in sent]), np.uint32)
    return events


class AccountDetector(Group):
    """The two kinds go together, because whoever has written to a mailbox is no stranger to its login.

    It follows the detector of logins, and marks the refusals of known correspondents.
    """

    def __init__(
        self,
        false_alerts_per_week: float,
        bulk_senders: Collection[str],
        profiles: Profiles,
        namespace: Namespace,
        memory: MemoryBudget | None = None,
    ) -> None:
        self._logins = Baselines(_SENDER, false_alerts_per_week, namespace.within("sender"), memory)
        self._mailboxes = Baselines(_FLOOD, false_alerts_per_week, namespace.within("flood"), memory)
        self._runs = StoredDict[Run](namespace.within("runs").open(RUNS), Run, _MOST_RUNS)
        self._bulk_senders = {name.lower() for name in bulk_senders}
        super().__init__([self._logins, self._mailboxes])
        if profiles.is_empty:  # as after an upgrade from a format that had none
            profiles.learn(each for each in self._logins.recent() if isinstance(each, Sent))

    @classmethod
    def create(cls, context: Context) -> Self:
        settings = context.settings
        return cls(
            settings.false_alerts_per_week, settings.bulk_senders, context.profiles(), context.namespace, context.memory
        )

    def detect(self, batch: Traffic) -> Verdicts:
        refusals = batch.of(Refused)
        incoming, received = batch.of(Received)
        outgoing, sent = _outgoing(batch)
        parts = []
        introductions = Introduction.zeros(len(incoming))
        if incoming or refusals.places:
            arrivals = flood_events([each.sender for each in received])
            questions = _questions(refusals, incoming)
            parts.append(self._mailboxes.score(received, arrivals, questions))
            renumbered(parts[-1].findings, incoming)
            for refusal, is_known in zip(refusals.events, questions["is_known"].tolist(), strict=True):
                refusal.is_from_correspondent = is_known
            introductions["before_event"] = np.searchsorted(outgoing, incoming)
            for name in ("key", "contact", "time"):
                introductions[name] = arrivals[name]
        if outgoing or incoming:
            scored = _sender_events(sent)
            parts.append(self._logins.score(sent, scored, introductions))
            findings = self._follow_runs(sent, scored, parts[-1].findings)
            parts[-1].findings = renumbered(findings, outgoing)
        return merged(parts)

    def accept(self, kind: str, key: str | None) -> None:
        super().accept(kind, key)
        if kind == "sender" and key in self._runs.entries:
            self._runs.drop(key)

    def save(self) -> None:
        super().save()
        self._runs.save()

    def _follow_runs(self, sent: list[Sent | Bounced], scored: Any, findings: list[Finding]) -> list[Finding]:
        runs = self._runs.entries
        if not runs and not findings:
            return []
        by_item = {finding.item: finding for finding in findings}
        watched = runs.keys() | {finding.key for finding in findings}
        told = []
        for item in [at for at, event in enumerate(sent) if event.key in watched]:
            event = sent[item]
            finding = by_item.get(item)
            if event.key in runs and abs(event.time - runs[event.key].flagged_at) > _LONGEST_QUIET:
                self._runs.drop(event.key)
            run = runs.get(event.key)
            if finding and (not run or self._logins.opens_incident(item)):
                run = self._begin_run(item)
            elif run and run.is_its_owners(event):
                continue
            elif run:
                run.add(event, scored["weights"][item, STRANGERS] > 0)
            if run:
                self._runs.put(event.key, run)
            if finding and run and self._tell(run, finding, event):
                told.append(finding)
        return told

    def _begin_run(self, item: int) -> Run:
        case = self._logins.case_of(item)
        arrival = case.events[-1].time - case.events[-1].delay
        run = Run(arrival, arrival, flagged_at=arrival)
        # What it sent from home, before someone else began, is no part of it.
        strange = [at for at, each in enumerate(case.events) if isinstance(each, Sent) and each.is_from_new_network]
        start = strange[0] if len(strange) > 1 and strange[-1] >= len(case.events) - 2 else 0
        for event, is_new in zip(case.events[start:], case.new[start:], strict=True):
            run.add(event, is_new)
        run.learn_from(case)
        return run

    def _tell(self, run: Run, finding: Finding, event: Sent | Bounced) -> bool:
        """Returns whether the finding is worth an incident."""
        if finding.ends:
            self._runs.drop(event.key)
            return True
        run.flagged_at = event.time
        if self._logins.is_due_a_case(finding.item):
            run.learn_from(self._logins.case_of(finding.item))
        if event.key in self._bulk_senders and not run.is_corroborated:
            return False
        run.tell(finding)
        return True


def _questions(refusals: Selection, incoming: list[int]) -> Any:
    """Whether each refused sender has written to that mailbox before."""
    places, refused = refusals
    questions = Introduction.zeros(len(refused))
    questions["before_event"] = np.searchsorted(incoming, places)
    questions["key"] = checksums([each.recipient for each in refused])
    questions["contact"] = checksums([each.sender for each in refused])
    questions["time"] = [each.time for each in refused]
    questions["is_question"] = True
    return questions
