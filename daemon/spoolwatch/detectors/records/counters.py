"""Tells which numbers only count up, and puts their rates in their place. A reset gives no rate, and so is no event.

Each key's field is told on its own, since one column of a long table holds counters and gauges alike.
"""

import functools
import math
import re
from typing import NamedTuple

import numpy as np

from spoolwatch.detectors.keyed_state import Turn
from spoolwatch.events import FieldRoles, Records
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Floats, Ints, Record, Table
from spoolwatch.wording import words_of

# What a name says of its field, from the least to the most sure that it is a counter.
_DECLARED_GAUGE, _NAMED_GAUGE, _UNTOLD, _NAMED_AMOUNT, _NAMED_COUNTER, _DECLARED_COUNTER = range(6)
# Prometheus ends a counter's name in a plural and `total`, whereas `mem_total` is a size.
_COUNTER_NAME = re.compile(r"(?:s total|(?<!\w)counter)$")
_GAUGE_WORDS = {"used", "usage", "free", "available", "avail", "size", "percent", "pct", "ratio", "level", "rate"}
_GAUGE_WORDS |= {"temp", "temperature", "mem", "memory", "heap", "rss", "queue", "queued", "backlog", "lag", "age"}
_GAUGE_WORDS |= {"length", "depth", "current", "active", "open", "load", "latency", "pending", "gauge"}
_SUM_WORDS = {"total", "sum", "seconds", "time", "energy", "kwh", "wh", "joules", "cumulative", "uptime"}
_AMOUNT_WORDS = {"count", "bytes", "octets", "packets", "requests", "queries", "errors", "err", "errs", "failures"}
_AMOUNT_WORDS |= {"failed", "drop", "drops", "dropped", "sent", "recv", "received", "rx", "tx", "reads", "writes"}
_AMOUNT_WORDS |= {"restarts", "retries", "hits", "misses", *_SUM_WORDS}
_METRIC_WORDS = {"name", "metric", "field", "item", "variable", "series", "key", "counter"}
_RISES_OF_A_COUNTER = 12
_STEPS_OF_A_NAMED_COUNTER = 8
_FALLS_OF_A_GAUGE = 3
# An old counter may slip back now and then, as when two servers answer in turn.
_RISES_THAT_FORGIVE_A_FALL = 1000
_LARGEST_RATE = 1e100


class Counter(Record):
    value: float
    time: float
    step: float
    """The latest rise."""
    values: int
    rises: int
    """Since the last fall that was no reset."""
    falls: int
    values_before_rise: int
    has_fractions: bool
    is_counter: bool


class _Names(NamedTuple):
    of_fields: Ints
    of_keys: Ints
    """By record. In a long table it is the key that names what is measured."""


@kernel(inline=True)
def _looks_like_counter(counter: Counter, name: int) -> bool:
    if name == _NAMED_COUNTER and counter.falls == 0 and counter.values > _STEPS_OF_A_NAMED_COUNTER:
        return True
    # A gauge that has long stood still and then climbs shows a fault, and is no counter.
    if counter.rises < _RISES_OF_A_COUNTER or 2 * counter.values_before_rise > counter.values:
        return False
    return name >= _NAMED_AMOUNT or (not counter.has_fractions and 2 * counter.rises >= counter.values)


@kernel(inline=True)
def _count_fall(counter: Counter, value: float) -> None:
    is_reset = counter.is_counter and 0 <= value <= max(counter.value / 2, 3 * counter.step)
    if is_reset:
        # Counts by the minute that are mostly zero fall about as often as they rise.
        counter.falls += counter.rises < _RISES_OF_A_COUNTER
        counter.is_counter = counter.falls < _FALLS_OF_A_GAUGE
        return
    if counter.rises < _RISES_THAT_FORGIVE_A_FALL:
        counter.falls += _FALLS_OF_A_GAUGE if counter.is_counter else 1
        counter.is_counter = False
    counter.rises = 0


