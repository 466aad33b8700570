"""Regimes of a stream of records, per key: which one it is in, and when a move into a rare one has lasted.

Records with no numeric field stay in one regime.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from spoolwatch.detectors.anomalies.fields import Fields
from spoolwatch.detectors.base import Context, Detector
from spoolwatch.detectors.keyed_state import KeyedState, MemoryBudget
from spoolwatch.detectors.lifecycle import NOTHING
from spoolwatch.detectors.regimes.records import incidents, tracking
from spoolwatch.detectors.regimes.records.state import BLOCK, RECORD_REGIMES, REGIMES, Key, Scratch
from spoolwatch.detectors.regimes.records.summaries import KeySummary
from spoolwatch.events import DetectorStatus, Ints, Records, RegimeView, Verdicts
from spoolwatch.state.arrays import Arrays
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

MOST_VIEWS = 20

_SHOWN = Component("shown regimes", 1, {"shown": list[str | None]})


class _CachedView(NamedTuple):
    state: bytes
    """What it was made from, so that an idle key costs nothing."""
    view: RegimeView


class RegimeDetector(Detector):
    """Raises `regime` incidents on records, and describes the regimes of a few keys."""

    def __init__(self, namespace: Namespace, memory: MemoryBudget | None = None) -> None:
        self._namespace = namespace.open(_SHOWN)
        self._fields = Fields(namespace.within("fields"))
        self._keys = KeyedState(namespace.within("keys"), RECORD_REGIMES, memory)
        self._shown = unpack(self._namespace.get(b"shown") or pack([]), list[str | None])
        self._saved_shown = self._shown
        self._views: dict[str | None, _CachedView] = {}
        self._scratch = Scratch.fresh()
        self._fit_fields()

    @classmethod
    def create(cls, context: Context) -> Self:
        return cls(context.namespace, context.memory)

    def detect(self, batch: Records) -> Verdicts:
        return self.detect_after(batch, [])

    def detect_after(self, batch: Records, earlier: Sequence[Verdicts]) -> Verdicts:
        """In a series, a move that began with an `anomaly` incident adds to that one and opens none of its own."""
        if self._fields.admit(batch):
            self._fit_fields()
        rows = len(batch.times)
        values = self._fields.values(batch)
        regimes = np.zeros(rows, np.int32)
        verdicts = Verdicts(regime=regimes)
        if not rows:
            return verdicts
        anomalous = np.zeros(rows, np.bool_)
        for each in earlier:
            if batch.timed and each.flagged is not None:
                anomalous |= each.flagged
        if len(self._shown) < MOST_VIEWS:
            self._show([*self._shown, *self._first_keys(batch)])
        eventful = []
        for turn in self._keys.in_turns(batch.keys, rows):
            part = tracking.Batch(turn, values, batch.times, batch.timed, anomalous)
            for item, event in self._follow(part, regimes):
                key = batch.key_of(item)
                if finding := KeySummary(key, self._keys.peek(key), self._fields.numeric).finding(event, item):
                    verdicts.findings.append(finding)
                eventful.append(item)
        verdicts.findings.sort(key=lambda finding: finding.item)
        self._show([*map(batch.key_of, sorted(eventful, reverse=True)), *self._shown])
        return verdicts

    def accept(self, kind: str, key: str | None) -> None:
        head = _head(self._keys.peek(key))
        if head.incident.flags and kind == ("anomaly" if head.is_part_of_anomaly else "regime"):
            incidents.adopt_sojourn(_head(self._keys.edit(key)))

    def status(self) -> DetectorStatus:
        """Keys with an open incident come first, then those that had one most recently, then the first seen."""
        shown = {key: self._keys.peek(key) for key in self._shown}
        rows = {key: row for key, row in shown.items() if _head(row).regimes}
        order = sorted(rows, key=lambda key: not _head(rows[key]).incident.flags)
        self._views = {key: self._view(key, rows[key]) for key in order}
        status = DetectorStatus(regimes=[cached.view for cached in self._views.values()])
        steps = max((_head(row).steps for row in rows.values()), default=0)
        if steps < incidents.WARM_UP:
            whose = " of a key" if any(rows) else ""
            status.warming.append(
                f"Regime alerts need {incidents.WARM_UP * BLOCK} records{whose}; {steps * BLOCK} so far."
            )
        return status

    def save(self) -> None:
        self._keys.save()
        if self._shown != self._saved_shown:
            self._namespace.put(b"shown", pack(self._shown))
            self._saved_shown = self._shown

    def _follow(self, part: tracking.Batch, regimes: Ints) -> Iterator[tuple[int, int]]:
        """Each record that has an event, and the event, while the key's state is still as of that record."""
        tables = self._keys.tables
        by_regime = tables["emissions"].reshape(len(tables["key"]), -1, REGIMES)
        kernel_tables = tracking.Tables(tables["key"], tables["fields"], by_regime)
        means = np.empty(tables["fields"].shape[1])
        place = -1
        while True:
            place, event = tracking.follow(kernel_tables, part, place + 1, regimes, means, self._scratch)
            if event == NOTHING:
                return
            yield int(part.turn.rows[place]), event

    def _first_keys(self, batch: Records) -> list[str | None]:
        if batch.keys is None:
            return [None]
        _, first_rows = np.unique(batch.keys.codes, return_index=True)
        return [batch.key_of(row) for row in np.sort(first_rows)[:MOST_VIEWS]]

    def _show(self, keys: list[str | None]) -> None:
        self._shown = list(dict.fromkeys(keys))[:MOST_VIEWS]

    def _view(self, key: str | None, row: Arrays) -> _CachedView:
        state = row["key"].tobytes()
        cached = self._views.get(key)
        if cached and cached.state == state:
            return cached
        return _CachedView(state, KeySummary(key, row, self._fields.numeric).view())

    def _fit_fields(self) -> None:
        fields = max(len(self._fields.numeric), 1)
        self._keys.widen(fields=fields, emissions=fields * REGIMES)


def _head(row: Arrays) -> Key:
    key: Key = row["key"][0]
    return key
