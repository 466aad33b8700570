"""Naive Bayes, the Gaussian mixture and the hidden Markov model: arrays in, arrays out.

The public names load on first use, so importing one model does not load the others.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spoolwatch.models.bayes import NaiveBayes as NaiveBayes
    from spoolwatch.models.hmm import HiddenMarkovModel as HiddenMarkovModel
    from spoolwatch.models.hmm_chain import dwell as dwell
    from spoolwatch.models.hmm_chain import stationary as stationary
    from spoolwatch.models.hmm_timeline import find_regimes as find_regimes
    from spoolwatch.models.mixture import GaussianMixture as GaussianMixture
    from spoolwatch.models.token_counts import BernoulliBayes as BernoulliBayes
    from spoolwatch.models.token_counts import WeightedBayes as WeightedBayes
    from spoolwatch.models.tokens import Tokenizer as Tokenizer

_MODULES = {
    "BernoulliBayes": "token_counts",
    "GaussianMixture": "mixture",
    "HiddenMarkovModel": "hmm",
    "NaiveBayes": "bayes",
    "Tokenizer": "tokens",
    "WeightedBayes": "token_counts",
    "dwell": "hmm_chain",
    "find_regimes": "hmm_timeline",
    "stationary": "hmm_chain",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
