"""What is followed of each field of each key before records are scored: whether it reports, and whether it counts."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import structs

from spoolwatch.detectors.anomalies.fields import Fields, rate_of
from spoolwatch.detectors.keyed_state import KeyedState, MemoryBudget, keyed_component
from spoolwatch.detectors.records import field_silence
from spoolwatch.detectors.records.counters import Counter, Rates
from spoolwatch.events import Column, Finding, Floats, Records
from spoolwatch.state.component import Component
from spoolwatch.state.namespace import Namespace
from spoolwatch.state.packing import pack, unpack

_FIELDS = keyed_component("reporting fields", 1, None, counters=Counter, **field_silence.TABLES)
_COUNTERS = Component("counter names", 1, {"counters": list[str]})
_KEYS_SAMPLED = 20


class Followed(NamedTuple):
    findings: list[Finding]
    batches: list[Records]
    """The same records with rates in place of counters, cut where a field of rates begins."""


class FieldWatch:
    def __init__(self, namespace: Namespace, memory: MemoryBudget) -> None:
        self._fields = Fields(namespace.within("names"))
        self._state = KeyedState(namespace.within("keys"), _FIELDS, memory)
        self._namespace = namespace.open(_COUNTERS)
        self.with_rates: list[str] = unpack(self._namespace.get(b"counters") or pack([]), list[str])
        """Every field that has been a counter, in order."""
        self._widen()

    def follow(self, batch: Records) -> Followed:
        if self._fields.admit(batch):
            self._widen()
        ordered = self._in_known_order(batch)
        findings = []
        presences = field_silence.FieldPresences(ordered)
        rates = Rates(ordered)
        for turn in self._state.in_turns(batch.keys, len(batch.times)):
            findings += presences.find_silent_fields(turn, self._state.tables)
            rates.find(turn, self._state.tables["counters"])
        has_rates = rates.found or self.with_rates  # fields only grow
        return Followed(findings, self._with(rates.values, ordered) if has_rates else [batch])

    def counters(self) -> list[str]:
        """Those that a few of the keys still have, or all where there are more keys."""
        keys = self._state.some_keys(_KEYS_SAMPLED + 1)
        if not keys or len(keys) > _KEYS_SAMPLED:
            return self.with_rates
        is_counter = np.any([self._state.peek(key)["counters"]["is_counter"] for key in keys], axis=0)
        return [name for name in self.with_rates if is_counter[self._fields.numeric.index(name)]]

    def accept(self, key: str | None) -> None:
        field_silence.accept_silent_fields(self._state.edit(key))

    def save(self) -> None:
        self._state.save()

    def _widen(self) -> None:
        numeric = len(self._fields.numeric)
        self._state.widen(counters=numeric, numeric=numeric, categorical=len(self._fields.categorical))

    def _in_known_order(self, batch: Records) -> Records:
        """A fleet's hosts may each have their own."""
        missing = Column([], np.full(len(batch.times), -1, np.int32))
        categorical = {name: batch.categorical.get(name, missing) for name in self._fields.categorical}
        values = self._fields.values(batch)
        return structs.replace(batch, numeric=self._fields.numeric, values=values, categorical=categorical)

    def _with(self, rates: Floats, batch: Records) -> list[Records]:
        is_counter = ~np.isnan(rates)
        values = np.where(is_counter, np.nan, batch.values)
        rates[np.isinf(rates)] = np.nan
        positions = {name: index for index, name in enumerate(batch.numeric)}
        first_rows = {
            name: int(is_counter[:, index].argmax())
            for name, index in positions.items()
            if name not in self.with_rates and is_counter[:, index].any()
        }
        batches = []
        for start, end in pairwise(sorted({0, *first_rows.values(), len(values)})):
            self.with_rates += [name for name, row in first_rows.items() if row == start]
            rows = slice(start, end)
            part = batch.part(rows)
            part.numeric += tuple(map(rate_of, self.with_rates))
            counted = rates[rows].take(np.array([positions[name] for name in self.with_rates], int), axis=1)
            part.values = np.hstack([values[rows], counted])
            batches.append(part)
        if first_rows:
            self._namespace.put(b"counters", pack(self.with_rates))
        return batches
