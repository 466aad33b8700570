"""Whether a host has fallen silent: a hidden Markov chain over its arrivals.

Every five minutes the count of arrivals, zero included, is weighed against what this hour of this weekday has brought
in earlier weeks. The chain tells silence from a slow day and from a holiday, whose trickle would otherwise look alike.
"""

import math
from typing import TYPE_CHECKING

from spoolwatch.detectors import lifecycle
from spoolwatch.detectors.lifecycle import CONTINUED, NOTHING, REPORTED, Lifecycle, is_open
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Flags, Floats, Record
from spoolwatch.models.hmm.chain import (
    Chain,
    ChainWork,
    chain_record,
    chain_work_record,
    filter_step,
    set_transition_count,
    start_chain,
)
from spoolwatch.models.stats.moments import clip
from spoolwatch.models.stats.seasonality import (
    DAY,
    DAY_HOURS,
    HOUR,
    WEEK_HOURS,
    HourlyCounts,
    count_event,
    count_in_week,
    local_hour,
    quietest_rate,
    usual_count,
)
from spoolwatch.state.arrays import ArrayComponent

_STEP = 300.0
_STATES = 4
_USUAL, _SLOW, _HOLIDAY, _SILENT = range(_STATES)
# By state: its share of the usual mail, how often a week it is entered, and how many hours it lasts.
_PACE = (1.0, 0.4, 0.05, 0.0)
_ENTRIES = (0.0, 2.0, 0.15, 0.15)
_DWELL = (0.0, 8.0, 24.0, 8.0)
_CLUMPING = 2.0  # the negative binomial's shape for one step: mail comes in bursts
_MORNING_HOUR = 6
_LATE_START = HOUR / 2
# A small server has fewer gaps that could mislead, so it takes less to call one a silence: up to this many times.
_MOST_READINESS = 16.0
_LEAST_RATE = 2.0
_CERTAIN = 0.9
_REPORT_EVERY = 12  # steps
_LONGEST_GAP = 14 * DAY  # the rest of a longer one is skipped

if TYPE_CHECKING:
    HostChain = Chain
    Scratch = ChainWork
else:
    HostChain = chain_record(_STATES)
    Scratch = chain_work_record(_STATES)


class Host(Record):
    """The arrivals of one stream of mail."""

    step_start: float
    """0 until mail has come."""
    step_arrivals: int
    utc_offset: float
    last_mail: float
    expected_since: float
    """How many messages have been expected since the last."""
    rate_hour: int
    hourly_rate: float
    """What is usual in `rate_hour`."""
    earlier_rate: float
    constant_rate: float
    """What comes at any hour of the week, and so takes no holiday."""
    chain: HostChain
    history: HourlyCounts

    incident: Lifecycle
    first_silent_hour: int
    last_silent_hour: int
    grace: float
    """How many more messages must be missed before a silence is told."""


HOSTS = ArrayComponent("silence", 1, {"host": Host})


@kernel
def restart(host: Host, time: float) -> None:
    """Takes the host to be alive at this time. What is usual for it stays."""
    start_chain(host.chain, 1.0, 0.0)
    host.step_start = time // _STEP * _STEP
    host.step_arrivals = 0
    host.last_mail = time
    host.expected_since = 0.0
    host.rate_hour = 0


@kernel
def _set_transitions(chain: Chain, is_night: bool, readiness: float) -> None:
    for source in range(_STATES):
        for target in range(_STATES):
            if source == target:
                continue
            hourly = 1 / _DWELL[source] if target == _USUAL else _ENTRIES[target] / WEEK_HOURS
            if target == _HOLIDAY:  # which begins at night
                hourly *= DAY_HOURS / _MORNING_HOUR if is_night else 0.02
            if target == _SILENT:
                hourly *= readiness
            set_transition_count(chain, source, target, hourly * _STEP / HOUR)


@kernel
def _fill_emissions(arrivals: int, expected: float, constant: float, log_emission: Floats) -> None:
    # No count is evidence against a state that has mail at all, beyond what a usual step brings.
    capped = min(arrivals, max(2 * expected, 1.0))
    for state in range(_STATES):
        mean = _PACE[state] * expected
        if state == _HOLIDAY:
            mean = max(mean, _PACE[_SLOW] * min(constant, expected))
        log_emission[state] = -_CLUMPING * math.log1p(mean / _CLUMPING)
        if arrivals > 0 and state == _SILENT:
            log_emission[state] = -math.inf
        elif arrivals > 0:
            log_emission[state] += capped * math.log((mean + 0.02) / (mean + 0.02 + _CLUMPING))


