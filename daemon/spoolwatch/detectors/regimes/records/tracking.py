"""Follows one key's records through regimes.

The HMM takes a step per block of records and sees each field's mean without its extremes, so a single spike is never
seen. A field that leaps away and stays away, to where no regime is, founds a new regime. Slow change only moves the
present regime along.
"""

import math
from typing import Any, NamedTuple

from spoolwatch.detectors.keyed_state import Turn
from spoolwatch.detectors.lifecycle import NOTHING
from spoolwatch.detectors.regimes.records.incidents import step_incident
from spoolwatch.detectors.regimes.records.shares import note_stationary_shares
from spoolwatch.detectors.regimes.records.state import (
    BLOCK,
    ERRATIC,
    FAR,
    HIGH,
    LOW,
    REGIMES,
    YOUNG,
    Block,
    Field,
    Key,
    Scratch,
    Stream,
    separation,
    variance_in,
)
from spoolwatch.detectors.regimes.sojourns import LASTING, begin_sojourn, forget_regime
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Flags, Floats, Ints, Table
from spoolwatch.models.hmm.chain import argmax, filter_step, learn_transitions, set_prior_counts, start_chain
from spoolwatch.models.hmm.recent_path import extend_path, forget_runs, start_path
from spoolwatch.models.stats.moments import LARGEST_VALUE, LEAST_VARIANCE, clip, learn_moments, log_density
from spoolwatch.models.stats.seasonality import WEEK

# Steps away that found a regime. The first of them straddles the move and is not learned.
_FOUNDING = 3
# Prior counts: a sojourn is expected to last about a hundred steps.
_STAY = 2.0
_MOVE = 0.005
# No one step is trusted by more than this many nats.
_MOST_EVIDENCE = 20.0


class Tables(NamedTuple):
    """Of all keys in memory."""

    key: Table[Key]
    fields: Table[Field]
    emissions: Any
    """(slots, fields, regimes)"""


class Batch(NamedTuple):
    turn: Turn
    values: Floats
    times: Floats
    is_timed: bool
    anomalous: Flags


@kernel
def _memory(key: Key) -> float:
    """Steps that a regime's moments remember: a week, so that they span its seasonality, within bounds."""
    return clip(WEEK / key.step_seconds, 200.0, 5000.0) if key.step_seconds > 0 else 200.0


@kernel
def _add_value(block: Block, value: float) -> None:
    """The extremes stay out of the sum, which a huge one would round away."""
    if block.count == 0:
        block.low = value
        block.high = value
    if block.count >= 2:
        block.total += clip(value, block.low, block.high)
    block.low = min(block.low, value)
    block.high = max(block.high, value)
    block.count += 1


@kernel
def _close_block(fields: Array[Field], means: Floats) -> None:
    for at, field in enumerate(fields):
        block = field.block
        if block.count == 0:
            means[at] = math.nan
            continue
        means[at] = block.total / (block.count - 2) if block.count > 2 else (block.low + block.high) / 2
        has_changed = block.low < block.high or block.count == 1
        field.liveliness += (int(has_changed) - field.liveliness) / min(field.steps + 1, 50)
        block.total = 0.0
        block.count = 0


@kernel
def _track_leaps(stream: Stream, means: Floats, regime: int) -> int:
    """The most steps in a row that any field has been far from both its regime and its own recent level."""
    longest = 0
    for at, field in enumerate(stream.fields):
        if math.isnan(means[at]):
            continue
        emission = stream.emissions[at, regime]
        away = min(abs(means[at] - emission.mean), abs(means[at] - field.recent_level))
        if emission.weight >= YOUNG and away * away > FAR * variance_in(stream, at, regime):
            field.leap_steps += 1
        else:
            field.leap_steps = 0
            field.recent_level += max(0.3, 1 / (1 + field.steps)) * (means[at] - field.recent_level)
        longest = max(longest, field.leap_steps)
    for at, field in enumerate(stream.fields):
        if longest < 2:
            field.leap.weight = 0.0
        elif not math.isnan(means[at]):
            learn_moments(field.leap, means[at], 1.0, float(_FOUNDING))
    return longest


@kernel
def _is_known_place(stream: Stream, means: Floats) -> bool:
    """Whether some regime holds every field that has leapt."""
    for regime in range(stream.key.regimes):
        fits = True
        for at, field in enumerate(stream.fields):
            away = means[at] - stream.emissions[at, regime].mean
            if field.leap_steps > 0 and away**2 > FAR * variance_in(stream, at, regime):
                fits = False
        if fits:
            return True
    return False


@kernel
def _slot_for_regime(key: Key) -> int:
    """A free one, or else the least used."""
    if key.regimes < REGIMES:
        return key.regimes
    present = key.sojourns.present.regime
    chosen = (present + 1) % REGIMES
    for regime, past in enumerate(key.sojourns.past):
        if regime != present and past.steps < key.sojourns.past[chosen].steps:
            chosen = regime
    return chosen


@kernel
def _found_regime(stream: Stream) -> None:
    """Makes the leap a regime, and the present one."""
    key = stream.key
    present = key.sojourns.present
    before = present.regime
    begin_sojourn(key.sojourns, before, key.leap_start, 20 * _memory(key))
    new = _slot_for_regime(key)
    key.regimes = max(key.regimes, new + 1)
    key.steps_until_named = LASTING - _FOUNDING + 1
    for at, field in enumerate(stream.fields):
        earlier = stream.emissions[at, before]
        source = field.leap if field.leap.weight > 0 else earlier
        emission = stream.emissions[at, new]
        emission.weight = _FOUNDING - 1
        emission.mean = source.mean
        emission.variance = max(source.variance, earlier.variance)
    set_prior_counts(key.chain, new, _STAY, _MOVE)
    forget_runs(key.path, new)
    forget_regime(key.sojourns, new)
    present.regime = new
    present.steps = _FOUNDING - 1
    present.clear_steps = _FOUNDING - 1


