"""Rows of the speed table for the Python API beside hmmlearn and scikit-learn, in batches and one item at a time."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn import mixture

from benchmarks.harness import Row, per_second
from spoolwatch.models import GaussianMixture, HiddenMarkovModel

_BATCH = 200_000
Call = Callable[[], object]
Contest = tuple[str, int, Call, Call]


def _rate(call: Call, items: int) -> float:
    """The best of five spells of a tenth of a second or more."""
    call()
    started, calls, rates = time.process_time(), 0, []
    while time.process_time() - started < 0.1:
        call()
        calls += 1
    for _ in range(5):
        started = time.process_time()
        for _ in range(calls):
            call()
        rates.append(calls * items / (time.process_time() - started))
    return max(rates)


def _hmm(fields: int, states: int = 4) -> Iterator[Contest]:
    random = np.random.default_rng(0)
    transition, means = 0.9 * np.eye(states) + 0.1 / states, random.normal(0, 3, (states, fields))
    ours, peer = HiddenMarkovModel(transition, means, np.ones_like(means)), GaussianHMM(states)
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = ours.start, transition, means, ours.variances
    values = means[random.integers(states, size=_BATCH // 20).repeat(20)] + random.normal(size=(_BATCH, fields))
    row, one, size = values[0], values[:1], f"{states} states, {fields} field{'s' * (fields > 1)}"
    yield f"HMM filter, {size}, batch", _BATCH, lambda: ours.filter(values), lambda: peer.score(values)
    yield f"HMM Viterbi, {size}, batch", _BATCH, lambda: ours.viterbi(values), lambda: peer.decode(values)
    yield f"HMM filter, {size}, singly", 1, lambda: ours.step(row), lambda: peer.score(one)
    yield f"HMM Viterbi, {size}, singly", 1, lambda: ours.viterbi(one), lambda: peer.decode(one)


def _mixture(fields: int, components: int = 4) -> Iterator[Contest]:
    random = np.random.default_rng(0)
    centres = random.normal(0, 3, (components, fields))
    values = centres[random.integers(components, size=_BATCH)] + random.normal(size=(_BATCH, fields))
    peer = mixture.GaussianMixture(components, random_state=0).fit(values[:2000])
    ours = GaussianMixture.of(peer.weights_, peer.means_, peer.covariances_)
    row, one, size = values[0], values[:1], f"{components} components, {fields} fields"
    yield f"Mixture, {size}, batch", _BATCH, lambda: ours.score(values), lambda: peer.score_samples(values)
    yield f"Mixture, {size}, singly", 1, lambda: ours.score_one(row), lambda: peer.score_samples(one)


def rows(_data: Path, _scale: float) -> Iterator[Row]:
    for work, items, ours, peer in (*_hmm(1), *_hmm(8), *_mixture(2), *_mixture(8)):
        our_rate, peer_rate = _rate(ours, items), _rate(peer, items)
        beside = f"{'hmmlearn' if work.startswith('HMM') else 'scikit-learn'} {per_second(peer_rate)}"
        yield Row(work, per_second(our_rate), beside, our_rate / peer_rate, *((2, None) if items > 1 else (None, 50)))
