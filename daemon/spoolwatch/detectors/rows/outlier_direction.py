"""How far a row lies in the direction that strange rows have taken.

Anomalies tend to share a direction, while the tails of normal rows point every way. Values are scaled; NaN is missing.
"""

import math

from spoolwatch.detectors.rows.baseline import Baseline
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Floats

_PRIOR = 3.0  # rows that have no direction
_MEMORY = 200.0
_CHANCE = 0.1  # the squared mean, per dimension, below which a direction counts for less


@kernel(inline=True)
def along_outliers(baseline: Baseline, x: Floats) -> float:
    along = 0.0
    squared_length = _CHANCE * (len(x) + 1e-9)
    for dim, value in enumerate(x):
        direction = baseline.numeric[dim].outlier_direction
        if not math.isnan(value):
            along += direction * value
        squared_length += direction**2
    return along / math.sqrt(squared_length)


@kernel
def learn_outlier(baseline: Baseline, x: Floats) -> None:
    """The farther out a strange row is the less it weighs, so that all count about the same."""
    mean_square = 0.0
    for value in x:
        if not math.isnan(value):
            mean_square += value * value / len(x)
    weight = 1 / math.sqrt(1 + mean_square)
    key = baseline.key
    key.outlier_weight = min(key.outlier_weight + weight, _MEMORY)
    for dim, value in enumerate(x):
        field = baseline.numeric[dim]
        if not math.isnan(value):
            field.outlier_direction += weight / (key.outlier_weight + _PRIOR) * (value - field.outlier_direction)
