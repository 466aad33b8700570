"""Settings, their defaults and their validation: a module per section of the file, and here the file as a whole."""

from collections import Counter
from pathlib import Path

from spoolwatch.config.anomaly import AnomalySettings
from spoolwatch.config.fleet import FleetSettings, NatsSettings
from spoolwatch.config.notify import MetricsSettings, NotifySettings
from spoolwatch.config.postfix import PostfixSettings
from spoolwatch.config.records import RecordSettings
from spoolwatch.config.spam import SpamSettings
from spoolwatch.config.spools import MaildirSettings, MboxSettings
from spoolwatch.config.values import Duration, Settings

AnySource = MaildirSettings | MboxSettings | RecordSettings | PostfixSettings | NatsSettings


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
    fleet: FleetSettings | None = None

    def __post_init__(self) -> None:
        for name, uses in Counter(source.name for source in self.sources).items():
            if uses > 1:
                raise ValueError(f"sources: {uses} are named {name!r}; each needs a name of its own")
        for source in self.sources:
            if isinstance(source, NatsSettings):
                self._check_worker(source)

    @property
    def is_worker(self) -> bool:
        return any(isinstance(source, NatsSettings) for source in self.sources)

    def _check_worker(self, source: NatsSettings) -> None:
        if self.fleet is None:
            raise ValueError("fleet: a `nats` source needs this section, with the broker's `servers`")
        if len(self.sources) > 1:
            raise ValueError("sources: a `nats` source stands alone; `spoolwatch forward` sends the others to it")
        if max(source.partitions, default=0) >= self.fleet.partitions:
            raise ValueError(f"sources[0].partitions: expected numbers from 0 to {self.fleet.partitions - 1}")


def type_of(source: AnySource) -> str:
    return str(source.__struct_config__.tag)
