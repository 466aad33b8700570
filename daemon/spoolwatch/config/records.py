"""Settings of the `records` source."""

from pathlib import Path

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.config.classes import ClassSettings
from spoolwatch.config.values import SourceSettings


class RecordSettings(SourceSettings, kw_only=True, frozen=True, tag="records"):
    path: Path
    time: str | None = None
    label: str | None = None
    key: str | None = None
    ignore: tuple[str, ...] = ()
    anomaly: AnomalySettings = AnomalySettings()
    classes: ClassSettings = ClassSettings()