@kernel(inline=True)
def _step(counter: Counter, value: float, time: float, name: int) -> float:
    """The rate per second, or NaN."""
    rate = math.nan
    if counter.values > 0:
        rise = value - counter.value
        seconds = time - counter.time
        if seconds <= 0 and counter.is_counter:
            if rise <= 0:  # a late or repeated record; else its clock was set back
                return rate
        elif rise < 0 or seconds <= 0:
            _count_fall(counter, value)
        else:
            rate = min(rise / seconds, _LARGEST_RATE)
            if rise > 0:
                if counter.rises == 0:
                    counter.values_before_rise = counter.values
                counter.rises += 1
                counter.step = rise
    counter.values += 1
    counter.value = value
    counter.time = time
    counter.has_fractions |= value != np.floor(value)
    is_told = counter.falls < _FALLS_OF_A_GAUGE and value >= 0 and _looks_like_counter(counter, name)
    counter.is_counter |= is_told or name == _DECLARED_COUNTER
    return rate


@kernel
def _to_rates(counters: Table[Counter], turn: Turn, times: Floats, names: _Names, values: Floats, rates: Floats) -> int:
    """Fills in `rates` for counters, with infinity where one has no rate. Returns how many cells are counters'."""
    found = 0
    for at in turn.rows:
        for field in range(values.shape[1]):
            counter = counters[turn.slots[at], field]
            name = names.of_fields[field]
            if name == _UNTOLD:
                name = names.of_keys[at]
            is_gauge = name <= _NAMED_GAUGE or (counter.falls >= _FALLS_OF_A_GAUGE and name != _DECLARED_COUNTER)
            if is_gauge or math.isnan(values[at, field]):
                continue
            rate = _step(counter, values[at, field], times[at], name)
            if counter.is_counter:
                rates[at, field] = math.inf if math.isnan(rate) else rate
                found += 1
    return found


class Rates:
    """Of one batch. `values` has NaN for a gauge, and infinity for a counter with no rate."""

    def __init__(self, batch: Records) -> None:
        of_fields = np.array([_meaning(name, batch.roles) for name in batch.numeric], np.int32)
        of_keys = np.full(len(batch.times), _UNTOLD, np.int32)
        if batch.keys and any(map(_names_metric, batch.roles.key)):
            meanings = [_meaning_of_key(name, batch.roles) for name in batch.keys.names]
            of_keys = np.array([*meanings, _UNTOLD], np.int32)[batch.keys.codes]
        self._names = _Names(of_fields, of_keys)
        self._times = np.array(batch.times)
        self._readings = np.require(batch.values, np.float64, ["C", "W"])
        self.values = np.full(batch.values.shape, np.nan)
        self.found = 0

    def find(self, turn: Turn, counters: Table[Counter]) -> None:
        self.found += _to_rates(counters, turn, self._times, self._names, self._readings, self.values)


@functools.lru_cache(1 << 14)
def _meaning(name: str, roles: FieldRoles) -> int:
    if name.casefold() in roles.counters:
        return _DECLARED_COUNTER
    if name.casefold() in roles.gauges:
        return _DECLARED_GAUGE
    words = words_of(name)
    if _COUNTER_NAME.search(" ".join(words)):
        return _NAMED_COUNTER
    if not _SUM_WORDS.isdisjoint(words[-1:]):
        return _NAMED_AMOUNT
    if not _GAUGE_WORDS.isdisjoint(words):
        return _NAMED_GAUGE
    return _UNTOLD if _AMOUNT_WORDS.isdisjoint(words) else _NAMED_AMOUNT


@functools.lru_cache(1 << 16)
def _meaning_of_key(key: str, roles: FieldRoles) -> int:
    """By the part that a field such as `name` gives. A host may be called `queue` too."""
    parts = key.split("/") if len(roles.key) > 1 else [key]
    meanings = [_meaning(part, roles) for field, part in zip(roles.key, parts, strict=False) if _names_metric(field)]
    return meanings[0] if meanings else _UNTOLD


def _names_metric(field: str) -> bool:
    return not _METRIC_WORDS.isdisjoint(words_of(field))
