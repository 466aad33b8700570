"""The kernels that follow one key's records through regimes, in one row of floats.

The HMM takes a step per `BLOCK` records and sees each field's mean without its extremes, so a single spike is never
seen. A field that leaps away and stays away, to where no regime is, founds a new regime. Slow change only moves the
present regime along.
"""

import math

from spoolwatch.engine.visits import (
    ACCEPTED,
    CLEAR,
    CURRENT,
    LASTING,
    LEFT,
    NOTHING,
    NOW_NORMAL,
    SINCE,
    STAYED,
    UNDER_WAY,
    WEEK,
    begin_visit,
    forget_regime,
    is_common,
    is_rare_visit,
    ledger_width,
    past_steps,
    steps_in,
)
from spoolwatch.events import Floats, Ints
from spoolwatch.models.compiled import kernel
from spoolwatch.models.hmm_band import BAND_WORK, band_width, extend_band, forget_runs, start_band
from spoolwatch.models.hmm_steps import chain_width, filter_step, learn_transitions, likeliest, start_chain
from spoolwatch.models.moments import (
    LARGEST_VALUE,
    LEAST_VARIANCE,
    MEAN,
    MOMENTS,
    VARIANCE,
    WEIGHT,
    learn_moments,
    log_density,
)

STATES = 5
BLOCK = 6
# Steps before a key may alert: by then its spread is known to about an eighth.
WARM_UP = 30
# Steps between the findings of an incident that goes on.
REMINDER = 20

(
    _FILLED,  # records in the open block
    _BLOCK_TIME,  # when that block began
    LATEST,  # the time of the latest record
    STEPS,
    STEP_SECONDS,  # 0 for records with no time
    USED,  # regimes founded so far
    _LEAP_TIME,  # when the present leap began
    OPEN,  # steps that the incident has lasted, or 0
    _RESTLESS,  # a fading count of lasting moves into rare regimes
    NEAREST,  # the common regime nearest to the present rare one
    LEAD,  # and the field that sets them furthest apart
    EVENT,
    NAMES,  # per regime: 1 + the field that founded it, negative if that fell; 0 for the first
) = range(13)
CHAIN = NAMES + STATES
LEDGER = CHAIN + chain_width(STATES)
BAND = LEDGER + ledger_width(STATES)
FIELDS = BAND + band_width(STATES, runs=32)

# A field holds moments per regime, those of the leap under way, and then the rest.
_LEAP = STATES
_SUM, _LOW, _HIGH, _COUNT, _AGE, _RECENT, _STREAK, _LARGEST_MOVE, STRIDE = range(
    (STATES + 1) * MOMENTS, (STATES + 1) * MOMENTS + 9
)
WORK = BAND_WORK + STATES

# Squared standard deviations of a block's mean: beyond the first is a leap, beyond the second worth an alert.
_FAR, _CLEAR = 4.0**2, 5.0**2
# Steps away that found a regime. The first of them straddles the move and is not learned.
_FOUNDING = 3
# Steps in which a new field or regime only learns its spread.
_YOUNG = 8
# Prior counts: a visit is expected to last about a hundred steps.
_STAY, _LEAVE = 8.0, 0.02
# No one step is trusted by more than this many nats.
_MOST_EVIDENCE = 20.0


@kernel
def _spread(fields: Floats, at: int) -> float:
    """The variance at `at`. A constant is given 1% of its level, so that a gauge's next tick is no leap."""
    variance, square = fields[at + VARIANCE], fields[at + MEAN] ** 2
    return float(variance if variance > 1e-20 * square else 1e-4 * square) + LEAST_VARIANCE


@kernel
def _memory(row: Floats) -> float:
    """Steps that a regime's moments remember: a week, so that they span its rhythm, within bounds."""
    return min(max(WEEK / row[STEP_SECONDS], 200.0), 5000.0) if row[STEP_SECONDS] > 0 else 200.0


@kernel
def _close_block(fields: Floats, values: Floats) -> None:
    for field in range(len(values)):
        at = field * STRIDE
        total, count = fields[at + _SUM], fields[at + _COUNT]
        mean = total / (count - 2) if count > 2 else (fields[at + _LOW] + fields[at + _HIGH]) / 2
        values[field] = mean if count else math.nan
        fields[at + _SUM] = fields[at + _COUNT] = 0.0


