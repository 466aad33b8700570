"""Where a series breaks: the least-squares partition into levels and straight trends, at a price per break.

A break must stand out from the noise, whose autocorrelation raises the price, or else be large in the picture as a
whole. So a smooth trend, a season and plain noise have none. Any finite or missing values get an answer.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spoolwatch.events import Floats, Ints
from spoolwatch.kernels import kernel

# Longer series are searched on a grid of this many points, and each break is then placed exactly.
_GRID = 100_000
# Candidates for the break before: this many neighbours, then as many again for each doubling of the distance.
_NEAR = 12
# A slope costs this share of a break.
_SLOPE_PRICE = 0.8
# A series that only wanders seldom has a break that explains this share of what is left over.
_RESIDUAL_SHARE = 0.25
_MOST_ROUNDS = 30
_PLAIN, _BY_ROW = range(2)


class Partition(NamedTuple):
    bounds: Ints
    """0, each break, and the length."""
    residuals: Floats
    """(fields, rows), as all series here are."""
    slopes: Floats
    """(fields, segments): 0 where a segment is level."""


@kernel(inline=True)
def _gain(sums: Floats, first: int, end: int, price: float) -> float:
    """The squares that a level, or a trend where that is worth its price, explains in the rows from first to end.

    Each row of `sums` has the running sums of each field's values, and then those of each value times its row.
    """
    rows = float(end - first)
    middle = (first + end - 1) / 2
    per_level = 1 / rows
    per_tilt = 12 / max(rows * rows * rows - rows, 1.0)
    before = sums[first]
    after = sums[end]
    total = 0.0
    for field in range(sums.shape[2]):
        level = after[_PLAIN, field] - before[_PLAIN, field]
        tilt = after[_BY_ROW, field] - before[_BY_ROW, field] - level * middle
        total += level * level * per_level + max(tilt * tilt * per_tilt - price, 0.0)
    return total


@kernel(exact=True)
def _accumulate(series: Floats, units: Floats, sums: Floats) -> None:
    for row in range(series.shape[1]):
        for field in range(len(series)):
            value = series[field, row] / units[field]
            sums[row + 1, _PLAIN, field] = sums[row, _PLAIN, field] + value
            sums[row + 1, _BY_ROW, field] = sums[row, _BY_ROW, field] + value * row


@kernel(exact=True)
def _search(
    sums: Floats, grid: Ints, shortest: int, price: float, slope_price: float, before: Ints, best: Floats
) -> None:
    """Fills in, for each grid point, the last break of the best partition up to it."""
    for point in range(1, len(grid)):
        end = int(grid[point])
        best[point] = -math.inf
        # The break that won a point ago stays in the running, however far back it is.
        candidate = int(before[point - 1])
        following = point - 1
        stride = 1
        while candidate >= 0:
            first = int(grid[candidate])
            if end - first >= shortest:
                score = best[candidate] + _gain(sums, first, end, slope_price) - price
                if score > best[point]:
                    best[point] = score
                    before[point] = candidate
            if point - following > _NEAR * stride and following & (2 * stride - 1) == 0:
                stride *= 2
            candidate = following
            following -= stride


@kernel(exact=True)
def _sharpen(sums: Floats, shortest: int, price: float, slope_price: float, bounds: Ints) -> int:
    """Moves each break to its best row, and drops one that only made up for the grid. Returns the bounds left."""
    kept = 1
    for end in bounds[2:]:
        first = int(bounds[kept - 1])
        best = _gain(sums, first, int(end), slope_price) + price
        chosen = 0
        for cut in range(first + shortest, end - shortest + 1):
            score = _gain(sums, first, cut, slope_price) + _gain(sums, cut, int(end), slope_price)
            if score > best:
                best = score
                chosen = cut
        if chosen > 0:
            bounds[kept] = chosen
            kept += 1
    bounds[kept] = len(sums) - 1
    return kept + 1


def best_bounds(series: Floats, prices: Floats, shortest: int, slope_price: float = _SLOPE_PRICE) -> Ints:
    """The bounds. `prices` gives, for each field, the squares that a break in that field alone must explain."""
    fields, rows = series.shape
    sums = np.zeros((rows + 1, 2, fields))
    _accumulate(np.ascontiguousarray(series), np.sqrt(prices), sums)
    steps = min(rows, _GRID)
    grid = (np.arange(steps + 1) * rows // steps).astype(np.int32)
    before = np.zeros(len(grid), np.int32)
    # Each further field gains a little at any break by chance.
    price = 1 + (fields - 1) * 0.6 / math.log(rows)
    _search(sums, grid, shortest, price, slope_price, before, np.zeros(len(before)))
    points = [len(before) - 1]
    while points[-1]:
        points.append(int(before[points[-1]]))
    bounds: Ints = grid[points[::-1]]
    kept = _sharpen(sums, shortest if rows <= _GRID else 1, price, slope_price, bounds)
    return bounds[:kept]


def fitted(series: Floats, bounds: Ints, prices: Floats) -> Partition:
    residuals = np.empty_like(series)
    slopes = np.zeros((len(series), len(bounds) - 1))
    for segment, (first, end) in enumerate(pairwise(bounds.tolist())):
        part = series[:, first:end]
        time = np.arange(end - first) - (end - first - 1) / 2
        tilt = part @ time
        spread = max(float(time @ time), 1e-9)
        slopes[:, segment] = np.where(tilt**2 / spread > _SLOPE_PRICE * prices, tilt / spread, 0)
        residuals[:, first:end] = part - part.mean(axis=1, keepdims=True) - np.outer(slopes[:, segment], time)
    return Partition(bounds, residuals, slopes)


def autocorrelation(residuals: Floats) -> Floats:
    lagged = np.einsum("ft,ft->f", residuals[:, 1:], residuals[:, :-1])
    return np.asarray(lagged / (np.einsum("ft,ft->f", residuals, residuals) + 1e-300))


def _prices(found: Partition, significance: float, noise: Floats, seasonal: Floats) -> Floats:
    """What a partition's residuals say that a break should cost."""
    fields, rows = found.residuals.shape
    lengths = np.diff(found.bounds).astype(float)
    spent = 2 * len(lengths) - 1 + np.count_nonzero(found.slopes, axis=1)
    squares = found.residuals**2
    variance = np.maximum(squares.sum(axis=1) / np.maximum(rows - spent, rows / 4), noise)
    # Fitting hides some of the autocorrelation.
    memory = autocorrelation(found.residuals)
    memory = (memory + (1 + 3 * memory.clip(0)) * spent / rows).clip(0, 0.999)
    # Heavy tails put a few large values side by side more often.
    kurtosis = np.einsum("ft,ft->f", squares, squares) / rows / variance**2
    significant = significance * variance * (kurtosis / 3).clip(1, 16) ** 0.25
    # Among many breaks, each has to be larger to be noticed.
    visible = _visible_share(rows) * rows * math.sqrt(fields) * max(len(lengths) / 6, 1)
    conspicuous = np.maximum(visible, _RESIDUAL_SHARE * variance * rows * math.sqrt(fields))
    # Real trends and seasons are never exact, so their small bends are significant and still no breaks.
    moving = np.minimum(2 * (found.slopes**2 @ lengths**3 / 12 / rows + seasonal), 1)
    price = np.maximum(significant, np.minimum(significant * (1 + memory) / (1 - memory), conspicuous))
    return np.asarray(np.maximum(price, moving * visible))


