"""Scores independent rows, each against the baseline of its key.

A baseline raises nothing until it has seen a few tens of rows. Its scores before that are numbers all the same.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.detectors.anomalies.fields import Cells, Fields, cells_at, fields_in_use
from spoolwatch.detectors.anomalies.incidents import (
    Results,
    is_holding,
    needs_summary,
    new_results,
    quiet_records,
    step_record,
)
from spoolwatch.detectors.anomalies.summaries import Cause, Entry, categorical_entry, findings_of, numeric_entry
from spoolwatch.detectors.base import Detector
from spoolwatch.detectors.keyed_state import KeyedState, MemoryBudget, Turn
from spoolwatch.detectors.lifecycle import ADOPTED, REPORTED, is_open
from spoolwatch.detectors.rows.adoption import remember_flagged, take_as_normal
from spoolwatch.detectors.rows.baseline import (
    BASELINES,
    BLOCK_FIELDS,
    Baseline,
    Key,
    Scratch,
    Tables,
    new_scratch,
    parts_in_use,
)
from spoolwatch.detectors.rows.blame import IN_CONTEXT, MOST_CAUSES, WORTH_NAMING, find_causes
from spoolwatch.detectors.rows.learning import learn, renew
from spoolwatch.detectors.rows.scoring import assess, is_in_remote_group, on_its_side
from spoolwatch.detectors.rows.worst_rows import WorstRows
from spoolwatch.events import DetectorStatus, Records, Verdicts
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array
from spoolwatch.state.namespace import Namespace
from spoolwatch.wording import counted

FALSE_ALERT_RATE = 1e-4
WARM_ROWS = 30
_KEYS_LOOKED_AT = 50


class _Rules(NamedTuple):
    threshold: float
    memory: float
    quiet: int
    lasting: int


@kernel
def _step_incident(key: Key, rarity: float, flagged: bool, rules: _Rules) -> int:
    """The worst row so far is always reported."""
    if not is_open(key.incident):
        key.worst_rarity = 0.0
    event = step_record(key.incident, flagged, rules.quiet, rules.lasting)
    if flagged and rarity > key.worst_rarity:
        key.worst_rarity = rarity
        return ADOPTED if event == ADOPTED else REPORTED
    return event


@kernel
def _detect(
    tables: Tables,
    turn: Turn,
    cells: Cells,
    rules: _Rules,
    scratch: Scratch,
    results: Results,
    causes: Array[Cause],
    first: int,
) -> int:
    """From the turn's `first` row up to one that has `causes`. Returns its place in the turn, or the turn's end."""
    for place in range(first, len(turn.rows)):
        at = turn.rows[place]
        slot = turn.slots[at]
        key = tables.key[slot, 0]
        numeric, categorical = fields_in_use(cells, at, key.numeric_fields, key.categorical_fields)
        has_new_fields = numeric > key.numeric_fields or categorical > key.categorical_fields
        key.numeric_fields = numeric
        key.categorical_fields = categorical
        baseline = Baseline(key, *parts_in_use(tables, slot))
        if has_new_fields and key.rows > 0:
            renew(baseline, scratch.spare_block)

        row = cells_at(cells, at, numeric, categorical)
        assessment = assess(baseline, row, scratch)
        flagged = key.rows >= WARM_ROWS and (
            assessment.rarity > rules.threshold or is_in_remote_group(baseline, scratch, assessment, rules.lasting)
        )
        event = _step_incident(key, assessment.rarity, flagged, rules)
        results.scores[at] = on_its_side(assessment.score, rules.threshold, flagged)
        results.rarities[at] = assessment.rarity
        results.flagged[at] = flagged
        results.events[at] = event

        if flagged:
            remember_flagged(baseline, row)
        if needs_summary(event):
            find_causes(baseline, row, scratch, causes)
        if event == ADOPTED:
            take_as_normal(baseline, scratch, rules.lasting, True)
        else:
            learn(baseline, row, scratch, assessment, rules.threshold, rules.memory)
        if needs_summary(event):
            return place
    return len(turn.rows)


@kernel
def _accept(tables: Tables, slot: int, scratch: Scratch, lasting: int) -> None:
    baseline = Baseline(tables.key[slot, 0], *parts_in_use(tables, slot))
    take_as_normal(baseline, scratch, lasting, is_holding(baseline.key.incident))
    baseline.key.worst_rarity = 0.0


class RowDetector(Detector):
    """`noun` is what summaries call a row.

    The usual score ranks rows best, but is a rate only for light-tailed fields. The `calibrated` one always is.
    """

    def __init__(
        self,
        settings: AnomalySettings,
        namespace: Namespace,
        memory: MemoryBudget | None = None,
        noun: str = "record",
        calibrated: bool = False,
    ) -> None:
        rate = settings.false_alert_rate or FALSE_ALERT_RATE
        self._rules = _Rules(
            -math.log10(rate), float(settings.memory_rows), quiet_records(rate), settings.new_normal_rows
        )
        self._noun = noun
        self._calibrated = calibrated
        self._fields = Fields(namespace.within("fields"))
        self._worst_rows = WorstRows(namespace.within("worst rows"))
        self._baselines = KeyedState(namespace.within("baselines"), BASELINES, memory)
        self._fit_fields()

    def detect(self, batch: Records) -> Verdicts:
        if self._fields.admit(batch):
            self._fit_fields()
        rows = len(batch.times)
        cells = self._fields.cells(batch)
        results = new_results(rows)
        causes = Cause.zeros(MOST_CAUSES)
        entries: dict[int, list[Entry]] = {}
        for turn in self._baselines.in_turns(batch.keys, rows):
            tables = Tables(**self._baselines.tables)
            go_on = partial(_detect, tables, turn, cells, self._rules, self._scratch, results, causes)
            place = -1
            while (place := go_on(place + 1)) < len(turn.rows):
                row = int(turn.rows[place])
                entries[row] = [self._entry(cause, batch, row) for cause in self._worth_naming(list(causes))]
        findings = findings_of(batch, results.events, self._noun, entries.__getitem__)
        self._worst_rows.retell(findings, results.rarities)
        return Verdicts(findings, results.rarities if self._calibrated else results.scores, results.flagged)

    def accept(self, kind: str, key: str | None) -> None:
        if kind == "anomaly" and self._peek(key).has_flagged_row:
            (slot,) = self._baselines.slots([key])
            _accept(Tables(**self._baselines.tables), slot, self._scratch, self._rules.lasting)
            self._worst_rows.forget(key)

    def status(self) -> DetectorStatus:
        seen = int(self._peek(None).rows)
        if len(self._baselines) > 1 or not seen:
            return DetectorStatus(self._baselines.losses() + self._warming_keys())
        reason = f"Unusual {self._noun}s are flagged after {WARM_ROWS}; {counted(seen, self._noun)} so far."
        return DetectorStatus([reason] if seen < WARM_ROWS else [])

    def save(self) -> None:
        self._baselines.save()

    def _peek(self, key: str | None) -> Key:
        state: Key = self._baselines.peek(key)["key"][0]
        return state

    def _warming_keys(self) -> list[str]:
        keys = self._baselines.some_keys(_KEYS_LOOKED_AT)
        cold = sum(self._peek(key).rows < WARM_ROWS for key in keys)
        among = counted(len(keys), "key") if len(keys) == len(self._baselines) else f"the first {len(keys)} keys"
        reason = f"Unusual {self._noun}s are flagged after {WARM_ROWS} of their key: {cold} of {among} had fewer."
        return [reason] if cold else []

    def _fit_fields(self) -> None:
        numeric = len(self._fields.numeric)
        blocks = math.ceil(numeric / BLOCK_FIELDS)
        self._baselines.widen(numeric=numeric, blocks=blocks, categorical=len(self._fields.categorical))
        self._scratch = new_scratch(numeric, blocks)

    def _worth_naming(self, causes: list[Cause]) -> list[Cause]:
        """The worst, and then those that are more than chance would give among so many fields."""
        ranked = sorted((cause for cause in causes if cause.nats >= 0), key=lambda cause: -cause.nats)
        least = WORTH_NAMING + np.log(len(self._fields.numeric) + len(self._fields.categorical))
        return ranked[:1] + [cause for cause in ranked[1:] if cause.nats > least]

    def _entry(self, cause: Cause, batch: Records, row: int) -> Entry:
        if cause.is_categorical:
            return categorical_entry(self._fields.categorical[cause.field], cause, batch, row)
        usual_as = "{} in such a case" if cause.aspect == IN_CONTEXT else "{}"
        return numeric_entry(self._fields.numeric[cause.field], cause, usual_as=usual_as)
