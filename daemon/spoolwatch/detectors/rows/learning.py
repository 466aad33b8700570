"""Teaches one key's baseline the row that was just scored, unless that would spoil it."""

import math

from spoolwatch.detectors.anomalies.fields import Cells
from spoolwatch.detectors.anomalies.incidents import is_holding
from spoolwatch.detectors.lifecycle import is_adopting
from spoolwatch.detectors.rows.baseline import Baseline, BlockWork, Key, Scratch, fields_of
from spoolwatch.detectors.rows.exemplars import move_exemplars, offer
from spoolwatch.detectors.rows.gaps import count_score
from spoolwatch.detectors.rows.outlier_direction import along_outliers, learn_outlier
from spoolwatch.detectors.rows.scoring import Assessment, tempered
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Floats
from spoolwatch.models.mixture.learning import learn_row, stretch_component
from spoolwatch.models.stats.calibration import learn_score
from spoolwatch.models.stats.categories import learn_category
from spoolwatch.models.stats.moments import clip, learn_robust_scale
from spoolwatch.models.stats.scaling import (
    FIRST_VALUES,
    carry_over,
    learn_value,
    note_outlier,
    renew_units,
    scaled_resolution,
)

_FLOOR = 1e-3  # of a field's variance
_YOUNG_FLOOR = 2.0  # over the rows learned: a few rows understate the spread
_ATYPICAL = 0.75  # the z-score of about the remotest quarter of rows
_LIGHT = 0.02  # their weight: enough to learn a rare kind of row, too little to make it look common
_STRANGE = 2.0  # the z-score of about the remotest twentieth of rows
_YOUNG = 2000  # rows, before which a baseline may not have met every normal kind of row
_GROSS = 2.0  # orders of magnitude past the threshold; leaving such rows out moves the rate by 1%
_MARGIN = 10.0  # as many orders for each false alert due so far, since one row moves a young calibration far
_SUSPECT = 2.5  # a rarity at which a row may belong to the incident around it, flagged or not
# More strays than both of these are a kind of row, or a heavy tail.
_FEW_STRAYS = 5
_STRAY_SHARE = 0.005
_MATURE = 20_000  # rows, after which one in `_THINNING` stands for the rest
_THINNING = 4.0
_RENEWAL = 0.125  # units are renewed whenever the baseline is this much older
_UNSCORED = 3  # the first rows, which there is nothing to compare with
_UNGUARDED = 20  # until this many rows, no score is trusted enough to keep a row out,
_WILD = 20.0  # but a scaled value of this size is: some 60 standard deviations


@kernel
def _chance(count: int, salt: int) -> float:
    """Stands in for a uniform random number, so that input with a period cannot fall in step with the sampling."""
    mixed = (count * 2 + salt) * 0x2545F491 & 0x7FFFFFFF
    mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6D & 0x7FFFFFFF
    mixed = (mixed ^ mixed >> 13) * 0x297A2D39 & 0x7FFFFFFF
    return (mixed ^ mixed >> 16) / 2.0**31


@kernel
def renew(baseline: Baseline, work: BlockWork) -> None:
    """Brings each field's units up to date, and carries the exemplars and the mixtures over to them."""
    key = baseline.key
    for number, block in enumerate(baseline.blocks):
        fields = baseline.numeric[fields_of(number)]
        mixture = block.mixture
        volume = 1.0
        for dim, field in enumerate(fields):
            stretch, shift = renew_units(field.scaler, key.rows)
            work.stretches[dim] = stretch
            work.shifts[dim] = shift
            move_exemplars(key.sample, field, stretch, shift)
            mixture.floors[dim] = scaled_resolution(field.scaler) ** 2
            if stretch != 0:
                volume *= clip(stretch, 0.5, 2.0)
        block.usual_log_density -= math.log(volume) / len(fields)
        for component in range(mixture.totals.active):
            mean = mixture.means[component]
            for dim in range(len(fields)):
                mean[dim], work.slopes[dim] = carry_over(mean[dim], work.stretches[dim], work.shifts[dim])
            stretch_component(mixture, component, work.slopes[: len(fields)])
    key.next_renewal = key.rows + min(1 + _RENEWAL * key.age, 512.0)