def _significance(rows: int) -> float:
    """Variances that a break must explain; white noise does so in about one series of a hundred."""
    return 2.2 * math.log(rows) + 5 + 70 / rows


def fields_sharing_noise(series: Floats) -> float:
    """At most. A chance break in that noise is counted in each of them."""
    changes = np.diff(series[:, :_GRID])
    changes /= np.linalg.norm(changes, axis=1, keepdims=True) + 1e-300
    by_chance = (1 + math.sqrt(len(series) / changes.shape[1])) ** 2
    return max(float(np.linalg.eigvalsh(changes @ changes.T)[-1]) / by_chance, 1.0)


def _visible_share(rows: int) -> float:
    """The share of the variance that makes a break plain to see in a plot."""
    return max(0.55 / math.sqrt(rows), 0.015)


def _shortest_segment(rows: int) -> int:
    if rows < 50:
        return 3
    return 4 if rows < 300 else 5


def find_breaks(series: Floats) -> tuple[Partition, Floats]:
    """The partition and its prices. Each field has variance 1, less that of a season which has been taken out."""
    rows = series.shape[1]
    variances = series.var(axis=1)
    shortest = _shortest_segment(rows)
    seasonal = (1 - variances).clip(0)
    noise = np.maximum(0.3 * np.minimum(np.diff(series).var(axis=1) / 2, variances), 1e-6)
    significance = _significance(rows) * fields_sharing_noise(series)
    # A short series that is plainly not noise has too few rows to prove a break, so its price is capped.
    ceiling = np.where((rows < 40) & (autocorrelation(series) > 0.55), 1.5 * math.log(rows) * len(series), np.inf)
    # From too many breaks upwards: with too few, the missing ones would pass for autocorrelation.
    prices = np.maximum(significance * noise, min(1e-3 * rows, 1.0))
    for _ in range(_MOST_ROUNDS):
        found = fitted(series, best_bounds(series, prices, shortest), prices)
        asked = np.minimum(_prices(found, significance, noise, seasonal), ceiling)
        if (asked < 1.05 * prices).all():
            break
        # Prices only rise, so they do it in small steps that cannot overshoot by much.
        prices = np.clip(asked, prices, 2 * prices)
    return found, prices
