"""The three ways to read a probability from counts. They differ only in the pseudo-count added to each count."""

import math

from spoolwatch.models.compiled import kernel


def pseudo_count(estimator: str, prior: float) -> float:
    """Raises ValueError for an unknown estimator, or a Dirichlet prior that it cannot use."""
    if estimator == "ml":
        return 0.0
    if estimator == "map":
        if not 1 <= prior < math.inf:
            raise ValueError(f"The map estimator needs a prior of at least 1, got {prior}")
        return prior - 1.0
    if estimator == "mean":
        if not 0 < prior < math.inf:
            raise ValueError(f"The mean estimator needs a prior above 0, got {prior}")
        return float(prior)
    raise ValueError(f"Expected the estimator mean, map or ml, got {estimator!r}")


@kernel
def probability(seen: float, total: float, values: float, pseudo: float) -> float:
    """Of a value seen `seen` times in `total`, among `values` values. With nothing to go on, all are alike."""
    whole = total + values * pseudo
    return (seen + pseudo) / whole if whole > 0 else 1.0 / values


@kernel
def log_probability(seen: float, total: float, values: float, pseudo: float) -> float:
    """-inf where the value is ruled out."""
    return math.log(probability(seen, total, values, pseudo))
