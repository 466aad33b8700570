"""Settings of notifications and metrics."""

from spoolwatch.config.values import Settings


class NotifySettings(Settings, kw_only=True, frozen=True):
    urls: tuple[str, ...] = ()
    command: tuple[str, ...] = ()


class MetricsSettings(Settings, kw_only=True, frozen=True):
    port: int | None = None