@kernel
def _close_step(host: Host, small_week: float, scratch: Scratch) -> int:
    hour = local_hour(host.step_start, host.utc_offset)
    last_mail_hour = local_hour(host.last_mail, host.utc_offset)
    if host.rate_hour != hour:
        host.rate_hour = hour
        host.earlier_rate = usual_count(host.history, hour - 1, last_mail_hour)
        host.hourly_rate = usual_count(host.history, hour, last_mail_hour)
        host.constant_rate = quietest_rate(host.history, hour)
        readiness = clip(small_week / (1 + count_in_week(host.history, last_mail_hour)), 1.0, _MOST_READINESS)
        if host.hourly_rate < _LEAST_RATE:
            readiness = 1.0
        _set_transitions(host.chain, hour % DAY_HOURS < _MORNING_HOUR, readiness)
    expected = host.hourly_rate * _STEP / HOUR
    arrivals = host.step_arrivals
    # A day may begin late, so a rise is not counted on at once.
    is_early = last_mail_hour < hour and (host.step_start + host.utc_offset) % HOUR < _LATE_START
    surely = min(expected, host.earlier_rate * _STEP / HOUR) if is_early else expected
    _fill_emissions(arrivals, surely, host.constant_rate * _STEP / HOUR, scratch.log_emission)
    filter_step(host.chain, scratch)
    host.step_start += _STEP
    host.step_arrivals = 0
    if arrivals > 0:
        return NOTHING
    host.expected_since += expected
    host.grace = max(host.grace - expected, 0.0)
    if not is_open(host.incident) and (host.chain.probabilities[_SILENT] < _CERTAIN or host.grace > 0):
        return NOTHING
    event = lifecycle.step(host.incident, host.step_start, True, 0.0)
    host.last_silent_hour = hour
    if event == CONTINUED:
        return REPORTED if host.incident.flags % _REPORT_EVERY == 1 else NOTHING
    host.first_silent_hour = last_mail_hour
    return event


@kernel
def _count(host: Host, time: float, utc_offset: float) -> None:
    count_event(host.history, local_hour(time, utc_offset), local_hour(host.step_start, utc_offset))


@kernel
def count_stored(host: Host, times: Floats, utc_offsets: Floats) -> None:
    """Stored mail shows what is usual, and lets no time pass: it may be read in the midst of new mail."""
    for at, time in enumerate(times):
        _count(host, time, utc_offsets[at])
        if host.step_start == 0:
            host.last_mail = time
            host.utc_offset = utc_offsets[at]
    host.rate_hour = 0


@kernel
def follow(
    host: Host, times: Floats, utc_offsets: Floats, are_mail: Flags, first: int, small_week: float, scratch: Scratch
) -> tuple[int, int]:
    """Takes times at which mail came, or which only passed, from `first` on. `small_week` is a count of messages.

    Stops before one that brings an event, while the state still tells of the silence. Returns where, and the event.
    """
    for at in range(first, len(times)):
        time = times[at]
        is_mail = are_mail[at]
        if host.step_start == 0 and is_mail:
            restart(host, time)
        elif host.step_start == 0:
            if host.last_mail == 0:
                continue
            restart(host, min(time, host.last_mail))
        while host.step_start + _STEP <= time:
            if host.step_start - host.last_mail > _LONGEST_GAP and time - host.step_start > DAY:
                host.step_start = time // _STEP * _STEP
                break
            event = _close_step(host, small_week, scratch)
            if event != NOTHING:
                return at, event
        if not is_mail:
            continue
        # Mail that is read a little late still shows that the host is alive.
        shows_life = time >= max(host.step_start - DAY, host.last_mail)
        if shows_life and is_open(host.incident):
            return at, lifecycle.step(host.incident, time, False, 0.0)
        host.utc_offset = utc_offsets[at]
        _count(host, time, host.utc_offset)
        if shows_life:
            host.step_arrivals += 1
            host.last_mail = time
            host.expected_since = 0.0
            host.grace = 0.0
    return len(times), NOTHING