@kernel
def _learn_blocks(baseline: Baseline, scratch: Scratch, weight: float, lightness: float, memory: float) -> None:
    scaled = scratch.scaled[: len(baseline.numeric)]
    for number, block in enumerate(baseline.blocks):
        work = scratch.blocks[number]
        if work.present == 0:
            continue
        seen = block.mixture.totals.seen
        gap = work.log_density / work.present - block.usual_log_density
        rate = weight * 4 / (min(baseline.key.age, seen, 2000.0) + 1)
        block.usual_log_density += max(gap, -2.0) * min(1.0, rate)
        floor = _FLOOR + _YOUNG_FLOOR / (seen + 1)
        learn_row(block.mixture, scaled[fields_of(number)], work.mixture, weight * lightness, memory, floor)


@kernel(inline=True)
def _learn_numeric(baseline: Baseline, values: Floats, scratch: Scratch, remoteness_z: float, memory: float) -> None:
    key = baseline.key
    key.age += 1
    weight = _THINNING if key.age > _MATURE else 1.0
    if _chance(key.rows, 0) * weight >= 1:
        return
    scaled = scratch.scaled[: len(values)]
    learn_robust_scale(key.direction_scale, along_outliers(baseline, scaled))
    if remoteness_z > _STRANGE:
        learn_outlier(baseline, scaled)
    is_typical = remoteness_z < _ATYPICAL or is_adopting(key.incident)
    _learn_blocks(baseline, scratch, weight, 1.0 if is_typical else _LIGHT, memory)
    if is_typical and key.rows > 1:
        offer(key.sample, baseline.numeric, scaled, scratch.distances, _chance(key.rows, 1))
    for field, value in enumerate(values):
        if learn_value(baseline.numeric[field].scaler, value, weight, memory):
            key.next_renewal = 0.0


@kernel
def _is_late_kind(key: Key, rarity: float, threshold: float) -> bool:
    """Counts strays. Many, among the ordinary rows of a young baseline, are normal rows that it has yet to learn."""
    is_stray = rarity > threshold and key.last_was_ordinary
    key.last_was_ordinary = rarity < min(_SUSPECT, threshold)
    if not is_stray:
        return False
    key.strays += 1
    return key.rows < _YOUNG and key.strays > max(_FEW_STRAYS, _STRAY_SHARE * key.rows)


@kernel
def _is_of_incident(key: Key, rarity: float, threshold: float) -> bool:
    own_flags = 1 if rarity > threshold else 0
    follows_a_flag = key.incident.flags > own_flags
    return is_holding(key.incident) or (follows_a_flag and min(rarity, threshold) > _SUSPECT)


@kernel
def _is_gross_outlier(key: Key, scaled: Floats, rarity: float, threshold: float) -> bool:
    """Too strange to be the tail of normal. Learning such rows would let outliers set the threshold."""
    if key.rows > _UNGUARDED:
        return rarity > threshold and rarity > threshold + min(_MARGIN * key.rows / math.pow(10, threshold), _GROSS)
    if key.rows <= FIRST_VALUES:
        return False
    for value in scaled:  # noqa: SIM110
        if abs(value) > _WILD:
            return True
    return False


@kernel(inline=True)
def learn(
    baseline: Baseline, row: Cells, scratch: Scratch, assessment: Assessment, threshold: float, memory: float
) -> None:
    """Leaves out a gross outlier, and a row that is part of an incident."""
    key = baseline.key
    is_welcome = _is_late_kind(key, assessment.rarity, threshold) or is_adopting(key.incident)
    if not is_welcome and _is_of_incident(key, assessment.rarity, threshold):
        return
    count_score(key.remoteness_histogram, assessment.remoteness_z)
    key.rows += 1
    for field, code in enumerate(row.codes):
        if code >= 0:
            learn_category(baseline.categorical[field].counts, row.categories[code], 1.0, memory)
    if not is_welcome and _is_gross_outlier(key, scratch.scaled[: len(row.values)], assessment.rarity, threshold):
        for field, value in enumerate(row.values):
            note_outlier(baseline.numeric[field].scaler, value)
        key.next_renewal = 0.0
    else:
        if key.rows > _UNSCORED:
            if not is_adopting(key.incident):  # or the lag of the mixtures would pass for a long tail
                learn_score(key.calibration, assessment.surprise)
            learn_robust_scale(key.surprise_scale, tempered(assessment.surprise))
            learn_robust_scale(key.remoteness_scale, assessment.remoteness)
        _learn_numeric(baseline, row.values, scratch, assessment.remoteness_z, memory)
    if key.rows >= key.next_renewal:
        renew(baseline, scratch.spare_block)
