"""A worker's detector: the usual ones for each source that the hosts forward, whichever hosts it is on.

It fails only as those do.
"""

import secrets
from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, Self

from msgspec import Struct, structs

from spoolwatch import registry
from spoolwatch.detectors.base import Context, Detector, Group, group_of
from spoolwatch.events import (
    DetectorStatus,
    Finding,
    Incident,
    Message,
    Messages,
    Records,
    Rejections,
    Traffic,
    Verdicts,
)
from spoolwatch.fleet.envelopes import Batch, home_of, owns, partition_of, partitions_of
from spoolwatch.models.stats.seasonality import DAY
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

_ORIGIN = "forwarded_source"
_KINDS_OF_CONTENT = ("spam", "anomaly", "regime")


class _Stream(NamedTuple):
    """Mail makes two: its content goes to one worker, and its arrivals to all."""

    origin: str
    input: Literal["mail", "log", "records"]
    is_shared: bool
    shard: str = ""
    """Records of partitions that were taken over keep the detectors that another worker had for them."""

    @property
    def names(self) -> tuple[str, str]:
        """Of its namespace."""
        name = f"shared {self.input}" if self.is_shared else self.input
        return self.origin, f"{name} {self.shard}" if self.shard else name


class _Known(Struct):
    idle_days: list[tuple[_Stream, int]] = []
    """Each stream, and how many dates have begun since it was last heard. A clock that jumps ages nothing."""
    date: int = 0
    shards: dict[int, str] = {}
    """By partition."""


_FORWARDED = Component("forwarded sources", 1, {"known": _Known})


class Copy(NamedTuple):
    """A namespace of another worker's, and the names that it is to have here."""

    names: tuple[str, str]
    new_names: tuple[str, str]


class ForwardedSources:
    """The streams that a worker has detectors for."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace.open(_FORWARDED)
        self._saved = self._namespace.get(b"known") or pack(_Known())
        known = unpack(self._saved, _Known)
        self.idle_days = dict(known.idle_days)
        self.date = known.date
        self._shards = known.shards

    def shard_of(self, partition: int) -> str:
        return self._shards.get(partition, "")

    def partition_of(self, incident: Incident, partitions: int) -> int | None:
        """The one whose worker reports it. None where it is about all the mail that one worker scores."""
        origin = incident.evidence.get(_ORIGIN, "")
        inputs = {stream.input for stream in self.idle_days if stream.origin == origin}
        if "records" in inputs:
            return partition_of(incident.key or origin, partitions)
        if "mail" in inputs and incident.kind in _KINDS_OF_CONTENT:
            return None
        return partition_of(incident.key or "", partitions)

    def take_over(self, other: "ForwardedSources", partitions: Collection[int]) -> list[Copy]:
        """Gives the partitions new shards, and says which of the other's namespaces are to be copied."""
        new_shards = {other.shard_of(partition): secrets.token_hex(4) for partition in partitions}
        for partition in partitions:
            self._shards[partition] = new_shards[other.shard_of(partition)]
        copies = []
        for stream, idle_days in other.idle_days.items():
            if stream.input == "records" and stream.shard in new_shards:
                taken = stream._replace(shard=new_shards[stream.shard])
            elif stream.input == "mail" and not stream.is_shared and stream not in self.idle_days:
                taken = stream  # its baselines are of no one mailbox, so a worker that has its own keeps those
            else:
                continue
            self.idle_days[taken] = idle_days
            copies.append(Copy(stream.names, taken.names))
        return copies

    def keep_only(self, partitions: Collection[int]) -> None:
        self._shards = {partition: shard for partition, shard in self._shards.items() if partition in partitions}
        in_use = set(map(self.shard_of, partitions))
        for stream in list(self.idle_days):
            if stream.input == "records" and stream.shard not in in_use:
                self.release(stream)

    def release(self, stream: _Stream) -> None:
        del self.idle_days[stream]
        origin, name = stream.names
        self._namespace.within(origin).within(name).drop()

    def save(self) -> None:
        if (known := pack(_Known(list(self.idle_days.items()), self.date, self._shards))) != self._saved:
            self._namespace.put(b"known", known)
            self._saved = known


def _thread_of(origin: str, thread: str) -> str:
    return f"{origin}/{thread}"


def ending_of(origin: str, kind: str, key: str | None, time: float) -> Finding:
    """For an incident that would wait for a detector which has been released."""
    evidence = {"ended": "its source is no longer forwarded"}
    return Finding(time, kind, key, evidence=evidence, ends=True, thread=_thread_of(origin, ""))


