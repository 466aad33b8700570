"""The timeline of a finished series: its segments, the regimes that they belong to, and the chain between those.

Values of the wrong shape, none at all, or infinite ones raise ValueError.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spoolwatch.events import Floats, Ints
from spoolwatch.models.changepoint.cleaning import SEASON_PARAMETERS, cleaned, season, standardised
from spoolwatch.models.changepoint.partition import (
    Partition,
    autocorrelation,
    best_bounds,
    fields_sharing_noise,
    find_breaks,
    fitted,
)
from spoolwatch.models.hmm.api import HiddenMarkovModel
from spoolwatch.models.hmm.chain import transition_matrix
from spoolwatch.models.hmm.long_run import stationary

MOST_REGIMES = 16
_LEAST_ROWS = 6
_SHORTEST_DWELL = 5
# The count given to a move that was never made, so that Viterbi may still find one.
_UNSEEN_MOVE = 0.01
# Noise whose standard deviation changes by less than this factor looks the same.
_SPREAD_RATIO = 2.0
# Noise with less autocorrelation than this counts as white.
_WHITE = 0.4


class Segment(NamedTuple):
    first: int
    last: int
    regime: int


class Timeline(NamedTuple):
    segments: list[Segment]
    transition: Floats
    stationary: Floats
    path: Ints
    """Each row's regime. Regimes are numbered as they first appear."""


def find_regimes(values: ArrayLike) -> Timeline:
    """Chooses the breaks and the number of regimes. Values are (rows, fields) or (rows,); NaN is missing."""
    array = np.asarray(values, np.float64)
    if array.ndim not in (1, 2) or not len(array) or np.isinf(array).any():
        raise ValueError("Expected at least one row of finite or missing values, as (rows,) or (rows, fields)")
    series = cleaned(array.reshape(len(array), -1))
    path = np.zeros(len(array), np.int32)
    if len(series) and len(array) >= _LEAST_ROWS:
        path = _numbered_by_appearance(_path(series))
    bounds = [0, *(np.flatnonzero(np.diff(path)) + 1).tolist(), len(path)]
    transition = _transition(path)
    segments = [Segment(first, end - 1, int(path[first])) for first, end in pairwise(bounds)]
    return Timeline(segments, transition, stationary(transition), path)


def _numbered_by_appearance(path: Ints) -> Ints:
    _, first_rows, codes = np.unique(path, return_index=True, return_inverse=True)
    ranks = first_rows.argsort().argsort()
    return ranks.astype(np.int32)[codes]


def _transition(path: Ints) -> Floats:
    """The last row is taken to lead back to the first, or the last regime would never be left."""
    count = int(path.max()) + 1
    moves = np.bincount(path * count + np.roll(path, -1), minlength=count**2).reshape(count, count) + _UNSEEN_MOVE
    return transition_matrix(np.asarray(moves))


def _path(series: Floats) -> Ints:
    found, prices = find_breaks(series)
    seasons = np.array([season(field) for field in series])
    is_seasonal = False
    if seasons.any():
        adjusted = series - seasons
        other, other_prices = find_breaks(adjusted)
        seasonal_fields = int(np.count_nonzero(seasons.any(axis=1)))
        if _misfit(other, SEASON_PARAMETERS * seasonal_fields) < _misfit(found, 0):
            series = adjusted
            found = other
            prices = other_prices
            is_seasonal = True
    if not is_seasonal:
        found = _with_changes_of_spread(series, found, prices)
    labels = _recurring(series, found, prices)
    path = np.repeat(labels, np.diff(found.bounds))
    returns = len(labels) - len(set(labels.tolist()))
    is_level = np.count_nonzero(found.slopes) <= found.slopes.size / 3
    if returns >= 3 and is_level and autocorrelation(found.residuals).max() < _WHITE:
        return _decoded(series, path)
    return path


def _misfit(found: Partition, other_parameters: int) -> float:
    """The Bayesian information criterion, for first-order autoregressive residuals."""
    fields, rows = found.residuals.shape
    surprise = found.residuals.var(axis=1) * (1 - autocorrelation(found.residuals) ** 2) + 1e-6
    parameters = (len(found.bounds) - 1) * (fields + 2) + np.count_nonzero(found.slopes) + other_parameters
    return float(rows * np.log(surprise).sum() + parameters * math.log(rows))


