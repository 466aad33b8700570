"""Settings of the spam classifier."""

import math
from typing import Literal

from spoolwatch.config.values import Duration, Estimator, Settings


class SpamSettings(Settings, kw_only=True, frozen=True):
    model: Literal["weighted", "bernoulli"] = "weighted"
    threshold: float | None = None
    """None leaves it to the model."""
    estimator: Estimator = "mean"
    prior: float = 1.0
    horizon: Duration = Duration.parse("1y")

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise ValueError(f"Expected `threshold` to be a finite number, got {self.threshold}")
        if not 0 < self.prior < math.inf:
            raise ValueError(f"Expected `prior` above 0, got {self.prior}")
        if self.estimator == "map" and self.prior < 1:
            raise ValueError(f"Expected `prior` of at least 1 with the map estimator, got {self.prior}")
        if self.model == "weighted" and (self.estimator, self.prior) != ("mean", 1.0):
            raise ValueError("Expected `model: bernoulli` where `estimator` or `prior` is set")
        if self.horizon < 86400:
            raise ValueError("Expected `horizon` of at least 1d")
