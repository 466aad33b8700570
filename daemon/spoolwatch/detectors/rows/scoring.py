"""Scores a row against one key's baseline.

The mixtures and the categorical fields say how likely the row is, and that, calibrated, decides whether it is flagged.
The exemplars say how far it is from the bulk of rows. That picks the rows that the mixtures learn only lightly and,
with the outlier direction, ranks those that are not flagged. It also finds the small group that a calibration takes for
a tail.
"""

import math
from typing import NamedTuple

from spoolwatch.detectors.anomalies.fields import Cells
from spoolwatch.detectors.rows.baseline import BLOCK_FIELDS, Baseline, Scratch, fields_of
from spoolwatch.detectors.rows.exemplars import remoteness
from spoolwatch.detectors.rows.gaps import group_size
from spoolwatch.detectors.rows.outlier_direction import along_outliers
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Floats
from spoolwatch.models.mixture.scoring import score_row
from spoolwatch.models.stats.calibration import rarity
from spoolwatch.models.stats.categories import category_surprise, novelty
from spoolwatch.models.stats.moments import robust_z
from spoolwatch.models.stats.scaling import scale_value

_SOFT_NATS = 12.0  # plus 1 a field: past this a surprise counts as its logarithm, which tames heavy tails
_MIXTURE_WEIGHT = 0.12  # in the ranking of unflagged rows, where the exemplars know better
_DIRECTION_WEIGHT = 0.45
_HESITANCE = 8.0  # rows: the score of a younger baseline is drawn towards the middle
_SLOPE = 1.7  # makes a logistic tail about as rare as a Gaussian one between 1 in 10 and 1 in 10,000
_DOUBT = 8.0  # over the root of the rows learned: the far tail of a young calibration is partly guessed
_DOUBT_ROWS = 100.0
_CONVINCING = 4.0  # a rarity past which the mixtures alone make the score high
_MARGIN = 0.5  # either side of the threshold, within which scores are drawn together
_GROUP_SHARE = 0.05  # a larger group is a part of normal
# A flag or a count makes groups too, but in few fields at once.
_OFF_CENTRE = 2.0
_FIELDS_OFF_CENTRE = 4


class Assessment(NamedTuple):
    """Of one row."""

    score: float
    """Ranks rows best."""
    rarity: float
    """Decides whether it is flagged."""
    surprise: float
    remoteness: float
    remoteness_z: float


@kernel
def numeric_surprise(baseline: Baseline, values: Floats, scratch: Scratch) -> float:
    """How much less likely than usual the numeric fields are, in nats."""
    scaled = scratch.scaled[: len(values)]
    surprise = 0.0
    for number, block in enumerate(baseline.blocks):
        work = scratch.blocks[number]
        part = scaled[fields_of(number)]
        present = 0
        for dim in range(len(part)):
            field = number * BLOCK_FIELDS + dim
            part[dim] = scale_value(baseline.numeric[field].scaler, values[field])
            if not math.isnan(part[dim]):
                present += 1
        work.present = present
        work.log_density = score_row(block.mixture, part, work.mixture)
        if block.mixture.totals.active > 0:
            surprise += present * block.usual_log_density - work.log_density
    return surprise


@kernel
def _softened(value: float, knee: float, width: float) -> float:
    return value if value < knee else knee + width * math.log1p((value - knee) / width)


@kernel
def tempered(value: float) -> float:
    return value / math.sqrt(4 + abs(value))


@kernel(inline=True)
def assess(baseline: Baseline, row: Cells, scratch: Scratch) -> Assessment:
    """Changes nothing in the baseline."""
    key = baseline.key
    nats = numeric_surprise(baseline, row.values, scratch)
    newest = 0.0
    for field, code in enumerate(row.codes):
        if code >= 0:
            counts = baseline.categorical[field].counts
            nats += category_surprise(counts, row.categories[code])
            newest = max(newest, novelty(counts, row.categories[code]))
    knee = _SOFT_NATS + len(row.values)
    surprise = _softened(nats, knee, 2 * knee)

    # Where all rows have been alike a calibration knows no scale, but a few nats can never be very rare.
    row_rarity = min(rarity(key.calibration, surprise), 1 + 0.6 * max(nats, 0.0))
    if row_rarity > 2:
        row_rarity = 2 + (row_rarity - 2) / (1 + _DOUBT / math.sqrt(key.rows + _DOUBT_ROWS))
    if newest > 0:
        row_rarity = max(row_rarity, newest - math.log10(2 * len(row.codes)))

    scaled = scratch.scaled[: len(row.values)]
    distance = remoteness(key.sample, baseline.numeric, scaled, scratch.distances) if key.rows > 1 else 0.0
    distance_z = robust_z(key.remoteness_scale, distance)
    strangeness = distance_z + _MIXTURE_WEIGHT * robust_z(key.surprise_scale, tempered(surprise))
    strangeness += _DIRECTION_WEIGHT * tempered(robust_z(key.direction_scale, along_outliers(baseline, scaled)))
    strangeness *= key.rows / (key.rows + _HESITANCE)
    score = (max(_SLOPE * strangeness, 0.0) + math.log1p(math.exp(-_SLOPE * abs(strangeness)))) * math.log10(math.e)
    if row_rarity > _CONVINCING:
        score = max(score, _softened(row_rarity, _CONVINCING, 1.0))
    return Assessment(score, row_rarity, surprise, distance, distance_z)


@kernel
def on_its_side(score: float, threshold: float, is_flagged: bool) -> float:
    """Puts flagged rows above the threshold and all others below it, and keeps the order within each.

    A heavy tail scores high though it is not rare, and a flag for a remote group may come with a low score.
    """
    if is_flagged:
        excess = score - threshold - _MARGIN
        return score if excess >= 0 else threshold + _MARGIN / (1 - excess / _MARGIN)
    excess = score - threshold + _MARGIN
    return score if excess <= 0 else threshold - _MARGIN / (1 + excess / _MARGIN)


@kernel(inline=True)
def is_in_remote_group(baseline: Baseline, scratch: Scratch, assessment: Assessment, lasting: int) -> bool:
    """The row is of a small group far from the bulk, which has not yet had the `lasting` rows that make it normal."""
    size = group_size(baseline.key.remoteness_histogram, assessment.remoteness_z)
    if not 0 < size < min(lasting, _GROUP_SHARE * baseline.key.rows):
        return False
    off_centre = 0
    for value in scratch.scaled[: len(baseline.numeric)]:
        if abs(value) > _OFF_CENTRE:
            off_centre += 1
    return off_centre >= _FIELDS_OFF_CENTRE
