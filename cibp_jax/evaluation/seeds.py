"""Summaries over seeds of results that have the same nested shape."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_LOWER_IS_BETTER = {"mae", "rmse", "dcor2", "dcor2_by_label", "error_gap"}
_ZERO_IS_BEST = {"signed_error"}


def median_of(trees: Sequence[Any]) -> Any:
    return _reduce(trees, lambda values, sense: np.median(values))


def mean_of(trees: Sequence[Any]) -> Any:
    return _reduce(trees, lambda values, sense: np.mean(values))


def worst_of(trees: Sequence[Any]) -> Any:
    """Each figure's own worst value, so two figures may come from different seeds."""
    return _reduce(trees, lambda values, sense: sense(values))


def _farthest(values: list[float]) -> float:
    return max(values, key=abs)


def _reduce(
    trees: Sequence[Any], pick: Callable[[list[float], Any], Any], sense: Any = min, names: bool = False
) -> Any:
    """`names` says that the keys at this depth are the user's own, and so say nothing about what is worse."""
    if not any(isinstance(tree, Mapping) for tree in trees):
        values = [value for value in trees if value is not None and not np.isnan(value)]
        return float(pick(values, sense)) if values else np.nan
    result = {}
    for key in dict.fromkeys(key for tree in trees for key in tree):
        own = sense
        if not names and sense is min:
            own = max if key in _LOWER_IS_BETTER else _farthest if key in _ZERO_IS_BEST else min
        result[key] = _reduce(
            [tree[key] for tree in trees if key in tree], pick, own, not names and key == "confounders"
        )
    return result
