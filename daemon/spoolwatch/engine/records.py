"""Everything that is learned from one source of records: anomalies, regimes and classes."""

from functools import cached_property

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.config.classes import ClassSettings
from spoolwatch.engine.classes import ClassJudge
from spoolwatch.engine.regime import RegimeJudge
from spoolwatch.events import Finding, Judge, Kind, Outlook, Records, Shelf, Verdicts
from spoolwatch.packing import pack, unpack


class RecordJudge:
    def __init__(self, anomaly: AnomalySettings, classes: ClassSettings, shelf: Shelf) -> None:
        self._anomaly, self._shelf = anomaly, shelf
        self._regimes = RegimeJudge(shelf.within("regimes"))
        self._classes = ClassJudge(classes, shelf.within("classes"))
        # Whether a series, independent rows, or both have been seen. Each has its own kernels to load.
        self._forms = unpack(shelf.get(b"forms") or pack([]), set[bool])

    @cached_property
    def _series(self) -> Judge[Records]:
        from spoolwatch.engine.series import SeriesJudge

        return SeriesJudge(self._anomaly, self._shelf.within("series"))

    @cached_property
    def _rows(self) -> Judge[Records]:
        from spoolwatch.engine.rows import RowJudge

        return RowJudge(self._anomaly, self._shelf.within("rows"))

    @property
    def _parts(self) -> list[Judge[Records]]:
        return [*(self._series if timed else self._rows for timed in sorted(self._forms)), self._regimes, self._classes]

    def judge(self, batch: Records) -> Verdicts:
        if batch.timed not in self._forms:
            self._forms.add(batch.timed)
            self._shelf.put(b"forms", pack(sorted(self._forms)))
        verdicts = (self._series if batch.timed else self._rows).judge(batch)
        regimes, classes = self._regimes.judge(batch), self._classes.judge(batch)
        verdicts.regime, verdicts.class_names, verdicts.classes = regimes.regime, classes.class_names, classes.classes
        verdicts.findings = sorted(verdicts.findings + regimes.findings, key=lambda finding: finding.item)
        return verdicts

    def tick(self, now: float) -> list[Finding]:
        return [finding for part in self._parts for finding in part.tick(now)]

    def accept(self, kind: Kind, key: str | None) -> None:
        for part in self._parts:
            part.accept(kind, key)

    def outlook(self) -> Outlook:
        outlooks = [part.outlook() for part in self._parts]
        return Outlook(
            [reason for outlook in outlooks for reason in outlook.warming],
            [view for outlook in outlooks for view in outlook.regimes],
        )

    def save(self) -> None:
        for part in self._parts:
            part.save()
