"""Mixture scoring through the Python API beside scikit-learn, in rows per CPU second.

python -m benchmarks.mixture
"""

import time
from collections.abc import Callable

import numpy as np
from sklearn.mixture import GaussianMixture as Peer

from spoolwatch.models import GaussianMixture

ROWS, SINGLE_ROWS = 200_000, 2_000
SHAPES = ((2, 3), (8, 4), (16, 8), (32, 4))


def cpu_seconds(work: Callable[[], object]) -> float:
    """The best of three, after a first call that loads the kernels."""
    spent = []
    for _ in range(4):
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)
    return min(spent[1:])


def compare(fields: int, components: int) -> str:
    random = np.random.default_rng(0)
    centres = random.normal(0, 3, (components, fields))
    values = centres[random.integers(components, size=ROWS)] + random.normal(size=(ROWS, fields))
    peer = Peer(components, random_state=0).fit(values[:5000])
    ours = GaussianMixture.of(peer.weights_, peer.means_, peer.covariances_, variance_floor=1e-12)
    np.testing.assert_allclose(ours.score(values), peer.score_samples(values), rtol=1e-6)

    batch, peer_batch = cpu_seconds(lambda: ours.score(values)), cpu_seconds(lambda: peer.score_samples(values))
    single = cpu_seconds(lambda: [ours.score_one(row) for row in values[:SINGLE_ROWS]])
    peer_single = cpu_seconds(lambda: [peer.score_samples(row[None]) for row in values[:SINGLE_ROWS]])
    return (
        f"{fields} fields, {components} components: batches {ROWS / batch:,.0f} ({peer_batch / batch:.1f}x),"
        f" singly {SINGLE_ROWS / single:,.0f} ({peer_single / single:.0f}x)"
    )


if __name__ == "__main__":
    for shape in SHAPES:
        print(compare(*shape))
