"""Settings of notifications and metrics."""

from typing import Annotated

from msgspec import Meta

from spoolwatch.config.values import Duration, Settings
from spoolwatch.events import Severity


class NotifySettings(Settings, kw_only=True, frozen=True):
    urls: Annotated[tuple[str, ...], Meta(max_length=32)] = ()
    command: tuple[str, ...] = ()
    command_timeout: Duration = Duration.parse("30s")
    # Steady spam is `info`, and is not worth waking anyone for.
    least_severity: Severity = "warning"
    per_hour: Annotated[int, Meta(ge=1, le=10_000)] = 30

    def __post_init__(self) -> None:
        program = self.command[0] if self.command else "/"
        if not program or ("/" in program and not program.startswith("/")) or "\0" in "".join(self.command):
            raise ValueError("Expected `command` to start with a program's full path, or its name on the PATH")
        if not 0 < self.command_timeout <= 3600:
            raise ValueError("Expected a `command_timeout` above 0s and up to 1h")


class MetricsSettings(Settings, kw_only=True, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    address: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
