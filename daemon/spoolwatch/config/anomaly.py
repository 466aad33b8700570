"""Settings of the mixture that scores records and the shape of mail."""

from spoolwatch.config.values import Rate, Settings


class AnomalySettings(Settings, kw_only=True, frozen=True):
    false_alert_rate: Rate = 1e-4
