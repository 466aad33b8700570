"""Settings of the naive Bayes that classifies labelled records."""

from spoolwatch.config.values import Estimator, Settings


class ClassSettings(Settings, kw_only=True, frozen=True):
    estimator: Estimator = "mean"
    prior: float = 1.0
    joint: tuple[tuple[str, ...], ...] = ()
