"""A test of whether two confounders act together on a prediction, beyond what each does alone.

The label and each confounder's own effect are regressed out of the prediction, and out of products of the two
confounders. Without an interaction, each product of these residuals has mean zero. Rows are then not exchangeable,
since either confounder may change the prediction's spread, so the p-value comes from a sandwich variance over groups.
"""

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.conditioning import (
    Conditioner,
    basis_of,
    crossed,
    indicators,
    principal_components,
    spline_count,
    spread_ranks,
)
from cibp_jax.evaluation.strata import as_groups, bundled, pool_rare, recorded, stratify

_FEWEST_GROUPS = 20  # Beyond the degrees of freedom that the confounders' own effects take.
_MOST_COMPONENTS = 16
_MOST_PRODUCTS = 64
_MOST_COVARIATES = 1000
_MOST_UNITS = 2000


def interaction_test(
    prediction: np.ndarray, first: Variable, second: Variable, label: Variable, groups: np.ndarray, *, seed: int = 0
) -> float:
    """The p-value, on the rows where both are recorded, of a (rows, columns) `prediction`. `groups` has IDs.

    NaN if the groups are too few, or if the combinations that occur cannot show an interaction.

    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 400))
    >>> others = Variable("a", a), Variable("b", b), Variable("y", np.arange(400.0) % 2, ("0", "1")), np.arange(400)
    >>> [interaction_test((effect + noise)[:, None], *others) < 0.01 for effect in (a * b, a + b**2)]
    [True, False]
    """
    rows = recorded(first, second)
    groups = as_groups(groups[rows], len(rows))
    sizes = np.bincount(groups)
    if len(sizes) < _FEWEST_GROUPS:
        return np.nan
    first, second, label = pool_rare(first.take(rows)), pool_rare(second.take(rows)), label.take(rows)
    conditioner = Conditioner(label, 1 / sizes[groups], len(sizes), _own_effects(first, second, label, len(sizes)))
    spare = len(sizes) - conditioner.rank
    right = conditioner.residuals(_products(first, second, label))
    if spare < _FEWEST_GROUPS or not right.any():
        return np.nan
    left = principal_components(conditioner.residuals(prediction[rows]), int(np.clip(spare // 8, 2, _MOST_COMPONENTS)))
    if not left.size:
        return 1.0
    right = right[:, right.any(axis=0)]

    members = indicators(bundled(groups, _MOST_UNITS, np.random.default_rng(seed))).T
    parts = np.hstack([members.multiply(column / sizes[groups]) @ right for column in left.T])
    sandwich = np.square(parts).sum(axis=0)
    # A small cell with no errors has next to no sandwich variance, so the pooled one is a floor.
    variance = np.maximum(sandwich, _pooled_variance(left, right, groups).ravel()) * len(sizes) / spare
    seen = sandwich > 1e-12 * variance
    statistic = np.sum(parts[:, seen].sum(axis=0) ** 2 / variance[seen])
    return _upper_tail(statistic, parts[:, seen] / np.sqrt(sandwich[seen])) if seen.any() else 1.0


def combinations_of(first: Variable, second: Variable) -> Variable:
    """The cells of two confounders' categories or halves, named so that "{name} is {level}" reads well."""
    first, second = (stratify(pool_rare(each), 2) for each in (first, second))
    levels = tuple(f"{a} and {second.name} is {b}" for a in first.levels or () for b in second.levels or ())
    return Variable(first.name, first.values * len(second.levels or ()) + second.values, levels)


def _own_effects(first: Variable, second: Variable, label: Variable, groups: int) -> list[sparse.csr_array]:
    """A basis for each confounder's effect, which may differ from label to label if the groups are enough."""
    bases = [basis_of(each, max(4, spline_count(groups) // 2)) for each in (first, second)]
    by_label = basis_of(label, 4)
    affordable = by_label.shape[1] * sum(basis.shape[1] for basis in bases) <= min(groups // 3, _MOST_COVARIATES)
    return [crossed(by_label, basis) for basis in bases] if affordable else bases


def _products(first: Variable, second: Variable, label: Variable) -> np.ndarray:
    narrow, wide = sorted((first, second), key=lambda each: (len(each.levels or "ab"), each.name))
    few = _terms(narrow, label, int(np.sqrt(_MOST_PRODUCTS)))
    many = _terms(wide, label, _MOST_PRODUCTS // few.shape[1])
    return (few[:, :, None] * many[:, None]).reshape(len(few), -1)


def _terms(confounder: Variable, label: Variable, most: int) -> np.ndarray:
    """A line and a parabola in an amount's rank; or indicators, which categories share if they are over `most`."""
    if not confounder.categorical:
        ranks = spread_ranks(confounder.values[:, None], label)
        return np.hstack([ranks, 3 * ranks**2 - 1])
    _, codes, counts = np.unique(confounder.values, return_inverse=True, return_counts=True)
    slots = np.argsort(np.argsort(-counts, kind="stable")) % most
    return (slots[codes, None] == np.arange(1 if len(counts) == 2 else slots.max() + 1)).astype(np.float64)


def _pooled_variance(left: np.ndarray, right: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(left, right): the variance of each sum of products if `left` has one spread between groups and one within."""
    sizes = np.bincount(groups)[:, None]
    members = indicators(groups).T
    left_means, right_means = members @ left / sizes, members @ right / sizes
    variance = np.outer(np.mean(left_means**2, axis=0), np.sum(right_means**2, axis=0))
    if spare := len(groups) - len(sizes):
        spread = np.sum((left - left_means[groups]) ** 2, axis=0) / spare
        variance += np.outer(spread, np.sum(((right - right_means[groups]) / sizes[groups]) ** 2, axis=0))
    return variance


def _upper_tail(statistic: float, parts: np.ndarray) -> float:
    """Of a sum of squared normals whose correlation is partsᵀ parts, by a χ² with the same first three moments."""
    weights = np.linalg.svdvals(parts) ** 2
    mean, square, cube = (np.sum(weights**power) for power in (1, 2, 3))
    degrees = square**3 / cube**2
    return float(max(chdtrc(degrees, max(0, (statistic - mean) * square / cube + degrees)), np.finfo(float).tiny))
