"""What the classifier remembers of its lessons: a record of each, a sample to review, and each mailbox's reputation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from spoolwatch.detectors.spam.labels import HAM, SPAM
from spoolwatch.events import Hashes, Label
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

MOST_RECORDS = 2_000_000
SAMPLE_SIZE = 2048
# Once the sample is full, at least one lesson in this many enters it, so it follows the mail.
_RAREST_ENTRY = 8
# Bounds the sample's memory. The few messages with more tokens are read again each time.
_MOST_TOKENS_CACHED = 4096
# Each day sweeps one part of the records.
_SWEEPS = 16
# A mailbox may go against the model by this many whole errors in a row. A campaign is learned in one or two.
_MOST_DISSENT = 3.0
_FORGIVENESS = 0.95
# While others have taught only about this many of a side, the model is often wrong, and only a gross error is dissent.
_FEW_LESSONS = 10


class Review(NamedTuple):
    """An earlier lesson that a later one caused to be learned further."""

    slot: bytes
    serial: int
    amount: int


class LessonRecord(Struct, array_like=True, gc=False):
    """The word that holds on one message, and all that is needed to take it back."""

    label: Label | None
    rank: int
    day: int
    serial: int = 0
    checksum: int = 0
    halvings: int = 0
    """How often the table had been halved. The amounts are as of then."""
    amount: int = 0
    discounted: bool = False
    slot: bytes = b""
    """In the sample."""
    reviews: list[Review] = []


class LessonRecords:
    """By message identity."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._cache: dict[bytes, LessonRecord | None] = {}

    def refresh(self) -> None:
        self._cache.clear()

    def get(self, identity: bytes) -> LessonRecord | None:
        stored = self._namespace.get(identity)
        return unpack(stored, LessonRecord) if stored else None

    def cached(self, identity: bytes) -> LessonRecord | None:
        """For the sample's records, which each fit of the threshold reads. It is not to be changed."""
        if identity not in self._cache:
            if len(self._cache) > 2 * SAMPLE_SIZE:
                self._cache.clear()
            self._cache[identity] = self.get(identity)
        return self._cache[identity]

    def put(self, identity: bytes, record: LessonRecord) -> None:
        self._cache.pop(identity, None)
        self._namespace.put(identity, pack(record))

    def delete(self, identity: bytes) -> None:
        self._cache.pop(identity, None)
        self._namespace.delete(identity)

    def sweep(self, day: int, horizon_days: float) -> None:
        """Drops records that are past the horizon or, the oldest first, past the limit. Their counts stay."""
        width = 256 // _SWEEPS
        for first_byte in range(day % _SWEEPS * width, (day % _SWEEPS + 1) * width):
            records = self._namespace.items(bytes([first_byte]))
            by_age = sorted((unpack(stored, LessonRecord).day, key) for key, stored in records)
            for position, (learned, identity) in enumerate(by_age):
                if day - learned > horizon_days or position < len(by_age) - MOST_RECORDS // 256:
                    self.delete(identity)


class Sampled(Struct, array_like=True):
    identity: bytes
    tokens: Hashes


_SLOTS_OF_SIDE = [[bytes([side]) + position.to_bytes(2) for position in range(SAMPLE_SIZE)] for side in (HAM, SPAM)]


class Sample:
    """The tokens of a random sample of each side's lessons."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._cache: dict[bytes, Sampled | None] = {}

    def refresh(self) -> None:
        self._cache.clear()

    def offer(self, side: int, number: int, identity: bytes, tokens: Hashes) -> bytes:
        """The slot that the side's lesson of this number took, if any."""
        if number < SAMPLE_SIZE:
            position = number * 1265 % SAMPLE_SIZE  # near the golden ratio, so that neighbours in time lie apart
        else:
            position = int.from_bytes(identity[-4:]) % min(number + 1, _RAREST_ENTRY * SAMPLE_SIZE)
        if position >= SAMPLE_SIZE:
            return b""
        slot = _SLOTS_OF_SIDE[side][position]
        self._cache.pop(slot, None)
        self._namespace.put(slot, pack(Sampled(identity, np.sort(tokens))))
        return slot

    def at(self, slot: bytes) -> Sampled | None:
        if slot in self._cache:
            return self._cache[slot]
        stored = self._namespace.get(slot)
        sampled = unpack(stored, Sampled) if stored else None
        if sampled is None or len(sampled.tokens) <= _MOST_TOKENS_CACHED:
            self._cache[slot] = sampled
        return sampled

    def after(self, side: int, slot: bytes) -> tuple[bytes, Sampled] | None:
        """The next slot of the side that is taken, going round."""
        for start in (slot + b"\0", b""):
            for found, stored in self._namespace.items(bytes([side]), start):
                return found, unpack(stored, Sampled)
        return None

    def of_side(self, side: int) -> Iterator[tuple[bytes, Sampled]]:
        """By slot, which mixes old and new."""
        return ((slot, sampled) for slot in _SLOTS_OF_SIDE[side] if (sampled := self.at(slot)))

    def vacate(self, slot: bytes, identity: bytes) -> None:
        if (sampled := self.at(slot)) and sampled.identity == identity:
            self._cache.pop(slot, None)
            self._namespace.delete(slot)


class Reputation(Struct, array_like=True):
    """How far one mailbox's folders are believed."""

    lessons: list[int]
    """By side."""
    dissent: float = 0.0

    @property
    def trust(self) -> float:
        return max(0.0, 1 - self.dissent / _MOST_DISSENT)

    def hear(self, side: int, error: float, all_lessons: list[int]) -> None:
        by_others = min(every - own for every, own in zip(all_lessons, self.lessons, strict=True))
        self.lessons[side] += 1
        if error > 0.5 + 0.5 * _FEW_LESSONS / (_FEW_LESSONS + by_others):
            self.dissent += error * self.trust
        else:
            self.dissent *= _FORGIVENESS
