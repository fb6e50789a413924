"""Intervals of scores that are pooled over the folds of a cross-validation.

A bootstrap takes the groups' errors to be independent, but each group trains the models that test the others. When
there is little to learn, every pair of groups then counts twice, once each way round, and the variance doubles.
That is the worst case for a linear smoother, so with a strong signal these intervals are wider than they need be.
"""

import math

import numpy as np

from cibp_jax.evaluation.findings import Estimate, Scores

_WIDER = math.sqrt(2)
_BOUNDS = {"mae": (0, math.inf), "rmse": (0, math.inf), "r2": (-math.inf, 1), "signed_error": (-math.inf, math.inf)}


def over_folds(scores: Scores, folds: int) -> Scores:
    """`scores` with intervals that allow for the folds' shared training rows. One fold has none to allow for.

    >>> round(over_folds({"auc": Estimate(0.5, 0.4, 0.6)}, folds=5)["auc"].high, 3)
    0.641
    """
    return {name: widened(each, folds, *_BOUNDS.get(name, (0, 1))) for name, each in scores.items()}


def widened(estimate: Estimate, folds: int, least: float = -math.inf, most: float = math.inf) -> Estimate:
    """One figure of `over_folds`, such as the difference between two methods."""
    if folds < 2 or not estimate.has_interval:
        return estimate
    ends = estimate.value + _WIDER * (np.array([estimate.low, estimate.high]) - estimate.value)
    return Estimate(estimate.value, *np.clip(ends, least, most).tolist())
