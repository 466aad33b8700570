"""How far a row is from a sample of typical rows.

A Gaussian mixture gives a cluster of anomalies a component of its own, and then finds it likely. A small sample
seldom holds one of them, so the distance to it still ranks them as strange. Values are scaled, and NaN is missing.
"""

import math

import numpy as np

from spoolwatch.detectors.rows.baseline import EXEMPLARS, NumericField, Sample
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Floats, Singles
from spoolwatch.models.stats.scaling import carry_over

_FAR_BITS = 0x7F000000
_GROUPS = 4  # the nearest of each is taken, so one stray exemplar hides nothing
# A difference counts squared up to this over the square of the dimensions, and then in proportion. Among few fields
# one wild value is the anomaly; among many, some value is always wild.
_KNEE = 450.0
_LEAST_KNEE = 0.8
_NEAR = 0.4  # in standard deviations: how much nearer than this a row is hardly matters
_GAIN = 4.0  # gives remoteness a spread of about 1
_LEAST_PULL = 0.03
_TURNOVER = 1000.0  # offers that an exemplar outlasts, on average


@kernel
def _groups(sample: Sample) -> int:
    if sample.used >= 2 * _GROUPS:
        return _GROUPS
    return 2 if sample.used >= 4 else 1


@kernel(inline=True)
def _keep_nearest(distances: Singles, used: int, groups: int) -> None:
    """Moves each group's least distance to the front, with the exemplar's number in its lowest bits.

    Floats that are not negative sort as their bits do, and halving an array of integers vectorises.
    """
    keys = distances.view(np.int32)
    for k in range(EXEMPLARS):
        bits = keys[k] if k < max(used, 1) else _FAR_BITS
        keys[k] = bits & -EXEMPLARS | k
    width = EXEMPLARS // 2
    while width >= groups:
        upper = keys[width:]
        for k in range(width):
            keys[k] = min(keys[k], upper[k])
        width //= 2


@kernel
def _nearest(distances: Singles, group: int) -> int:
    return int(distances.view(np.int32)[group] % EXEMPLARS)


@kernel(inline=True)
def remoteness(sample: Sample, fields: Array[NumericField], x: Floats, distances: Singles) -> float:
    """Grows as the log of the typical difference from the nearest exemplars. Fills `distances` for `offer`."""
    knee = np.float32(max(_LEAST_KNEE, _KNEE / max(len(x), 1) ** 2))
    for k in range(EXEMPLARS):
        distances[k] = 0.0
    present = 0
    for dim in range(len(x)):
        if math.isnan(x[dim]):
            continue
        present += 1
        column = fields[dim].exemplars
        value = np.float32(x[dim])
        for k in range(len(distances)):
            gap = abs(column[k] - value)
            distances[k] += gap * min(gap, knee)
    groups = _groups(sample)
    _keep_nearest(distances, sample.used, groups)
    total = 0.0
    for group in range(groups):
        total += math.sqrt(distances[group] / max(present, 1))
    return _GAIN * math.log(_NEAR + total / groups)


@kernel
def _pull(fields: Array[NumericField], exemplar: int, x: Floats, share: float) -> None:
    for dim in range(len(x)):
        if not math.isnan(x[dim]):
            column = fields[dim].exemplars
            column[exemplar] += share * (x[dim] - column[exemplar])


@kernel
def offer(sample: Sample, fields: Array[NumericField], x: Floats, distances: Singles, chance: float) -> None:
    """The typical row just measured replaces an exemplar or draws the nearest closer. `chance` is uniform below 1."""
    sample.offered += 1
    slot = int(chance * min(EXEMPLARS + sample.offered / 4, _TURNOVER))
    if sample.used < EXEMPLARS:
        slot = sample.used
        sample.used += 1
    if slot < EXEMPLARS:
        sample.weights[slot] = 1.0
        _pull(fields, slot, x, 1.0)
        return
    for group in range(_GROUPS):
        nearest = _nearest(distances, group)
        sample.weights[nearest] += 1
        _pull(fields, nearest, x, max(1 / sample.weights[nearest], _LEAST_PULL))


@kernel
def insist(sample: Sample, fields: Array[NumericField], x: Floats, distances: Singles) -> None:
    """Puts the row just measured in every group, in place of the exemplar that was nearest."""
    for group in range(_groups(sample)):
        _pull(fields, _nearest(distances, group), x, 1.0)


@kernel
def move_exemplars(sample: Sample, field: NumericField, stretch: float, shift: float) -> None:
    """Follows a change of one field's units."""
    for k in range(sample.used):
        moved, _ = carry_over(np.float64(field.exemplars[k]), stretch, shift)
        field.exemplars[k] = moved
