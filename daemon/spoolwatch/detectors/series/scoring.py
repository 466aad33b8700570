"""One record of a series: its parts' surprise is summed, the key's incident takes a step, and the parts learn it."""

import math
from typing import NamedTuple

from spoolwatch.detectors import lifecycle
from spoolwatch.detectors.anomalies.fields import Cells, cells_at, fields_in_use
from spoolwatch.detectors.anomalies.incidents import Results
from spoolwatch.detectors.keyed_state import Turn
from spoolwatch.detectors.lifecycle import CLOSED, CLOSED_AS_NORMAL, CONTINUED, NOTHING, REPORTED, is_open
from spoolwatch.detectors.series.alarm import note_calm, note_incident, take_as_calm, weigh
from spoolwatch.detectors.series.allowance import false_alert_spacing
from spoolwatch.detectors.series.baseline import CategoricalField, Key, Readings, Tables, group_count
from spoolwatch.detectors.series.field import (
    LARGEST,
    SPAN,
    WARM_UP,
    Field,
    accept_field,
    adopt_field,
    forget_peaks,
    learn_field,
    pace_of,
    score_field,
    usual_range,
)
from spoolwatch.detectors.series.relation import GROUP, learn_relation, restart_relation, score_relation
from spoolwatch.detectors.series.trail import begin_incident, claim_place, put_point
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Floats
from spoolwatch.models.stats.categories import Category, category_surprise, learn_category
from spoolwatch.models.stats.moments import clip
from spoolwatch.models.stats.peaks import forget_all_peaks
from spoolwatch.models.stats.seasonality import HOUR

INVOLVED = 1.5
"""The surprise of a part that has a share in an incident."""

_HELD = 5.0  # a numeric field that is less surprising goes on learning
_QUIET = HOUR
_QUIET_RECORDS = 2.5
_LASTING = 12 * HOUR
_LASTING_RECORDS = 24
_SUSTAINING = 1.5  # nats below the threshold at which a record still keeps an incident open
_WORSE = 1.5  # times the surprise that was last described
_REFRESH_EVERY = 16  # flagged records
_MANY_MORE_FIELDS = 1.25
_LEAST_INTERVAL = 1e-3
_PLAIN_SCORE = 20.0  # past this the score grows only as its own logarithm
_CATEGORY_MEMORY = 1e5
_COMMON_CATEGORY = 2.0  # nats: a value this much rarer than the commonest is no evidence
_HELD_CATEGORY = 0.001  # a held value counts for little, or its second record would already be usual


class Batch(NamedTuple):
    turn: Turn
    times: Floats
    keys_reporting: Floats
    cells: Cells
    utc_offset: float
    stated_rate: float
    """0 asks for the default."""


@kernel(inline=True)
def _advance(key: Key, time: float) -> None:
    passed = clip(time - key.time, _LEAST_INTERVAL, max(HOUR, 10 * key.interval)) if key.records else _LEAST_INTERVAL
    key.clock += passed
    key.interval += (passed - key.interval) / clip(key.records, 1, 1000)
    key.records += 1
    key.time = time


@kernel(inline=True)
def _score_parts(tables: Tables, slot: int, row: Cells, hours: float, readings: Readings) -> float:
    surprise = 0.0
    fields = tables.numeric[slot][: len(row.values)]
    for at, field in enumerate(fields):
        reading = readings.numeric[at]
        reading.is_present = False
        reading.surprise = 0.0
        if math.isfinite(row.values[at]):
            score_field(field, tables.seasons[slot, at], hours, clip(row.values[at], -LARGEST, LARGEST), reading)
            surprise += reading.surprise
    for group in range(group_count(len(fields))):
        members = slice(group * GROUP, (group + 1) * GROUP)
        score_relation(tables.groups[slot, group], fields[members], readings.numeric[members], readings.groups[group])
        surprise += readings.groups[group].surprise
    for at, code in enumerate(row.codes):
        readings.categorical[at] = 0.0
        if code >= 0:
            rarity = category_surprise(tables.categorical[slot, at].counts, row.categories[code])
            readings.categorical[at] = max(rarity - _COMMON_CATEGORY, 0.0)
            surprise += readings.categorical[at]
    return surprise


@kernel
def _learn_category(field: CategoricalField, value: Category, is_held: bool) -> None:
    if is_held:
        field.was_held = True
        field.held_value = value
    learn_category(field.counts, value, _HELD_CATEGORY if is_held else 1.0, _CATEGORY_MEMORY)


