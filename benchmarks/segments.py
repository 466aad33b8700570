"""How well `regimes FILE` finds breaks, as segment covering, beside ruptures' PELT and the answer "no break".

    python -m benchmarks.segments [SEED]

The series are generated, with breaks that are plain to see, so the figures say nothing of series unlike these.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from spoolwatch.models import find_regimes

Series = tuple[np.ndarray, list[int]]
LENGTHS = (15, 25, 40, 60, 100, 150, 200, 300, 500, 800, 1500, 5000)


def covering(truth: Sequence[int], found: Sequence[int], rows: int) -> float:
    """Each true segment's best Jaccard overlap with a found one, weighted by its length."""
    others = list(pairwise([0, *found, rows]))
    return sum(
        (end - first) / rows * max((min(end, e) - max(first, f)) / (max(end, e) - min(first, f)) for f, e in others)
        for first, end in pairwise([0, *truth, rows])
    )


def pelt(values: np.ndarray) -> list[int]:
    """ruptures' compiled PELT: squared error on standardised values, at 3 ln n a break."""
    import ruptures

    standard = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
    return list(ruptures.KernelCPD("linear", min_size=2).fit_predict(standard, pen=3 * np.log(len(values)))[:-1])


def _breaks(random: Generator, rows: int, most: int = 5) -> list[int]:
    count = random.integers(1, min(most, max(rows // 20, 1)) + 1)
    lengths = 0.3 + random.exponential(size=count + 1)
    return (np.cumsum(lengths)[:-1] / lengths.sum() * (rows - 8) + 4).astype(int).tolist()


def _noise(random: Generator, rows: int, memory: float = 0.0) -> np.ndarray:
    values = random.normal(size=rows)
    for row in range(1, rows):
        values[row] = memory * values[row - 1] + np.sqrt(1 - memory**2) * values[row]
    return values


def _levels(random: Generator, rows: int, breaks: list[int], least: float = 2, most: float = 6) -> np.ndarray:
    jumps = random.uniform(least, most, len(breaks) + 1) * random.choice([-1, 1], len(breaks) + 1)
    return np.repeat(jumps.cumsum(), np.diff([0, *breaks, rows]))


def _season(random: Generator, rows: int) -> np.ndarray:
    period = random.choice([p for p in (4, 7, 12, 24, 52.2, 288) if p * 5 <= rows] or [3])
    angle = 2 * np.pi * np.arange(rows) / period
    return np.sin(angle + random.uniform(0, 7)) + random.uniform(0, 0.5) * np.sin(2 * angle)


def _ramp(rows: int) -> np.ndarray:
    return np.linspace(0, 1, rows)


def _with_breaks(make: Callable[[Generator, int, list[int]], np.ndarray], most: int = 5) -> Callable[..., Series]:
    def series(random: Generator, rows: int) -> Series:
        breaks = _breaks(random, rows, most)
        return make(random, rows, breaks), breaks

    return series


def _kinks(random: Generator, rows: int, breaks: list[int]) -> np.ndarray:
    slopes = np.resize(random.permutation([1.0, random.choice([0.0, -1.0])]), len(breaks) + 1)
    line = np.repeat(slopes * random.uniform(0.5, 1.5, len(slopes)), np.diff([0, *breaks, rows])).cumsum()
    return line / line.std() + random.uniform(0.03, 0.2) * _noise(random, rows, 0.7)


def _spreads(random: Generator, rows: int, breaks: list[int]) -> np.ndarray:
    sizes = np.resize(random.permutation([1, random.uniform(3, 6)]), len(breaks) + 1)
    return np.repeat(sizes, np.diff([0, *breaks, rows])) * _noise(random, rows)


def _switching(random: Generator, rows: int) -> Series:
    states = random.integers(2, 4)
    moves = (random.random(rows) < 1 / random.uniform(15, 80)) * random.integers(1, states, rows)
    path = moves.cumsum() % states
    return path * random.uniform(2.5, 5) + _noise(random, rows), (np.flatnonzero(np.diff(path)) + 1).tolist()


def _several_fields(random: Generator, rows: int, breaks: list[int]) -> np.ndarray:
    moved = [1, *random.integers(2, size=random.integers(1, 4))]
    return np.column_stack([each * _levels(random, rows, breaks) + _noise(random, rows, 0.3) for each in moved])


KINDS: dict[str, Callable[[Generator, int], Series]] = {
    "noise": lambda r, n: (_noise(r, n), []),
    "heavy-tailed noise": lambda r, n: (r.standard_t(2.5, n) if r.random() < 0.5 else r.lognormal(size=n), []),
    "counts": lambda r, n: (r.poisson(r.choice([0.1, 0.5, 3]), n).astype(float), []),
    "correlated noise": lambda r, n: (_noise(r, n, r.uniform(0.4, 0.85)), []),
    "noise in several fields": lambda r, n: (r.normal(size=(n, 4)) @ r.normal(size=(4, 4)), []),
    "trend": lambda r, n: (_ramp(n) * r.uniform(5, 50) + _noise(r, n, r.uniform(0, 0.9)), []),
    "gentle growth": lambda r, n: (np.exp(_ramp(n) * r.uniform(0.3, 1.3) + 0.01 * _noise(r, n, 0.9)), []),
    "season and trend": lambda r, n: (_season(r, n) + _ramp(n) * r.uniform(0, 6) + 0.25 * _noise(r, n, 0.4), []),
    "steps": _with_breaks(lambda r, n, b: _levels(r, n, b) + _noise(r, n)),
    "small steps": _with_breaks(lambda r, n, b: _levels(r, n, b, 1, 2) + _noise(r, n), 2),
    "steps and spikes": _with_breaks(lambda r, n, b: _levels(r, n, b) + _noise(r, n) - 15 * (r.random(n) < 0.015)),
    "steps, correlated": _with_breaks(lambda r, n, b: _levels(r, n, b, 3, 8) + _noise(r, n, r.uniform(0.5, 0.95))),
    "steps on a walk": _with_breaks(lambda r, n, b: _levels(r, n, b) + _noise(r, n).cumsum() * 2 / np.sqrt(n), 3),
    "steps on a trend": _with_breaks(lambda r, n, b: _levels(r, n, b, 4, 8) + 15 * _ramp(n) + _noise(r, n, 0.4), 3),
    "steps in a season": _with_breaks(lambda r, n, b: _levels(r, n, b) / 2 + _season(r, n) + 0.3 * _noise(r, n), 3),
    "steps in several fields": _with_breaks(_several_fields),
    "changes of slope": _with_breaks(_kinks, 3),
    "changes of spread": _with_breaks(_spreads, 2),
    "recurring regimes": _switching,
}


def generated(kind: str, seed: int, repeats: int = 3) -> Iterator[Series]:
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    return (KINDS[kind](random, rows) for rows in LENGTHS * repeats)


def _scores(values: np.ndarray, truth: list[int]) -> list[float]:
    ours = [segment.first for segment in find_regimes(values).segments[1:]]
    return [covering(truth, found, len(values)) for found in (ours, pelt(values), [])]


def main(seed: int = 1) -> None:
    table = {kind: np.mean([_scores(*series) for series in generated(kind, seed)], axis=0) for kind in KINDS}
    print(f"{'':24} spoolwatch   PELT  no break")
    for kind, (ours, peer, none) in (table | {"mean": np.mean(list(table.values()), axis=0)}).items():
        print(f"{kind:24} {ours:10.3f} {peer:6.3f} {none:9.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