@kernel
def _name_regime(stream: Stream, regime: int) -> None:
    """After the field that sets it furthest from the most used regime."""
    key = stream.key
    main = 1 if regime == 0 else 0
    for other in range(key.regimes):
        if other != regime and key.sojourns.past[other].steps > key.sojourns.past[main].steps:
            main = other
    _, lead = separation(stream, regime, main)
    own = stream.emissions[lead, regime]
    move = own.mean - stream.emissions[lead, main].mean
    name = key.names[regime]
    name.is_given = True
    name.field = lead
    if move * move < 2 * own.variance:
        name.manner = ERRATIC
    else:
        name.manner = LOW if move < 0 else HIGH


@kernel
def _fill_emissions(stream: Stream, means: Floats, leap_steps: int, log_emission: Floats) -> None:
    key = stream.key
    for regime in range(REGIMES):
        log_emission[regime] = -math.inf
    if leap_steps > 0 and not _is_known_place(stream, means):
        if leap_steps >= _FOUNDING:
            _found_regime(stream)
        log_emission[key.sojourns.present.regime] = 0.0  # until a leap has lasted, the stream is where it was
        return
    best = -math.inf
    for regime in range(key.regimes):
        log_emission[regime] = log_density(stream.emissions, regime, means, LEAST_VARIANCE)
        best = max(best, log_emission[regime])
    for regime in range(key.regimes):
        log_emission[regime] = max(log_emission[regime] - best, -_MOST_EVIDENCE) if best > -math.inf else 0.0


@kernel
def _learn_means(stream: Stream, means: Floats, regime: int, has_moved: bool) -> None:
    for at, field in enumerate(stream.fields):
        value = means[at]
        own = stream.emissions[at, regime]
        if has_moved:
            field.leap_steps = 0
            field.recent_level = own.mean if math.isnan(value) else value
        if math.isnan(value):
            continue
        field.steps += 1
        if field.steps <= YOUNG:  # a new field says nothing about which regime this is
            for emission in stream.emissions[at]:
                learn_moments(emission, value, 1.0, float(field.steps))
        elif not has_moved and field.leap_steps <= 1:
            deviation = value - own.mean
            if field.leap_steps > 0:  # a short burst widens the regime a little, even one with no spread yet
                size = max(math.sqrt(FAR * variance_in(stream, at, regime)), abs(deviation) / 30)
                deviation = math.copysign(size, deviation)
            learn_moments(own, own.mean + deviation, 1.0, _memory(stream.key))


@kernel
def _learn_pace(key: Key) -> None:
    seconds = max(key.latest - key.block_start, 0.0) * BLOCK / (BLOCK - 1)
    if key.step_seconds > 0:  # a gap is not the stream's pace
        seconds = min(seconds, 10 * key.step_seconds)
    key.step_seconds += (seconds - key.step_seconds) / min(key.steps, 50)


@kernel
def _step(stream: Stream, is_timed: bool, means: Floats, scratch: Scratch) -> int:
    key = stream.key
    present = key.sojourns.present
    before = present.regime
    since = present.since
    key.steps += 1
    if is_timed:
        _learn_pace(key)
    memory = _memory(key)
    _close_block(stream.fields, means)
    leap_steps = _track_leaps(stream, means, before)
    if leap_steps <= 1:
        key.leap_start = key.block_start

    _fill_emissions(stream, means, leap_steps, scratch.step.log_emission)
    filter_step(key.chain, scratch.step)
    learn_transitions(key.chain, scratch.step, 20 * memory)
    began = key.block_start if present.regime == before else present.since
    extend_path(key.path, key.chain, key.regimes, began, scratch.step, scratch.path)
    regime = argmax(key.chain.probabilities)
    if regime != present.regime:
        begin_sojourn(key.sojourns, regime, key.block_start, 20 * memory)
        key.steps_until_named = 0
    if regime != before or present.since != since:
        note_stationary_shares(key)
    present.steps += 1

    _learn_means(stream, means, regime, regime != before)
    if key.steps_until_named > 0:
        key.steps_until_named -= 1
        _name_regime(stream, regime)
    key.restlessness *= 1 - 0.2 / memory
    return step_incident(stream, means)


@kernel
def follow(tables: Tables, batch: Batch, first: int, regimes: Ints, means: Floats, scratch: Scratch) -> tuple[int, int]:
    """Follows the turn from its `first` record on, up to one that has an event. Returns its place and the event."""
    for place in range(first, len(batch.turn.rows)):
        record = batch.turn.rows[place]
        slot = batch.turn.slots[record]
        key = tables.key[slot, 0]
        time = batch.times[record]
        if key.regimes == 0:
            start_chain(key.chain, _STAY, _MOVE)
            start_path(key.path, time)
            key.regimes = 1
            key.sojourns.present.since = time
        if key.block_records == 0:
            key.block_start = time
        for field in range(batch.values.shape[1]):
            value = batch.values[record, field]
            if not math.isnan(value):
                _add_value(tables.fields[slot, field].block, clip(value, -LARGEST_VALUE, LARGEST_VALUE))
        if batch.anomalous[record]:
            key.anomalous_step = key.steps + 1
        key.latest = time
        key.block_records += 1
        event = NOTHING
        if key.block_records == BLOCK:
            key.block_records = 0
            event = _step(Stream(key, tables.fields[slot], tables.emissions[slot]), batch.is_timed, means, scratch)
        regimes[record] = key.sojourns.present.regime
        if event != NOTHING:
            return place, event
    return len(batch.turn.rows), NOTHING
