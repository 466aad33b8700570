"""Scores records that have a time, each against the baseline of its key, with daily and weekly seasonality.

No value and no time makes it fail: a missing or infinite value is left out, and a record that nothing can be said
about scores 0.
"""

import numpy as np

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.detectors.anomalies.fields import Fields, rate_of
from spoolwatch.detectors.anomalies.incidents import new_results
from spoolwatch.detectors.anomalies.summaries import Entry, findings_of
from spoolwatch.detectors.base import Detector
from spoolwatch.detectors.keyed_state import KeyedState, MemoryBudget
from spoolwatch.detectors.lifecycle import REPORTED
from spoolwatch.detectors.series.allowance import CENSUS, Census, count_keys
from spoolwatch.detectors.series.baseline import BASELINES, Readings, Tables, group_count
from spoolwatch.detectors.series.blame import Blame
from spoolwatch.detectors.series.field import WARM_UP, Reading
from spoolwatch.detectors.series.relation import RelationReading
from spoolwatch.detectors.series.scoring import Batch, adopt_incident, follow
from spoolwatch.events import DetectorStatus, Records, Verdicts
from spoolwatch.models.stats.seasonality import DAY, WEEK
from spoolwatch.state.arrays import StoredRecord
from spoolwatch.state.namespace import Namespace
from spoolwatch.wording import counted

_KEYS_SAMPLED = 20
_FARTHEST_TIME = 1e15


class SeriesDetector(Detector):
    """Raises `anomaly` incidents on timed records."""

    def __init__(self, settings: AnomalySettings, namespace: Namespace, memory: MemoryBudget | None = None) -> None:
        self._stated_rate = settings.false_alert_rate or 0.0
        self._fields = Fields(namespace.within("fields"))
        self._baselines = KeyedState(namespace.within("baselines"), BASELINES, memory)
        self._census = StoredRecord[Census](namespace.within("census"), CENSUS)
        self._fit_fields()

    def detect(self, batch: Records) -> Verdicts:
        if self._fields.admit(batch):
            self._fit_fields()
        rows = len(batch.times)
        times = np.fmin(np.fmax(batch.times, -_FARTHEST_TIME), _FARTHEST_TIME)
        cells = self._fields.cells(batch)
        results = new_results(rows)
        entries: dict[int, list[Entry]] = {}
        trails = {}
        keys_reporting = count_keys(self._census.record, times, batch.keys)
        for turn in self._baselines.in_turns(batch.keys, rows):
            tables = Tables(**self._baselines.tables)
            part = Batch(turn, times, keys_reporting, cells, float(batch.utc_offset), self._stated_rate)
            place = -1
            while (place := follow(tables, part, place, self._readings, results)) < len(turn.rows):
                row = int(turn.rows[place])
                blame = Blame(tables, turn.slots[row], self._readings, self._fields)
                if results.events[row] == REPORTED:
                    entries[row] = blame.entries(batch, row, cells.values[row])
                trails[row] = blame.trails()
        findings = findings_of(batch, results.events, "record", entries.__getitem__)
        for finding in findings:
            if trails.get(finding.item):
                finding.evidence["series"] = trails[finding.item]
        return Verdicts(findings, results.scores, results.flagged)

    def accept(self, kind: str, key: str | None) -> None:
        if kind == "anomaly":
            (slot,) = self._baselines.slots([key])
            adopt_incident(Tables(**self._baselines.tables), int(slot), True)

    def status(self) -> DetectorStatus:
        """Speaks for the best-known of a few keys: with many, some key is always new."""
        names = self._fields.numeric
        if not names:
            return DetectorStatus()
        baselines = [self._baselines.peek(key) for key in self._baselines.some_keys(_KEYS_SAMPLED) or [None]]
        counts = np.max([baseline["numeric"]["count"] for baseline in baselines], axis=0)
        age = max(baseline["key"]["clock"][0] for baseline in baselines)
        warming = self._baselines.losses()
        # A counter gave only its first values, before its rate took their place.
        awaited = (name for name, count in zip(names, counts, strict=True) if count < WARM_UP)
        if young := [name for name in awaited if rate_of(name) not in names]:
            others = f" and {counted(len(young) - 3, 'other field')}" if young[3:] else ""
            warming.append(f"Anomalies in {', '.join(young[:3])}{others} need {WARM_UP} values of each first.")
        if age < 3 * DAY:
            warming.append("The daily rhythm needs three days of records.")
        if age < 2 * WEEK:
            warming.append("The weekly rhythm needs two weeks of records.")
        return DetectorStatus(warming)

    def save(self) -> None:
        self._baselines.save()
        self._census.save()

    def _fit_fields(self) -> None:
        numeric = len(self._fields.numeric)
        groups = group_count(numeric)
        categorical = len(self._fields.categorical)
        self._baselines.widen(numeric=numeric, seasons=numeric, trails=numeric, groups=groups, categorical=categorical)
        self._readings = Readings(Reading.zeros(numeric), RelationReading.zeros(groups), np.zeros(categorical))