class FleetDetector(Group):
    """What it has learned of a source that is no longer forwarded is released after `retention`."""

    def __init__(self, context: Context) -> None:
        assert context.config.fleet
        self._context = context
        self._fleet = context.config.fleet
        self._partitions = partitions_of(context.settings, self._fleet)
        self._sources = ForwardedSources(context.namespace)
        self._detectors = {stream: self._load(stream) for stream in self._sources.idle_days}
        self._released: set[str] = set()
        super().__init__(list(self._detectors.values()))

    @classmethod
    def create(cls, context: Context) -> Self:
        return cls(context)

    def detect(self, batch: Messages | Records | Traffic) -> Verdicts:
        if isinstance(batch, Messages) and batch.sent is not None:
            self._teach(batch.messages, batch.sent)
            return Verdicts()
        stream = self._stream_of(batch)
        self._sources.idle_days[stream] = 0
        if stream not in self._detectors:
            self._detectors[stream] = self._load(stream)
            self.members.append(self._detectors[stream])
        verdicts = self._detectors[stream].detect(batch)
        verdicts.findings = self._own(verdicts.findings, stream)
        return verdicts

    def reject(self, batch: Rejections) -> list[Finding]:
        """They do not say which source they are from."""
        return []

    def lane_of(self, batch: Records) -> Hashable:
        return self._stream_of(batch)

    def tick(self, now: float) -> list[Finding]:
        if now > 0 and now // DAY != self._sources.date:
            self._sources.date = int(now // DAY)
            self._release_idle()
        return [each for stream, detector in self._detectors.items() for each in self._own(detector.tick(now), stream)]

    def status(self) -> DetectorStatus:
        whole = DetectorStatus()
        for stream, detector in self._detectors.items():
            part = detector.status()
            whole.warming += [f"{stream.origin}: {reason}" for reason in part.warming]
            whole.agreement += part.agreement
            whole.junk_like += part.junk_like
            views = (structs.replace(view, key=view.key or stream.origin) for view in part.regimes)
            whole.regimes += [view for view in views if self._is_scored_by(stream, view.key or "")]
        whole.warming = list(dict.fromkeys(whole.warming))
        return whole

    def save(self) -> None:
        super().save()
        self._sources.save()

    def take_released(self) -> set[str]:
        """The sources of which nothing has been kept, since the last call."""
        released = self._released - {stream.origin for stream in self._detectors}
        self._released = set()
        return released

    def _stream_of(self, batch: Batch) -> _Stream:
        if isinstance(batch, Records):
            shard = self._sources.shard_of(home_of(batch, self._fleet.partitions))
            return _Stream(batch.origin, "records", batch.shared, shard)
        return _Stream(batch.origin, "mail" if isinstance(batch, Messages) else "log", batch.shared)

    def _is_scored_by(self, stream: _Stream, key: str) -> bool:
        """A shard still has the keys of partitions that have since gone elsewhere."""
        if stream.input != "records":
            return True
        partition = partition_of(key, self._fleet.partitions)
        return partition in self._partitions and self._sources.shard_of(partition) == stream.shard

    def _load(self, stream: _Stream) -> Detector:
        # Every event of a log goes to every worker, so all of its detectors are shared.
        types = [
            each
            for each in registry.DETECTORS[stream.input]
            if stream.input != "mail" or each.is_shared == stream.is_shared
        ]
        origin, name = stream.names
        context = replace(self._context, is_own_key=partial(self._is_scored_by, stream))
        return group_of(types, context.within(origin).within(name))

    def _release_idle(self) -> None:
        idle_days = self._sources.idle_days
        for stream in list(idle_days):
            idle_days[stream] += 1
            if idle_days[stream] > self._context.config.retention / DAY + 1:
                self.members.remove(self._detectors.pop(stream))
                self._sources.release(stream)
                self._released.add(stream.origin)

    def _teach(self, messages: list[Message], sent: float) -> None:
        classifier = self._context.classifier()
        classifier.age(sent)
        for message in messages:
            if message.lesson:
                classifier.teach(message, message.lesson)

    def _own(self, findings: list[Finding], stream: _Stream) -> list[Finding]:
        settings = self._context.settings
        own = [each for each in findings if not stream.is_shared or owns(settings, self._fleet, each.key)]
        for finding in own:
            if not registry.ALERT_KINDS[finding.kind].is_seen_by_spool_and_log:
                finding.thread = _thread_of(stream.origin, finding.thread)
            if finding.summary:
                finding.evidence = finding.evidence | {_ORIGIN: stream.origin}
        return own
