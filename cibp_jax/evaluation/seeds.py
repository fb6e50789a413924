"""Summaries over seeds or folds, figure by figure, of results that have one type.

Undefined figures are skipped. Names and yes-or-no fields have no summary, and take their defaults.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cibp_jax.evaluation.records import from_json, jsonable

_LOWER_IS_BETTER = {"mae", "rmse", "dcor2", "dcor2_by_label", "error_gap"}
_ZERO_IS_BEST = {"signed_error"}

Pick = Callable[[list[float]], float]


def median_of[T](results: Sequence[T]) -> T:
    """
    >>> median_of([{"auc": 0.6}, {"auc": float("nan")}, {"auc": 0.9}])
    {'auc': 0.75}
    """
    return from_json(_reduce(jsonable(results), np.median), type(results[0]))


def mean_of[T](results: Sequence[T]) -> T:
    return from_json(_reduce(jsonable(results), np.mean), type(results[0]))


def worst_of[T](results: Sequence[T]) -> T:
    """Each figure's own worst value, so two figures may come from different seeds."""
    return from_json(_reduce(jsonable(results), min), type(results[0]))


def _farthest(values: list[float]) -> float:
    return max(values, key=abs)


def _reduce(trees: list[Any], pick: Pick, names: bool = False) -> Any:
    """`names` says that the keys at this depth are the user's own, and so say nothing about what is worse."""
    trees = [tree for tree in trees if tree is not None]
    if not trees or isinstance(trees[0], str | bool):
        return None
    if not isinstance(trees[0], dict):
        value = float(pick(trees))
        return int(value) if isinstance(trees[0], int) and value.is_integer() else value
    result = {}
    for key in dict.fromkeys(key for tree in trees for key in tree):
        own = pick
        if not names and pick is min:
            own = max if key in _LOWER_IS_BETTER else _farthest if key in _ZERO_IS_BEST else min
        result[key] = _reduce([tree.get(key) for tree in trees], own, not names and key == "confounders")
    return result