def _with_changes_of_spread(series: Floats, found: Partition, prices: Floats) -> Partition:
    """Adds a break where uncorrelated noise suddenly and plainly grows or shrinks."""
    white = abs(autocorrelation(found.residuals)) < _WHITE
    cuts = set(found.bounds.tolist())
    for (first, end), slopes in zip(pairwise(found.bounds.tolist()), found.slopes.T, strict=True):
        # The noise of a trend grows with it.
        sizes = abs(found.residuals[white & (slopes == 0), first:end])
        roots = standardised(np.sqrt(sizes))
        if end - first < 40 or not len(roots):
            continue
        price = np.full(len(roots), (3.5 * math.log(series.shape[1]) + 4) * fields_sharing_noise(roots))
        bounds = best_bounds(roots, price, 20, slope_price=math.inf)
        levels = np.log(np.add.reduceat(sizes, bounds[:-1], axis=1) / np.diff(bounds) + 1e-9)
        is_plain = abs(np.diff(levels)).max(axis=0) > math.log(_SPREAD_RATIO)
        cuts.update((first + bounds[1:-1][is_plain]).tolist())
    return fitted(series, np.array(sorted(cuts), np.int32), prices) if len(cuts) > len(found.bounds) else found


def _recurring(series: Floats, found: Partition, prices: Floats) -> Ints:
    """Each segment's regime: that of the nearest earlier segments, if it is too like them to be worth a new one."""
    rows = np.diff(found.bounds)
    starts = found.bounds[:-1]
    means = np.add.reduceat(series, starts, axis=1) / rows
    variances = np.add.reduceat(found.residuals**2, starts, axis=1) / rows + 1e-4
    traits = np.stack([means, found.slopes, variances]).transpose(2, 0, 1)
    pooled = np.zeros((MOST_REGIMES, *traits.shape[1:]))
    weights = np.zeros(MOST_REGIMES)
    labels = [-1]
    for own, size in zip(traits, rows.tolist(), strict=True):
        used = max(labels) + 1
        own_level, own_slope, own_variance = own
        level, slope, variance = pooled[:used].swapaxes(0, 1)
        shared = 1 / (1 / size + 1 / weights[:used, None])
        apart = (own_level - level) ** 2 + (own_slope - slope) ** 2 * size**2 / 12
        # Alike within chance, or within half the noise.
        unlike = np.minimum(apart * shared / prices, 4 * apart / variance)
        spreads_apart = np.log(own_variance / variance) / (2 * math.log(_SPREAD_RATIO))
        unlike += np.where(shared >= 15, spreads_apart**4, 0.0)  # fewer rows say too little of a spread
        costs = np.where(np.arange(used) == labels[-1], np.inf, unlike.max(axis=1))
        is_new = used < MOST_REGIMES and not (costs < 1).any()
        label = used if is_new else int(costs.argmin())
        weights[label] += size
        pooled[label] += (own - pooled[label]) * size / weights[label]
        labels.append(label)
    return np.array(labels[1:], np.int32)


def _decoded(series: Floats, path: Ints) -> Ints:
    """Where regimes keep returning, Baum-Welch and Viterbi find sojourns too short to be found on their own."""
    values = np.ascontiguousarray(series.T)

    def model(path: Ints) -> tuple[float, HiddenMarkovModel]:
        path = np.unique(path, return_inverse=True)[1].astype(np.int32)
        by_regime = [values[path == regime] for regime in range(path.max() + 1)]
        means = [part.mean(axis=0) for part in by_regime]
        variances = [part.var(axis=0) + 1e-4 for part in by_regime]
        hmm = HiddenMarkovModel(_transition(path), means, variances)
        parameters = hmm.states * (hmm.states - 1 + 2 * hmm.fields)
        return hmm.filter(values)[1] - parameters * math.log(len(values)) / 2, hmm

    score, best = model(path)
    # The least used regime goes for as long as the model is no worse without it.
    while best.states > 2:
        use = np.bincount(best.viterbi(values)[0], minlength=best.states)
        kept = np.delete(np.arange(best.states), use.argmin())
        transition = transition_matrix(best.transition[np.ix_(kept, kept)])
        fewer = HiddenMarkovModel(transition, best.means[kept], best.variances[kept])
        fewer_score, fewer = model(fewer.viterbi(values)[0])
        if fewer_score < score:
            break
        score = fewer_score
        best = fewer
    trained = best.baum_welch(values, iterations=5 if len(values) < 100_000 else 0, tolerance=1e-4)
    decoded = trained.viterbi(values)[0]
    # States that last a row or two describe the shape of the noise, not regimes.
    sojourns = np.bincount(decoded[np.flatnonzero(np.diff(decoded, prepend=-1))])
    return decoded if (np.bincount(decoded) >= _SHORTEST_DWELL * sojourns).all() else path