@kernel(inline=True)
def _learn_parts(tables: Tables, slot: int, row: Cells, hours: float, readings: Readings, is_holding: bool) -> None:
    pace = pace_of(tables.key[slot, 0].interval)
    for at in range(len(row.values)):
        reading = readings.numeric[at]
        if reading.is_present:
            is_held = is_holding and reading.surprise > _HELD
            learn_field(tables.numeric[slot, at], tables.seasons[slot, at], hours, reading, is_held, pace)
    for group in range(group_count(len(row.values))):
        if readings.groups[group].is_present:
            learn_relation(tables.groups[slot, group], readings.groups[group], is_holding)
    for at, code in enumerate(row.codes):
        if code >= 0:
            is_held = is_holding and readings.categorical[at] > INVOLVED
            _learn_category(tables.categorical[slot, at], row.categories[code], is_held)


@kernel(inline=True)
def _extend_trail(tables: Tables, slot: int, surprise: float, readings: Readings, in_incident: bool) -> None:
    key = tables.key[slot, 0]
    trails = tables.trails[slot][: key.numeric_fields]
    place = claim_place(key.trail, trails, key.time, surprise, in_incident)
    if place < 0:
        return
    for at, trail in enumerate(trails):
        reading = readings.numeric[at]
        if reading.is_present:
            low, high = usual_range(tables.numeric[slot, at], reading)
            put_point(trail, place, reading.value, low, high)
        else:
            put_point(trail, place, math.nan, math.nan, math.nan)


@kernel
def _begin_incident(tables: Tables, slot: int) -> None:
    key = tables.key[slot, 0]
    key.reported_surprise = 0.0
    key.largest_average = 0.0
    key.shown_count = 0
    begin_incident(key.trail)
    for field in tables.numeric[slot]:
        forget_peaks(field)
    for categorical in tables.categorical[slot]:
        categorical.was_held = False


