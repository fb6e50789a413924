"""DeLong's test of two ROC curves on the same rows, with Obuchowski's extension to grouped rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from cibp_jax.evaluation.strata import as_groups, as_matrix, require_rows


class DeLong(NamedTuple):
    first_auc: float
    second_auc: float
    standard_error: float  # Of the difference.
    p_value: float  # Two-sided. NaN unless each class has two groups.


def delong_test(positive: Any, first: Any, second: Any, groups: Any = None) -> DeLong:
    """Whether scores `first` and `second` differ in AUC for telling the `positive` rows from the rest."""
    positive = np.asarray(positive, bool)
    require_rows(len(positive), first=first, second=second)
    groups = as_groups(groups, len(positive))
    both = as_matrix(np.column_stack([first, second]), "scores")
    if positive.all() or not positive.any():
        return DeLong(np.nan, np.nan, np.nan, np.nan)
    placed = np.column_stack([placements(score, positive) for score in both.T])
    first_auc, second_auc = map(float, placed[positive].mean(axis=0))
    influence = np.zeros(groups.max() + 1)
    for side in (positive, ~positive):
        members = len(np.unique(groups[side]))
        if members < 2:
            return DeLong(first_auc, second_auc, np.nan, np.nan)
        deviation = placed[side, 1] - placed[side, 0] - (second_auc - first_auc)
        influence += (
            np.bincount(groups[side], deviation, len(influence)) / side.sum() * np.sqrt(members / (members - 1))
        )
    error, gap = float(np.linalg.norm(influence)), abs(second_auc - first_auc)
    return DeLong(first_auc, second_auc, error, float(2 * ndtr(-gap / error)) if error else float(gap == 0))


def placements(score: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """For each row, the share of the other class with which it is in the right order. Either class's mean is the AUC.

    >>> placements(np.array([0.1, 0.5, 0.5, 0.9]), np.array([False, False, True, True]))
    array([1.  , 0.75, 0.75, 1.  ])
    """
    distinct, rank = np.unique(score, return_inverse=True)
    shares = (np.bincount(rank[side], minlength=len(distinct)) / max(1, side.sum()) for side in (positive, ~positive))
    positives_below, negatives_below = ((np.cumsum(share) - share / 2)[rank] for share in shares)
    return np.where(positive, negatives_below, 1 - positives_below)
