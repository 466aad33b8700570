"""The latest events of all keys of one kind, kept as evidence."""

from array import array
from collections import deque
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar
from zlib import crc32

import numpy as np

from spoolwatch.events import Hashes
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

MOST_RECENT = 10_000


class Keyed(Protocol):
    @property
    def key(self) -> str | None: ...
    @property
    def time(self) -> float: ...
    @property
    def delay(self) -> float: ...


Seen = TypeVar("Seen", bound=Keyed)


def recent_component(name: str, version: int, event_type: object) -> Component:
    """Each value is a run of events, and whether each one's contact was new."""
    return Component(name, version, {"runs": tuple[list[event_type], list[bool]]})  # type: ignore[valid-type]


def checksums(texts: Sequence[str]) -> Hashes:
    return np.fromiter(map(crc32, map(str.encode, texts)), np.uint32, len(texts))


class RecentEvents(Generic[Seen]):
    """A save appends what has come since the last, under the number of events so far."""

    def __init__(self, namespace: Namespace, component: Component) -> None:
        self._namespace = namespace.open(component)
        self.events: list[Seen] = []
        self._new: list[bool] = []
        self._keys = array("I")
        self._run_ends: deque[int] = deque()
        self._total = 0
        for end, run in self._namespace.items():
            events, new = unpack(run, component.values["runs"])
            self.extend(events, new, checksums([event.key or "" for event in events]))
            self._total = int.from_bytes(end)
            self._run_ends.append(self._total)
        self._saved = self._total

    def extend(self, events: Sequence[Seen], new: Sequence[bool], keys: Hashes) -> None:
        if len(self.events) > MOST_RECENT * 9 // 8:
            del self.events[:-MOST_RECENT]
            del self._new[:-MOST_RECENT]
            del self._keys[:-MOST_RECENT]
        self.events += events
        self._new += new
        self._keys.frombytes(keys.tobytes())
        self._total += len(events)

    def leading_to(self, last: int, start: float, end: float) -> tuple[list[Seen], list[bool]]:
        """An event, counted back from the latest as -1, after those of its key that fall between two times."""
        last += len(self.events)
        first = max(0, last + 1 - MOST_RECENT)
        keys = np.frombuffer(self._keys, np.uint32)
        own = (np.flatnonzero(keys[first:last] == keys[last]) + first).tolist()
        kept = [at for at in own if start <= self.events[at].time <= end] + [last]
        return [self.events[at] for at in kept], [self._new[at] for at in kept]

    def save(self) -> None:
        unsaved = min(self._total - self._saved, MOST_RECENT)
        if not unsaved:
            return
        self._namespace.put(self._total.to_bytes(8), pack((self.events[-unsaved:], self._new[-unsaved:])))
        self._run_ends.append(self._total)
        self._saved = self._total
        while self._run_ends[0] <= self._total - MOST_RECENT:
            self._namespace.delete(self._run_ends.popleft().to_bytes(8))
