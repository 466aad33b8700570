"""Settings, their defaults and their validation: a module per section of the file, and here the file as a whole."""

from collections import Counter
from pathlib import Path

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.config.notify import MetricsSettings, NotifySettings
from spoolwatch.config.postfix import PostfixSettings
from spoolwatch.config.records import RecordSettings
from spoolwatch.config.spam import SpamSettings
from spoolwatch.config.spools import MaildirSettings, MboxSettings
from spoolwatch.config.values import Duration, Settings

AnySource = MaildirSettings | MboxSettings | RecordSettings | PostfixSettings


class Config(Settings, kw_only=True, frozen=True):
    state_dir: Path
    alert_log: Path
    sources: tuple[AnySource, ...]
    retention: Duration = Duration.parse("90d")
    keep_subjects: bool = True
    spam: SpamSettings = SpamSettings()
    mail_anomaly: AnomalySettings = AnomalySettings()
    notify: NotifySettings = NotifySettings()
    metrics: MetricsSettings = MetricsSettings()

    def __post_init__(self) -> None:
        for name, uses in Counter(source.name for source in self.sources).items():
            if uses > 1:
                raise ValueError(f"sources: {uses} are named {name!r}; each needs a name of its own")


def type_of(source: AnySource) -> str:
    return str(source.__struct_config__.tag)
