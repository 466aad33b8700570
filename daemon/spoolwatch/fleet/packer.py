"""Turns a forwarder's observations into envelopes: in the fleet's time, without bodies, and each for its subject.

It fails only as the outbox's namespace does.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import structs

from spoolwatch.detectors import clock as stream_clock
from spoolwatch.detectors.base import Detector
from spoolwatch.events import Message, Messages, Records, Traffic, Verdicts
from spoolwatch.fleet import envelopes
from spoolwatch.fleet.clocks import TOLERANCE, FleetClock
from spoolwatch.fleet.envelopes import Batch, Progress
from spoolwatch.fleet.outbox import Outbox
from spoolwatch.fleet.resends import Resends
from spoolwatch.traffic_events import (
    Attempt,
    Bounced,
    Fault,
    LoggedIn,
    LoginFailed,
    Received,
    Refused,
    Retried,
    Sent,
    Step,
)


def lesson_bodies(messages: Iterable[Message]) -> Iterator[bytes]:
    from spoolwatch.features.mail.extractor import for_fleet

    lessons = [structs.replace(for_fleet(message), delivery=False) for message in messages if message.lesson]
    return envelopes.bodies(Messages(lessons), range(len(lessons)))


def _for_owner(message: Message) -> Message:
    """The worker that scored a message hears of its moves. A lesson's tokens go to all workers apart from that."""
    return structs.replace(message, content=None) if message.lesson and not message.delivery else message


def _in_fleet_time(batch: Batch, error: float, now: float) -> Batch:
    """The times of a series are part of its data, and may be another machine's."""
    if not error or (isinstance(batch, Records) and batch.timed):
        return batch
    written = np.array(envelopes.times_of(batch), float)
    times = written - error
    # What the correction would put in the future was written while the clock was still right.
    times = np.minimum(np.where(times > now + stream_clock.TOLERANCE, written, times), now)
    if isinstance(batch, Records):
        return structs.replace(batch, times=times)
    for item, time in zip(envelopes.items_of(batch), times.tolist(), strict=True):
        item.time = time
    return batch


class Packer(Detector):
    """Stands where a source's detectors would, and finds nothing."""

    def __init__(self, origin: str, partitions: int, outbox: Outbox, resends: Resends, clock: FleetClock) -> None:
        self._origin = origin
        self._partitions = partitions
        self._outbox = outbox
        self._resends = resends
        self._clock = clock

    def detect(self, batch: Batch) -> Verdicts:
        batch = _in_fleet_time(structs.replace(batch, origin=self._origin), self._clock.error, self._clock.now())
        if isinstance(batch, Traffic):
            self._stage(structs.replace(batch, understanding=None, shared=True))
        elif isinstance(batch, Records):
            self._stage(batch)
        else:
            self._stage_mail(batch)
        return Verdicts()

    def _stage_mail(self, batch: Messages) -> None:
        from spoolwatch.features.mail.extractor import for_fleet

        sendable = (for_fleet(_for_owner(each)) for each in batch.messages)
        for_owners = [structs.replace(each, lesson=None, former_tokens=None) for each in sendable]
        self._stage(structs.replace(batch, messages=for_owners))
        delivered = (each for each in for_owners if each.delivery)
        arrivals = [structs.replace(each, content=None, shape=(), identity=b"", message_id="") for each in delivered]
        self._stage(structs.replace(batch, messages=arrivals, shared=True))
        for body in lesson_bodies(self._resends.untaught(self._origin, batch.messages)):
            self._outbox.stage(envelopes.LABELS, body)

    def _stage(self, batch: Batch) -> None:
        unsent = self._resends.unsent(batch, leeway=TOLERANCE if self._clock.error else 0.0)
        if unsent == []:
            return
        if unsent:
            batch = envelopes.selected(batch, unsent)
        times = envelopes.times_of(batch)
        if not times:
            return
        progress = self._outbox.cursor.progress.setdefault(envelopes.stream_name(batch), Progress())
        progress.items += len(times)
        progress.latest = max(progress.latest, max(times))
        if isinstance(batch, Traffic):
            by_subject = {
                envelopes.NOTICES: batch.of(Retried, Step, Refused, LoggedIn, LoginFailed, Fault).places,
                envelopes.TRAFFIC: batch.of(Sent, Bounced, Received, Attempt).places,
            }
        elif batch.shared:
            by_subject = {envelopes.TRAFFIC: list(range(len(times)))}
        else:
            by_partition = envelopes.by_partition(batch, self._partitions)
            by_subject = {envelopes.partition_subject(number): chosen for number, chosen in by_partition.items()}
        for subject, chosen in by_subject.items():
            for body in envelopes.bodies(batch, chosen):
                self._outbox.stage(subject, body)