@kernel
def adopt_incident(tables: Tables, slot: int, is_accepted: bool) -> None:
    """Makes the key's open incident normal. One that the operator accepts may also be its last, or a brief one."""
    key = tables.key[slot, 0]
    lifecycle.adopt(key.incident, 0.0)
    has_moved = False
    for at, field in enumerate(tables.numeric[slot][: key.numeric_fields]):
        if adopt_field(field):
            has_moved = True
            if at // GROUP < group_count(key.numeric_fields):
                restart_relation(tables.groups[slot, at // GROUP])
        elif is_accepted:
            accept_field(field)
    for categorical in tables.categorical[slot][: key.categorical_fields]:
        if categorical.was_held:
            has_moved = True
            categorical.was_held = False
            learn_category(categorical.counts, categorical.held_value, categorical.counts.total / 4, _CATEGORY_MEMORY)
    is_mostly_flagged = 2 * key.incident.flags * key.interval > key.clock - key.incident.opened
    if is_mostly_flagged and not (has_moved or is_accepted):  # then it is the threshold that no longer fits
        take_as_calm(key.alarm, int(_LASTING / _QUIET), _QUIET)


@kernel(inline=True)
def _step_incident(key: Key, excess: float, surprise: float, quiet: float) -> int:
    """A description stands until a record is clearly worse, or many more have been flagged."""
    incident = key.incident
    if is_open(incident) and excess > -_SUSTAINING:
        incident.last_flag = key.clock
    event = lifecycle.step(incident, key.clock, excess > 0, quiet)
    if event == CONTINUED:
        key.reported_surprise *= 0.98
        if surprise > _WORSE * key.reported_surprise:
            return REPORTED
    return event


@kernel(inline=True)
def _is_still_away(key: Key, fields: Array[Field]) -> bool:
    """A shift too mild to be held is learned while its incident is open, and must not then be told as over."""
    if not is_open(key.incident) or key.shown_count == 0:
        return False
    field = fields[key.shown[0]]
    key.largest_average = max(key.largest_average, abs(field.average))
    return key.incident.flags >= SPAN and abs(field.average) > max(key.largest_average / 2, field.unit)


@kernel(inline=True)
def _has_lasted(key: Key) -> bool:
    incident = key.incident
    since = max(incident.opened, incident.adopted_at)
    return key.clock - since >= max(_LASTING, _LASTING_RECORDS * key.interval)


@kernel(inline=True)
def _score_of(rarity: float) -> float:
    """-log10 of the chance that a rarity in nats stands for."""
    score = (max(rarity, 0.0) + math.log1p(math.exp(-abs(rarity)))) / math.log(10)
    return score if score < _PLAIN_SCORE else _PLAIN_SCORE + math.log10(1 + score - _PLAIN_SCORE)


@kernel(inline=True)
def _decide(tables: Tables, batch: Batch, at: int, surprise: float, results: Results) -> None:
    key = tables.key[batch.turn.slots[at], 0]
    fields = key.numeric_fields + key.categorical_fields
    spacing = false_alert_spacing(batch.stated_rate, key.interval, fields, batch.keys_reporting[at])
    # False alerts alone must not keep an incident open.
    quiet = max(min(_QUIET, spacing / 20), _QUIET_RECORDS * key.interval)
    excess = weigh(key.alarm, surprise, fields, spacing, batch.stated_rate == 0)
    results.scores[at] = _score_of(excess + math.log(spacing / key.interval))
    if not is_open(key.incident):
        excess -= key.alarm.echo
    results.flagged[at] = excess > 0
    is_absorbed = _is_still_away(key, tables.numeric[batch.turn.slots[at]])
    event = _step_incident(key, excess, surprise, quiet)
    results.events[at] = CLOSED_AS_NORMAL if event == CLOSED and is_absorbed else event
    if is_open(key.incident):
        note_incident(key.alarm, excess)
    else:
        note_calm(key.alarm, key.clock, key.interval, quiet, spacing)


@kernel(inline=True)
def _row_at(key: Key, batch: Batch, at: int) -> Cells:
    return cells_at(batch.cells, at, key.numeric_fields, key.categorical_fields)


@kernel(inline=True)
def _local_hours(batch: Batch, at: int) -> float:
    return float(batch.times[at] + batch.utc_offset) / HOUR


@kernel(inline=True)
def _score_record(tables: Tables, batch: Batch, at: int, readings: Readings, results: Results) -> bool:
    """Says whether the record is due a description, or the incident a fresh trail."""
    slot = batch.turn.slots[at]
    key = tables.key[slot, 0]
    fields = key.numeric_fields + key.categorical_fields
    key.numeric_fields, key.categorical_fields = fields_in_use(
        batch.cells, at, key.numeric_fields, key.categorical_fields
    )
    if key.numeric_fields + key.categorical_fields > _MANY_MORE_FIELDS * fields:  # each adds to every record's evidence
        forget_all_peaks(key.alarm.peaks)
    _advance(key, batch.times[at])
    surprise = _score_parts(tables, slot, _row_at(key, batch, at), _local_hours(batch, at), readings)
    was_open = is_open(key.incident)
    if key.records > WARM_UP and key.numeric_fields + key.categorical_fields > 0:
        _decide(tables, batch, at, surprise, results)
    else:
        key.alarm.peak_since = key.clock
    if is_open(key.incident) and not was_open:
        _begin_incident(tables, slot)
    _extend_trail(tables, slot, surprise, readings, was_open or is_open(key.incident))
    event = results.events[at]
    if event == REPORTED:
        key.reported_surprise = surprise
    return bool(event != NOTHING and (event != CONTINUED or key.incident.flags % _REFRESH_EVERY == 0))


@kernel(inline=True)
def _learn_record(tables: Tables, batch: Batch, at: int, readings: Readings) -> None:
    slot = batch.turn.slots[at]
    key = tables.key[slot, 0]
    is_under_way = is_open(key.incident) and key.incident.last_flag == key.clock
    is_holding = is_under_way and not key.incident.was_adopted
    _learn_parts(tables, slot, _row_at(key, batch, at), _local_hours(batch, at), readings, is_holding)
    if is_under_way and _has_lasted(key):
        adopt_incident(tables, slot, False)


@kernel
def follow(tables: Tables, batch: Batch, paused_at: int, readings: Readings, results: Results) -> int:
    """Goes on to the turn's next record that is to be described, and returns its place in the turn, or the turn's end.

    That record has been scored and not yet learned. Pass its place to go on, and -1 to begin.
    """
    rows = batch.turn.rows
    for place in range(max(paused_at, 0), len(rows)):
        if place != paused_at and _score_record(tables, batch, rows[place], readings, results):
            return place
        _learn_record(tables, batch, rows[place], readings)
    return len(rows)
