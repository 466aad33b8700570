"""How a group of a series' fields move together.

A Gaussian mixture with full covariances learns the group's values. Its Mahalanobis distance is one more measure, with a
mixture of its own as a field's measures have. Fields in different groups are not compared.
"""

import math
from typing import TYPE_CHECKING, Annotated

from spoolwatch.detectors.series.field import WARM_UP, Field, Reading, floor_of
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Floats, Record
from spoolwatch.models.mixture.learning import learn_row
from spoolwatch.models.mixture.scoring import expect_value, score_row
from spoolwatch.models.mixture.state import Mixture, Work, mixture_record, work_record
from spoolwatch.models.mixture.univariate import Fit, Univariate, learn_value, score_value, start_mixture

GROUP = 8  # time and memory per field grow with the size of its group

_COMPONENTS = 2
_WEIGHT = 0.15
_MEMORY = 3000.0
_FLOOR = 1e-4
_CHANCE_SCALE = 0.7  # the standard deviation of the root of a chi-square, whatever its degrees of freedom
_FARTHEST = 1e5  # standard deviations; a component stretched over more would lose its shape to rounding
_STRIDE = 4  # for speed, a grown mixture learns one in this many ordinary records, at as many times the weight

if TYPE_CHECKING:
    GroupMixture = Mixture
    GroupMixtureWork = Work
else:
    GroupMixture = mixture_record(GROUP, _COMPONENTS)
    GroupMixtureWork = work_record(GROUP, _COMPONENTS)


class Relation(Record):
    dims: int
    count: int
    is_held: bool
    origins: Annotated[Floats, GROUP]
    inverse_units: Annotated[Floats, GROUP]
    """Both are fixed when a field first takes part."""
    mixture: GroupMixture
    distances: Univariate


class RelationReading(Record):
    """How a group's latest values were scored."""

    is_present: bool
    surprise: float
    point: Annotated[Floats, GROUP]
    work: GroupMixtureWork
    fit: Fit


_FRESH_MIXTURE = mixture_record(GROUP, _COMPONENTS).zeros(1)


@kernel
def restart_relation(relation: Relation) -> None:
    relation.count = 0
    relation.mixture = _FRESH_MIXTURE[0]
    for dim in range(GROUP):
        relation.inverse_units[dim] = 0.0


@kernel(inline=True)
def _rows_learned(relation: Relation) -> int:
    """Less those before the mixture's distances mean anything."""
    return relation.count - 8 * (relation.dims + 4)


@kernel(inline=True)
def _gather(relation: Relation, fields: Array[Field], readings: Array[Reading], point: Floats) -> int:
    """Fills `point` and counts its values. A field that is strange alone is left out, so that no other is blamed for
    it, and so is one that has been constant. A newcomer restarts the mixture.
    """
    present = 0
    for dim, field in enumerate(fields):
        reading = readings[dim]
        point[dim] = math.nan
        if not reading.is_present or field.count < WARM_UP or not reading.is_tame:
            continue
        if relation.inverse_units[dim] == 0:
            if field.unit <= 1e-9 * abs(field.origin) + 1e-20:
                point[dim] = 0.0
                continue
            relation.origins[dim] = field.origin + field.shift
            relation.inverse_units[dim] = 1 / field.unit
            relation.count = 0
            relation.mixture = _FRESH_MIXTURE[0]
        point[dim] = (reading.value - relation.origins[dim]) * relation.inverse_units[dim]
        relation.mixture.floors[dim] = (floor_of(field) * relation.inverse_units[dim]) ** 2
        present += 1
    return present


@kernel
def score_relation(relation: Relation, fields: Array[Field], readings: Array[Reading], result: RelationReading) -> None:
    if relation.dims != len(fields):
        restart_relation(relation)
        relation.dims = len(fields)
    point = result.point[: relation.dims]
    present = _gather(relation, fields, readings, point)
    result.is_present = present >= 2
    result.surprise = 0.0
    if not result.is_present:
        return
    score_row(relation.mixture, point, result.work)
    learned = _rows_learned(relation)
    if learned <= 0:
        start_mixture(relation.distances, 0.0, 2 * _CHANCE_SCALE, WARM_UP)
        return
    distance = min(math.sqrt(result.work.nearest.distance), _FARTHEST) - math.sqrt(present)
    score_value(relation.distances, distance, _CHANCE_SCALE / 2, result.fit)
    if distance > result.fit.mean:
        result.surprise = _WEIGHT * result.fit.surprise * learned / (learned + WARM_UP)


@kernel
def learn_relation(relation: Relation, result: RelationReading, is_held: bool) -> None:
    """Of an incident only the first record is learned."""
    was_held = relation.is_held
    relation.is_held = is_held
    if is_held and was_held:
        return
    if result.work.nearest.distance >= _FARTHEST**2:
        restart_relation(relation)
        return
    if _rows_learned(relation) > 0:
        learn_value(relation.distances, result.fit, 1.0, 0.0, _MEMORY)
    relation.count += 1
    stride = _STRIDE if relation.count > _MEMORY / _STRIDE and result.surprise < 2 * _WEIGHT else 1
    if relation.count % stride == 0:
        learn_row(relation.mixture, result.point[: relation.dims], result.work, float(stride), _MEMORY, _FLOOR)


@kernel
def expect_from_others(relation: Relation, result: RelationReading, dim: int) -> tuple[float, float]:
    """The mean and standard deviation of a value just scored, given the others; NaN if it took no part."""
    if math.isnan(result.point[dim]) or relation.inverse_units[dim] == 0:
        return math.nan, math.nan
    mean, variance = expect_value(relation.mixture, result.point[: relation.dims], dim, result.work)
    unit = 1 / relation.inverse_units[dim]
    return relation.origins[dim] + mean * unit, math.sqrt(variance) * unit
