"""Settings of the spam classifier and of what is kept about mail."""

from spoolwatch.config.values import Duration, Settings


class SpamSettings(Settings, kw_only=True, frozen=True):
    horizon: Duration = Duration.parse("1y")
