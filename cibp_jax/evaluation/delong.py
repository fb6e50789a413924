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
    placements = np.column_stack([_placements(score, positive) for score in both.T])
    first_auc, second_auc = map(float, placements[positive].mean(axis=0))
    influence = np.zeros(groups.max() + 1)
    for side in (positive, ~positive):
        members = len(np.unique(groups[side]))
        if members < 2:
            return DeLong(first_auc, second_auc, np.nan, np.nan)
        deviation = placements[side, 1] - placements[side, 0] - (second_auc - first_auc)
        influence += (
            np.bincount(groups[side], deviation, len(influence)) / side.sum() * np.sqrt(members / (members - 1))
        )
    error, gap = float(np.linalg.norm(influence)), abs(second_auc - first_auc)
    return DeLong(first_auc, second_auc, error, float(2 * ndtr(-gap / error)) if error else float(gap == 0))


def _placements(score: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """For each row, the share of the other class with which it is in the right order. Ties count half."""
    below = np.empty(len(score))
    for side in (positive, ~positive):
        others = np.sort(score[~side])
        below[side] = sum(np.searchsorted(others, score[side], end) for end in ("left", "right")) / (2 * len(others))
    return np.where(positive, below, 1 - below)
