"""How often, how long and when a stream has been in each regime, and so whether the present sojourn is a rare one.

A sojourn is counted when it ends, so it cannot make itself usual.
"""

import math
from typing import Annotated, Any, Protocol

from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Array, Record, record_class
from spoolwatch.models.stats.seasonality import HOUR, WEEK, is_same_time_of_day

# Steps after which a sojourn is no longer a spike.
LASTING = 5
# A regime that holds more of the time than this is part of the stream's ordinary life.
RARE_SHARE = 0.05
# Two lasting sojourns that are not yet forgotten make a habit.
_HABIT = 1.3
# A habit no longer excuses a sojourn this many times longer than any before it.
_OVERSTAY = 3.0


class Sojourn(Record):
    """The present stay in a regime."""

    regime: int
    since: float
    steps: int
    clear_steps: int
    """Those that were clearly unlike the usual."""
    is_weighed: bool
    """Whether it is news has been decided."""
    is_accepted: bool


class Past(Record):
    """One regime's ended sojourns. All but the time fade."""

    steps: float
    count: float
    lasting_count: float
    longest: float
    latest_lasting_since: float


class Sojourns(Protocol):
    """As `sojourns_record` makes it."""

    present: Sojourn
    past: Array[Past]


_NO_PAST = Past.zeros(1)


def sojourns_record(regimes: int) -> Any:
    return record_class("Sojourns", {"present": Sojourn, "past": Annotated[Array[Past], regimes]})


@kernel
def past_steps(sojourns: Sojourns) -> float:
    total = 0.0
    for past in sojourns.past:
        total += past.steps
    return total


@kernel
def begin_sojourn(sojourns: Sojourns, regime: int, time: float, memory: float) -> None:
    """Counts the one that ends. The past fades over `memory` steps."""
    ended = sojourns.present
    kept = math.exp(-ended.steps / memory)
    for past in sojourns.past:
        past.steps *= kept
        past.count *= kept
        past.lasting_count *= kept
        past.longest *= kept
    past = sojourns.past[ended.regime]
    past.steps += memory * (1 - kept)
    past.count += 1
    past.longest = max(past.longest, ended.steps)
    if ended.steps >= LASTING:
        past.lasting_count += 1
        past.latest_lasting_since = ended.since
    if ended.is_accepted:  # which makes it a habit at once
        past.lasting_count += 2
    present = sojourns.present
    present.regime = regime
    present.since = time
    present.steps = 0
    present.clear_steps = 0
    present.is_weighed = False
    present.is_accepted = False


@kernel
def forget_regime(sojourns: Sojourns, regime: int) -> None:
    sojourns.past[regime] = _NO_PAST[0]


@kernel
def _is_common(sojourns: Sojourns, regime: int) -> bool:
    return sojourns.past[regime].steps >= max(RARE_SHARE * past_steps(sojourns), 2.0 * LASTING)


@kernel
def is_out_of_habit(sojourns: Sojourns, is_timed: bool) -> bool:
    """Whether the present sojourn would be news in a rare regime."""
    present = sojourns.present
    past = sojourns.past[present.regime]
    if present.is_accepted or past.steps == past_steps(sojourns):
        return False
    apart = present.since - past.latest_lasting_since
    # A second sojourn at the hour of the first, within a week, is a daily or weekly job.
    is_scheduled = is_timed and past.lasting_count > 0 and apart <= WEEK + HOUR and is_same_time_of_day(apart)
    if past.lasting_count >= _HABIT or is_scheduled:
        return present.steps > _OVERSTAY * past.longest
    return True


@kernel
def is_rare_sojourn(sojourns: Sojourns, is_timed: bool) -> bool:
    return not _is_common(sojourns, sojourns.present.regime) and is_out_of_habit(sojourns, is_timed)