@kernel
def _track_leaps(fields: Floats, values: Floats, current: int) -> int:
    """The most steps in a row that any field has been far from both its regime and its own recent level."""
    longest = 0
    for field in range(len(values)):
        at, value = field * STRIDE, values[field]
        if not math.isnan(value):
            own = at + current * MOMENTS
            away = min(abs(value - fields[own + MEAN]), abs(value - fields[at + _RECENT]))
            if fields[own + WEIGHT] >= _YOUNG and away * away > _FAR * _spread(fields, own):
                fields[at + _STREAK] += 1
            else:
                fields[at + _STREAK] = 0.0
                fields[at + _RECENT] += max(0.3, 1 / (1 + fields[at + _AGE])) * (value - fields[at + _RECENT])
            longest = max(longest, int(fields[at + _STREAK]))
    for field in range(len(values)):
        at = field * STRIDE + _LEAP * MOMENTS
        if longest < 2:
            fields[at + WEIGHT] = 0.0
        elif not math.isnan(values[field]):
            learn_moments(fields, at, values[field], 1.0, 1.0 * _FOUNDING)
    return longest


@kernel
def _separation(fields: Floats, regime: int, other: int) -> tuple[float, int]:
    """How far a regime's values lie from another's, in its squared deviations, in the field where that is most."""
    most, lead = 0.0, 0
    for field in range(len(fields) // STRIDE):
        own, far = field * STRIDE + regime * MOMENTS, field * STRIDE + other * MOMENTS
        if fields[own + WEIGHT] > 0 and fields[field * STRIDE + _AGE] >= _YOUNG:
            apart = ((fields[own + MEAN] - fields[far + MEAN]) ** 2 + fields[own + VARIANCE]) / _spread(fields, far)
            if apart > most:
                most, lead = apart, field
    return most, lead


@kernel
def _fits(fields: Floats, values: Floats, regime: int) -> bool:
    for field in range(len(values)):
        at = field * STRIDE + regime * MOMENTS
        if fields[field * STRIDE + _STREAK] and (values[field] - fields[at + MEAN]) ** 2 > _FAR * _spread(fields, at):
            return False
    return True


@kernel
def _found_regime(row: Floats) -> int:
    """Makes the leap a regime, in a free slot or in place of the least used one."""
    fields, ledger, chain = row[FIELDS:], row[LEDGER:BAND], row[CHAIN:LEDGER]
    used, current = int(row[USED]), int(ledger[CURRENT])
    begin_visit(ledger, current, row[_LEAP_TIME], 20 * _memory(row))
    main, least = current, (current + 1) % STATES
    for regime in range(used):
        main = regime if steps_in(ledger, regime) > steps_in(ledger, main) else main
        least = regime if regime != current and steps_in(ledger, regime) < steps_in(ledger, least) else least
    new, lead = used if used < STATES else least, _separation(fields, _LEAP, main)[1]
    rose = fields[lead * STRIDE + _LEAP * MOMENTS + MEAN] > fields[lead * STRIDE + main * MOMENTS + MEAN]
    row[NAMES + new], row[USED] = lead + 1 if rose else -lead - 1, max(used, new + 1)
    for at in range(0, len(fields), STRIDE):
        own, leap, before = at + new * MOMENTS, at + _LEAP * MOMENTS, at + current * MOMENTS
        source = leap if fields[leap + WEIGHT] else before
        fields[own + WEIGHT], fields[own + MEAN] = _FOUNDING - 1, fields[source + MEAN]
        fields[own + VARIANCE] = max(fields[source + VARIANCE], fields[before + VARIANCE])
    for other in range(STATES):
        chain[(2 + new) * STATES + other] = chain[(2 + other) * STATES + new] = _STAY if other == new else _LEAVE
    forget_runs(row[BAND:FIELDS], STATES, new)
    forget_regime(ledger, new)
    ledger[CURRENT] = new
    ledger[STAYED] = ledger[CLEAR] = _FOUNDING - 1
    return new


@kernel
def _weigh_regimes(row: Floats, values: Floats, streak: int, log_emission: Floats) -> None:
    fields, used = row[FIELDS:], int(row[USED])
    known = streak == 0
    for regime in range(used):
        known = known or _fits(fields, values, regime)
    if known:
        best = -math.inf
        for regime in range(used):
            log_emission[regime] = log_density(fields, STRIDE, regime, values, LEAST_VARIANCE)
            best = max(best, log_emission[regime])
        for regime in range(used):
            log_emission[regime] = max(log_emission[regime] - best, -_MOST_EVIDENCE) if best > -math.inf else 0.0
    else:
        # Until a leap has lasted, the stream is where it was.
        held = _found_regime(row) if streak >= _FOUNDING else int(row[LEDGER + CURRENT])
        for regime in range(STATES):
            log_emission[regime] = 0.0 if regime == held else -math.inf
    for regime in range(int(row[USED]), STATES):
        log_emission[regime] = -math.inf


@kernel
def _learn_values(fields: Floats, values: Floats, current: int, moved: bool, memory: float) -> None:
    for field in range(len(values)):
        at, value = field * STRIDE, values[field]
        own = at + current * MOMENTS
        if moved:
            fields[at + _STREAK], fields[at + _RECENT] = 0.0, fields[own + MEAN]
        if math.isnan(value):
            continue
        fields[at + _AGE] += 1
        if fields[at + _AGE] <= _YOUNG:
            # A new field says nothing about which regime this is.
            for regime in range(STATES):
                learn_moments(fields, at + regime * MOMENTS, value, 1.0, fields[at + _AGE])
        elif not moved and fields[at + _STREAK] <= 1:
            deviation = value - fields[own + MEAN]
            if fields[at + _STREAK]:
                # A short burst widens the regime a little, even one with no spread yet.
                size = max(math.sqrt(_FAR * _spread(fields, own)), abs(deviation) / 30)
                deviation = math.copysign(size, deviation)
            learn_moments(fields, own, fields[own + MEAN] + deviation, 1.0, memory)


@kernel
def _is_clear(row: Floats, values: Floats) -> bool:
    """Whether this step, and its regime, are far from every common regime. Notes the nearest."""
    fields, ledger, least = row[FIELDS:], row[LEDGER:BAND], math.inf
    for regime in range(int(row[USED])):
        if is_common(ledger, regime):
            apart, lead = _separation(fields, int(ledger[CURRENT]), regime)
            if apart < least:
                least, row[NEAREST], row[LEAD] = apart, regime, lead
    at = int(row[LEAD]) * STRIDE + int(row[NEAREST]) * MOMENTS
    away = (values[int(row[LEAD])] - fields[at + MEAN]) ** 2
    return bool(_CLEAR <= least < math.inf and away > _FAR / 2 * _spread(fields, at))


@kernel
def _may_be_rhythm(row: Floats, field: Floats, move: float) -> bool:
    """In its first week, a series may be meeting its first morning (a ramp) or weekend (a level in between)."""
    if not 0 < row[STEPS] * row[STEP_SECONDS] < WEEK:
        return False
    own, above, below = int(row[LEDGER + CURRENT]) * MOMENTS, False, False
    for regime in range(int(row[USED])):
        if is_common(row[LEDGER:BAND], regime):
            above |= field[regime * MOMENTS + MEAN] > field[own + MEAN]
            below |= field[regime * MOMENTS + MEAN] < field[own + MEAN]
    unsettled = field[own + VARIANCE] - 3 * field[int(row[NEAREST]) * MOMENTS + VARIANCE] > (move / 6) ** 2
    return bool(unsettled or (above and below))


@kernel
def _is_news(row: Floats) -> bool:
    """Counts a lasting move. A stream that keeps making them is only reported for one twice as large."""
    field = row[FIELDS + int(row[LEAD]) * STRIDE :]
    move = abs(field[int(row[LEDGER + CURRENT]) * MOMENTS + MEAN] - field[int(row[NEAREST]) * MOMENTS + MEAN])
    habitual = row[_RESTLESS] > 1.3 and move < 2 * field[_LARGEST_MOVE]
    field[_LARGEST_MOVE] = max(move, 0.8 * field[_LARGEST_MOVE])
    row[_RESTLESS] += 1
    return row[STEPS] >= WARM_UP + LASTING and not habitual and not _may_be_rhythm(row, field, move)


@kernel
def _decide(row: Floats, values: Floats) -> int:
    ledger = row[LEDGER:BAND]
    row[_RESTLESS] *= 1 - 0.2 / _memory(row)
    rare = is_rare_visit(ledger, row[STEP_SECONDS] > 0)
    # A visit is the new normal once it is a third as long as the past, within bounds.
    if rare and max(ledger[STAYED], row[OPEN]) >= min(max(past_steps(ledger) / 3, 80.0), 300.0):
        ledger[ACCEPTED], rare = 1.0, False
    if row[OPEN]:
        row[OPEN] += 1
        if not rare and ledger[STAYED] >= 2:
            row[OPEN] = 0.0
            return NOW_NORMAL if ledger[ACCEPTED] else LEFT
        return UNDER_WAY if rare and row[OPEN] % REMINDER == 0 and _is_clear(row, values) else NOTHING
    if rare and ledger[CLEAR] < LASTING:
        ledger[CLEAR] = ledger[CLEAR] + 1 if _is_clear(row, values) else max(ledger[CLEAR] - 1, 0.0)
        if ledger[CLEAR] == LASTING and _is_news(row):
            row[OPEN] = LASTING
            return UNDER_WAY
    return NOTHING


@kernel
def _step(row: Floats, timed: bool, work: Floats) -> int:
    fields, ledger, chain = row[FIELDS:], row[LEDGER:BAND], row[CHAIN:LEDGER]
    log_emission, values, before = work[BAND_WORK:WORK], work[WORK:], int(ledger[CURRENT])
    row[STEPS] += 1
    if timed:
        # A gap or a wrong date is not the stream's pace.
        seconds = max(row[LATEST] - row[_BLOCK_TIME], 0.0) * BLOCK / (BLOCK - 1)
        seconds = min(seconds, 10 * row[STEP_SECONDS]) if row[STEP_SECONDS] else seconds
        row[STEP_SECONDS] += (seconds - row[STEP_SECONDS]) / min(row[STEPS], 50.0)
    _close_block(fields, values)
    streak = _track_leaps(fields, values, before)
    if streak <= 1:
        row[_LEAP_TIME] = row[_BLOCK_TIME]
    _weigh_regimes(row, values, streak, log_emission)
    filter_step(chain, log_emission, work)
    learn_transitions(chain, STATES, work, 20 * _memory(row))
    began = row[_BLOCK_TIME] if ledger[CURRENT] == before else ledger[SINCE]
    extend_band(row[BAND:FIELDS], chain, STATES, log_emission[: int(row[USED])], began, work)
    current = likeliest(chain, STATES)
    if current != ledger[CURRENT]:
        begin_visit(ledger, current, row[_BLOCK_TIME], 20 * _memory(row))
    ledger[STAYED] += 1
    _learn_values(fields, values, current, current != before, _memory(row))
    return _decide(row, values)


@kernel
def _add_value(row: Floats, at: int, value: float) -> None:
    """The extremes stay out of the sum, which a huge one would round away."""
    low, high, count = row[at + _LOW], row[at + _HIGH], row[at + _COUNT]
    if count == 0:
        low = high = value
    row[at + _SUM] += min(max(value, low), high) if count >= 2 else 0.0
    row[at + _LOW], row[at + _HIGH], row[at + _COUNT] = min(low, value), max(high, value), count + 1


@kernel
def follow(
    state: Floats, slots: Ints, values: Floats, times: Floats, timed: bool, first: int, regimes: Ints, work: Floats
) -> int:
    """Follows the records from `first` on. Stops at, and returns, one that sets its row's `EVENT`; else their count."""
    for record in range(first, len(slots)):
        row = state[slots[record]]
        if row[USED] == 0:
            start_chain(row[CHAIN:LEDGER], STATES, _STAY, _LEAVE)
            start_band(row[BAND:FIELDS], STATES, times[record])
            row[USED], row[LEDGER + SINCE] = 1.0, times[record]
        if row[_FILLED] == 0:
            row[_BLOCK_TIME] = times[record]
        for field in range(values.shape[1]):
            value = values[record, field]
            if not math.isnan(value):
                _add_value(row, FIELDS + field * STRIDE, min(max(value, -LARGEST_VALUE), LARGEST_VALUE))
        row[LATEST], row[EVENT] = times[record], NOTHING
        row[_FILLED] += 1
        if row[_FILLED] == BLOCK:
            row[_FILLED], row[EVENT] = 0.0, _step(row, timed, work)
        regimes[record] = row[LEDGER + CURRENT]
        if row[EVENT] != NOTHING:
            return record
    return len(slots)
