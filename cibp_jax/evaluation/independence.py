"""A test of whether a prediction depends on a confounder, given the label.

Both sides are expanded into a few functions, and the label is regressed out of each. If the two are independent given
the label, every product of residuals has mean zero, as in Shah and Peters' generalised covariance measure. Each group
of rows counts once, and `permutation` draws the null distribution by moving whole groups.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError
from cibp_jax.evaluation.conditioning import (
    Conditioner,
    indicators,
    principal_components,
    spline_count,
    spread_ranks,
    standardise,
)
from cibp_jax.evaluation.permutation import squared_t
from cibp_jax.evaluation.strata import (
    as_groups,
    as_matrix,
    as_variable,
    columns_of,
    pool_rare,
    recorded,
    require_rows,
    rows_by_code,
    stratify,
)

# The share of the false-alarm rate that each kind of dependence may spend. Most goes to the commonest kind, so that
# looking for the others costs little power against it. "minor" is a trend in what an embedding's leading components
# leave out; where there is any, all four shares shrink to make room.
_SHARES = {"trend": 0.75, "curve": 0.15, "other": 0.10, "minor": 0.25}
_CURVE_DEGREE = 5
_MOST_COMPONENTS = 128  # Of an embedding. Fewer of them get the nonlinear terms.
_CURVED_COMPONENTS = 16
_OTHER_COMPONENTS = 3
_MOST_CONTRASTS = 10
_MOST_MINOR_COMPONENTS = 256


class Independence(NamedTuple):
    p_value: float  # NaN if the confounder does not vary given the label: then there is nothing to test.
    # Where the evidence is strongest. "trend": a rise or fall, or a shift between categories. "curve": any other
    # change in the typical prediction. "other": a change in its spread, or an effect that differs between labels.
    shape: str | None


def independence_test(
    prediction: Any, confounder: Any, label: Any, groups: Any = None, *, permutations: int = 1000, seed: int = 0
) -> Independence:
    """Tests `prediction` ⊥ `confounder` | `label`, on the rows where both are recorded.

    `prediction` is (rows,) or (rows, columns): scores, probabilities or an embedding. The others are (rows,), and
    `groups` has an ID for each row.

    >>> rng = np.random.default_rng(0)
    >>> ill, age = rng.integers(2, size=200), rng.normal(size=200)
    >>> independence_test(ill + age + rng.normal(size=200), age, ill, permutations=99)
    Independence(p_value=0.01, shape='trend')
    """
    prediction, confounder, label = as_matrix(prediction, "prediction"), as_variable(confounder), as_variable(label)
    require_rows(len(prediction), confounder=confounder.values, label=label.values)
    if permutations < 99:
        raise UserError(f"--permutations must be at least 99, not {permutations}.")
    rows = recorded(confounder, label)
    if len(rows) < 2:
        return Independence(np.nan, None)
    groups = as_groups(as_groups(groups, len(prediction))[rows], len(rows))
    confounder, label = confounder.take(rows), label.take(rows)
    sizes = np.bincount(groups)
    conditioner = Conditioner(label, 1 / sizes[groups], len(sizes))

    right, right_degree = _confounder_terms(confounder, label, conditioner)
    if not right.any():
        return Independence(np.nan, None)
    residuals = conditioner.residuals(prediction[rows])
    components = principal_components(residuals, int(np.clip(len(sizes) // 8, 2, _MOST_COMPONENTS)))
    if not components.size:  # The label fixes the prediction.
        return Independence(1.0, None)
    minor = _minor_components(residuals, components, min(len(sizes) // 4, _MOST_MINOR_COMPONENTS))
    left, left_shape = _prediction_terms(components, minor, label, conditioner)

    right_is_linear = right_degree == 0
    right_is_ranked = right_is_linear if confounder.categorical else ~right_is_linear
    cells = [
        np.outer(left_shape == shape, right_is_linear if shape in ("trend", "minor") else right_is_ranked)
        for shape in _SHARES
    ]
    membership = np.stack(cells, axis=-1).astype(np.float32)
    draws = squared_t(left, right, groups, _exchangeable(label, groups), permutations, np.random.default_rng(seed))
    first = next(draws)
    sums = np.concatenate([np.tensordot(block, membership, 2) for block in itertools.chain([first], draws)])
    # With few groups, studentising makes the draws only nearly exchangeable with the data. This errs on the safe side.
    sums[0] *= max(0, 1 - 2 / len(sizes))
    shape = _shape(first[0], left_shape, right_degree)
    return Independence(_combined_p_value(sums.astype(np.float64)), shape)


def holm(p_values: Sequence[float], weights: Sequence[float] | None = None) -> np.ndarray:
    """Holm's correction for several tests, however they are related. NaN is a test that was not made.

    The tests share the false-alarm rate in proportion to their `weights`, or equally.

    >>> holm([0.01, 0.04]), holm([0.01, 0.04], weights=[3, 1]).round(3)
    (array([0.02, 0.04]), array([0.013, 0.04 ]))
    """
    raw = np.asarray(p_values, np.float64)
    shares = np.ones(len(raw)) if weights is None else np.asarray(weights, np.float64)
    order = np.argsort(raw / shares)[: np.sum(~np.isnan(raw))]
    remaining = np.cumsum(shares[order][::-1])[::-1]
    adjusted = raw.copy()
    adjusted[order] = np.minimum(1, np.maximum.accumulate(raw[order] * (remaining / shares[order])))
    return adjusted


def _confounder_terms(confounder: Variable, label: Variable, conditioner: Conditioner) -> tuple[np.ndarray, np.ndarray]:
    """Residuals of functions of the confounder, and the degree of each in its rank, or 0 for those in its own units."""
    if confounder.categorical:
        terms = conditioner.residuals(columns_of(pool_rare(confounder)))
        terms = terms[:, :1] if terms.shape[1] == 2 else terms
        return terms, np.zeros(terms.shape[1], int)
    linear = conditioner.residuals(confounder.values[:, None])
    curves = np.polynomial.legendre.legvander(spread_ranks(linear, label)[:, 0], _CURVE_DEGREE)[:, 1:]
    return np.hstack([linear, conditioner.residuals(curves)]), np.arange(1 + _CURVE_DEGREE)


def _minor_components(columns: np.ndarray, leading: np.ndarray, most: int) -> np.ndarray:
    """What the `leading` components leave out. If it is wider than `most`, random mixtures of all of it."""
    if leading.shape[1] == columns.shape[1]:
        return leading[:, :0]
    scaled = standardise(columns)
    mixtures = scaled @ np.random.default_rng(0).standard_normal((scaled.shape[1], min(most, scaled.shape[1])))
    rest = mixtures - leading @ (leading.T @ mixtures / np.square(leading).sum(axis=0)[:, None])
    return principal_components(rest[:, rest.std(axis=0) > 1e-4 * mixtures.std(axis=0)], most)


def _prediction_terms(
    components: np.ndarray, minor: np.ndarray, label: Variable, conditioner: Conditioner
) -> tuple[np.ndarray, np.ndarray]:
    """Residuals of functions of the prediction, and the kind of dependence that each reveals."""
    ranks = spread_ranks(components[:, :_CURVED_COMPONENTS], label)
    centred = conditioner.residuals(ranks)
    if label.categorical:
        classes, counts = np.unique(label.values, return_counts=True)
        commonest = classes[np.argsort(-counts, kind="stable")][: 1 if len(classes) == 2 else _MOST_CONTRASTS]
        contrasts = standardise((label.values[:, None] == commonest).astype(np.float64))
    else:
        contrasts = spread_ranks(label.values[:, None], label)
    by_label = (centred[:, :_OTHER_COMPONENTS, None] * contrasts[:, None]).reshape(len(ranks), -1)
    other = conditioner.residuals(np.hstack([ranks[:, :_OTHER_COMPONENTS] ** 2, by_label]))
    parts = [components, centred, other, minor]
    return np.hstack(parts), np.repeat(list(_SHARES), [part.shape[1] for part in parts])


def _exchangeable(label: Variable, groups: np.ndarray) -> list[np.ndarray]:
    """Sets of groups with like labels: the same commonest class, or neighbouring mean amounts."""
    members = indicators(groups).T
    if label.categorical:
        counts = (members @ indicators(label.values.astype(int))).tocsr()
        classes = counts.shape[1]  # SciPy's own argmax loops over the groups in Python.
        return rows_by_code(-np.maximum.reduceat(counts.data * classes - counts.indices, counts.indptr[:-1]) % classes)
    means = np.round(members @ (label.values - label.values[0]) / np.bincount(groups) / (label.values.std() or 1), 9)
    # As many sets as splines, so that the draws lose as many degrees of freedom as the observed residuals did.
    return rows_by_code(stratify(Variable(label.name, means), spline_count(len(means))).values)


def _shape(observed: np.ndarray, left_shape: np.ndarray, right_degree: np.ndarray) -> str:
    """Names the strongest term. A trend shows in other terms too, so it keeps its name unless clearly outdone."""
    is_other = left_shape == "other"
    strength = {
        "trend": 2 * observed[~is_other][:, right_degree <= 1].max(),
        "curve": observed[~is_other][:, right_degree > 1].max(initial=0),
        "other": observed[is_other].max(),
    }
    return max(strength, key=strength.__getitem__)


def _combined_p_value(statistics: np.ndarray) -> float:
    """One p-value from (1 + draws, shapes) sums of t²: the rank of the smallest weighted tail probability."""
    mean, variance = statistics[1:].mean(axis=0), statistics[1:].var(axis=0)
    varies = variance > 1e-9 * mean**2 + 1e-12
    scale = np.where(varies, variance, 1) / np.where(varies, 2 * mean, 1)
    # A scaled χ² only puts the shapes on one footing. The p-value comes from the draws, whatever its fit.
    tails = np.where(varies, chdtrc(np.where(varies, mean / scale, 1), statistics / scale), 1)
    smallest = (tails / np.array(list(_SHARES.values()))).min(axis=1)
    # A draw that ties with the data may differ from it by float32 rounding.
    return float(np.mean(smallest <= smallest[0] * (1 + 1e-4)))
