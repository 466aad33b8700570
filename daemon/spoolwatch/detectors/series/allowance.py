"""How often a key may raise a false alert."""

import math
import zlib
from typing import Annotated

import numpy as np

from spoolwatch.events import Column
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Bytes, Floats, Hashes, Ints, Record
from spoolwatch.models.stats.seasonality import DAY, WEEK
from spoolwatch.state.arrays import ArrayComponent

_A_WEEK = 0.6  # for a key of one field
_MOST_A_WEEK = 1.5
_BY_FIELDS = 1 / 3  # the power of the number of fields: more can go wrong in a wide record
_MOST_A_RECORD = 0.002
_FULL_SHARES = 5
"""Past this many keys, they share the allowance of so many."""
_BUCKETS = 1 << 16


class Census(Record):
    """How many keys of a source report, counted by the day. It needs no key's own state, which may be on disk."""

    day: int
    filled: int
    day_before: float
    is_filled: Annotated[Bytes, _BUCKETS]
    """By the hash of a key that has reported today."""


CENSUS = ArrayComponent("series census", 1, {"census": Census})


@kernel(inline=True)
def _keys_today(census: Census) -> float:
    """Linear counting: allows for keys that share a bucket."""
    return float(np.rint(-_BUCKETS * math.log1p(-census.filled / (_BUCKETS + 1))))


@kernel
def _count(census: Census, times: Floats, codes: Ints, hashes: Hashes, reporting: Floats) -> None:
    for at, time in enumerate(times):
        day = math.floor(time / DAY)
        is_straggler = day == census.day - 1
        if day != census.day and not is_straggler:
            census.day = day
            census.day_before = _keys_today(census)
            census.filled = 0
            for each in range(_BUCKETS):
                census.is_filled[each] = False
        bucket = hashes[codes[at]] % _BUCKETS
        if not census.is_filled[bucket] and not is_straggler:
            census.is_filled[bucket] = True
            census.filled += 1
        reporting[at] = max(_keys_today(census), census.day_before)


def count_keys(census: Census, times: Floats, keys: Column | None) -> Floats:
    """How many keys report, as of each record."""
    keys = keys or Column([], np.full(len(times), -1, np.int32))
    hashes = np.array([zlib.crc32(name.encode()) for name in (*keys.names, "")], np.uint32)
    reporting = np.empty(len(times))
    _count(census, times, np.require(keys.codes, np.int32, ["C", "W"]), hashes, reporting)
    return reporting


@kernel(inline=True)
def false_alert_spacing(stated_rate: float, interval: float, fields: int, keys: float) -> float:
    """In seconds. A stated rate of 0 asks for the default."""
    if stated_rate > 0:
        return interval / stated_rate
    spacing = max(WEEK / _A_WEEK, interval / _MOST_A_RECORD) / fields**_BY_FIELDS
    return float(max(spacing, WEEK / _MOST_A_WEEK) * max(keys, _FULL_SHARES) / _FULL_SHARES)
