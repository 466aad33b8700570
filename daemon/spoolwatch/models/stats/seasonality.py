"""Daily and weekly seasonality: the local calendar, and what each hour of the week usually brings.

A local time is seconds since the epoch plus the offset from UTC. A local hour counts whole hours of it.
"""

import time
from typing import Annotated

import numpy as np

from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Floats, Hashes, Record

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0
WEEK = 7 * DAY
DAY_HOURS = 24
WEEK_HOURS = 168

_WEEKS_KEPT = 7
_HOURS_KEPT = (_WEEKS_KEPT + 1) * WEEK_HOURS
_EPOCH_WEEKDAY = 3  # a Thursday
_SATURDAY = 5
_LULL_HOURS = 6  # enough to even out chance, and no more than a night


def utc_offset(moment: float) -> int:
    """Of the host's zone."""
    return time.localtime(moment).tm_gmtoff


def utc_offsets(times: Floats) -> Floats:
    hours, codes = np.unique(times // HOUR, return_inverse=True)
    return np.array([utc_offset(hour * HOUR) for hour in hours.tolist()], float)[codes]


@kernel
def local_hour(moment: float, offset: float) -> int:
    return int((moment + offset) // HOUR)


@kernel
def is_weekday(hour: int) -> bool:
    return (hour // DAY_HOURS + _EPOCH_WEEKDAY) % 7 < _SATURDAY


@kernel
def is_same_time_of_day(seconds_apart: float) -> bool:
    """Whether two moments lie on different days, and within an hour of each other by the clock."""
    return seconds_apart >= DAY - HOUR and (seconds_apart + HOUR) % DAY <= 2 * HOUR


class HourlyCounts(Record):
    """How many events each local hour of the last weeks has had, as a ring."""

    first_hour: int
    hours: Annotated[Hashes, _HOURS_KEPT]
    counts: Annotated[Hashes, _HOURS_KEPT]


@kernel
def _count_in(history: HourlyCounts, hour: int) -> float:
    slot = hour % _HOURS_KEPT
    return float(history.counts[slot]) if history.hours[slot] == hour else 0.0


@kernel
def count_event(history: HourlyCounts, hour: int, present_hour: int) -> None:
    if hour <= max(present_hour - _WEEKS_KEPT * WEEK_HOURS, 0):
        return
    slot = hour % _HOURS_KEPT
    history.counts[slot] = _count_in(history, hour) + 1
    history.hours[slot] = hour
    if history.first_hour == 0 or hour < history.first_hour:
        history.first_hour = hour


@kernel
def _lower_median(history: HourlyCounts, hour: int, stride: int, count: int) -> float:
    """Of so many hours, `stride` apart, before this one: no flood or outage moves it."""
    median = np.inf
    for back in range(1, count + 1):
        candidate = _count_in(history, hour - back * stride)
        at_or_below = 0
        for other in range(1, count + 1):
            if _count_in(history, hour - other * stride) <= candidate:
                at_or_below += 1
        if 2 * at_or_below >= count:
            median = min(median, candidate)
    return median


@kernel
def usual_count(history: HourlyCounts, hour: int, last_active_hour: int) -> float:
    """What this hour of the week usually brings. With under two weeks to go by, it errs low."""
    first_whole_hour = history.first_hour + 1
    hours_seen = hour - first_whole_hour
    if hours_seen >= 2 * WEEK_HOURS:
        return _lower_median(history, hour, WEEK_HOURS, min(hours_seen // WEEK_HOURS, _WEEKS_KEPT))
    if hours_seen >= WEEK_HOURS:
        return min(_count_in(history, hour - WEEK_HOURS), _lower_median(history, hour, DAY_HOURS, 7))
    end = min(hour, last_active_hour)
    if end - first_whole_hour < DAY_HOURS:
        return 0.0
    least = np.inf
    for earlier in range(first_whole_hour, end):
        least = min(least, _count_in(history, earlier))
    return least


@kernel
def quietest_rate(history: HourlyCounts, hour: int) -> float:
    """What an hour usually brings in the deepest lull of the week before this one."""
    least = np.inf
    for first in range(hour - WEEK_HOURS, hour, _LULL_HOURS):
        total = 0.0
        for earlier in range(first, first + _LULL_HOURS):
            total += usual_count(history, earlier, earlier)
        least = min(least, total)
    return least / _LULL_HOURS


@kernel
def count_in_week(history: HourlyCounts, last_hour: int) -> float:
    total = 0.0
    for hour in range(last_hour - WEEK_HOURS + 1, last_hour + 1):
        total += _count_in(history, hour)
    return total


def expect_nothing(history: HourlyCounts, first_hour: int, last_hour: int) -> None:
    """In these hours of every week."""
    into_the_span = (history.hours.astype(np.int64) - first_hour) % WEEK_HOURS
    history.counts[into_the_span <= last_hour - first_hour] = 0
