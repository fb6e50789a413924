"""A test of whether a prediction depends on a confounder, given the label.

Both sides are expanded into a few functions, and the label is regressed out of each. If the two are independent given
the label, every product of residuals has mean zero, as in Shah and Peters' generalised covariance measure. Each group
of rows counts once. A product splits into the product of the group's means and a part within the group. The null
distribution permutes the means among groups of like label, and flips the sign of the parts within groups, so it never
treats rows of one group as independent. Every draw is studentised, because groups of different sizes differ in
variance and are not exchangeable as they stand.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError
from cibp_jax.evaluation.conditioning import Conditioner, indicators, principal_components, spline_count, standardise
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
# looking for the others costs little power against it.
_SHARES = {"trend": 0.75, "curve": 0.15, "other": 0.10}
_CURVE_DEGREE = 5
_MOST_COMPONENTS = 128  # Of an embedding. Fewer of them get the nonlinear terms.
_CURVED_COMPONENTS = 16
_OTHER_COMPONENTS = 3
_MOST_CONTRASTS = 10
_MOST_FLIPS = 512
_BLOCK_NUMBERS = 2**21


class Independence(NamedTuple):
    p_value: float  # NaN if the confounder does not vary given the label: then there is nothing to test.
    # Where the evidence is strongest. "trend": a rise or fall, or a shift between categories. "curve": any other
    # change in the typical prediction. "other": a change in its spread, or an effect that differs between labels.
    shape: str | None


def independence_test(
    prediction: Any, confounder: Any, label: Any, groups: Any = None, *, permutations: int = 1000, seed: int = 0
) -> Independence:
    """Tests `prediction` ⊥ `confounder` | `label`, on the rows where both are recorded.

    `prediction` is (rows,) or (rows, columns): scores, probabilities or an embedding.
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
    components = principal_components(
        conditioner.residuals(prediction[rows]), int(np.clip(len(sizes) // 8, 2, _MOST_COMPONENTS))
    )
    if not components.size:  # The label fixes the prediction.
        return Independence(1.0, None)
    left, left_shape = _prediction_terms(components, label, conditioner)

    right_is_linear = right_degree == 0
    right_is_ranked = right_is_linear if confounder.categorical else ~right_is_linear
    cells = [
        np.outer(left_shape == shape, right_is_linear if shape == "trend" else right_is_ranked) for shape in _SHARES
    ]
    membership = np.stack(cells, axis=-1).astype(np.float32)
    draws = _squared_t(left, right, groups, _exchangeable(label, groups), permutations, np.random.default_rng(seed))
    first = next(draws)
    sums = np.concatenate([np.tensordot(block, membership, 2) for block in itertools.chain([first], draws)])
    # With few groups, studentising makes the draws only nearly exchangeable with the data. This errs on the safe side.
    sums[0] *= max(0, 1 - 2 / len(sizes))
    shape = _shape(first[0], left_shape, right_degree)
    return Independence(_combined_p_value(sums.astype(np.float64)), shape)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's correction for several tests, however they are related. NaN is a test that was not made."""
    raw = np.asarray(p_values, np.float64)
    order = np.argsort(raw)[: np.sum(~np.isnan(raw))]
    adjusted = raw.copy()
    adjusted[order] = np.minimum(1, np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1)))
    return adjusted


def _unit_spread(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(axis=0)
    return columns / np.where(spread > 0, spread, 1)


def _ranks(columns: np.ndarray, label: Variable) -> np.ndarray:
    """Ranks spread over (−1, 1), within each class if there are classes."""
    # Rounded, so that equal rows which a matrix product left a hair apart are not ranked by their position.
    frame = pd.DataFrame(np.round(_unit_spread(columns), 9))
    by_class = frame.groupby(label.values if label.categorical else np.zeros(len(frame)))
    return (2 * by_class.rank().to_numpy() - 1) / by_class[0].transform("size").to_numpy()[:, None] - 1


def _confounder_terms(confounder: Variable, label: Variable, conditioner: Conditioner) -> tuple[np.ndarray, np.ndarray]:
    """Residuals of functions of the confounder, and the degree of each in its rank, or 0 for those in its own units."""
    if confounder.categorical:
        terms = conditioner.residuals(columns_of(pool_rare(confounder)))
        terms = terms[:, :1] if terms.shape[1] == 2 else terms
        return terms, np.zeros(terms.shape[1], int)
    linear = conditioner.residuals(confounder.values[:, None])
    curves = np.polynomial.legendre.legvander(_ranks(linear, label)[:, 0], _CURVE_DEGREE)[:, 1:]
    return np.hstack([linear, conditioner.residuals(curves)]), np.arange(1 + _CURVE_DEGREE)


def _prediction_terms(
    components: np.ndarray, label: Variable, conditioner: Conditioner
) -> tuple[np.ndarray, np.ndarray]:
    """Residuals of functions of the prediction, and the kind of dependence that each reveals."""
    ranks = _ranks(components[:, :_CURVED_COMPONENTS], label)
    centred = conditioner.residuals(ranks)
    if label.categorical:
        classes, counts = np.unique(label.values, return_counts=True)
        commonest = classes[np.argsort(-counts, kind="stable")][: 1 if len(classes) == 2 else _MOST_CONTRASTS]
        contrasts = standardise((label.values[:, None] == commonest).astype(np.float64))
    else:
        contrasts = _ranks(label.values[:, None], label)
    by_label = (centred[:, :_OTHER_COMPONENTS, None] * contrasts[:, None]).reshape(len(ranks), -1)
    other = conditioner.residuals(np.hstack([ranks[:, :_OTHER_COMPONENTS] ** 2, by_label]))
    parts = [components, centred, other]
    return np.hstack(parts), np.repeat(list(_SHARES), [part.shape[1] for part in parts])


def _exchangeable(label: Variable, groups: np.ndarray) -> list[np.ndarray]:
    """Sets of groups with like labels: the same commonest class, or neighbouring mean amounts."""
    members = indicators(groups).T
    if label.categorical:
        return rows_by_code((members @ indicators(label.values.astype(int))).argmax(axis=1))
    means = np.round(members @ (label.values - label.values[0]) / np.bincount(groups) / (label.values.std() or 1), 9)
    # As many sets as splines, so that the draws lose as many degrees of freedom as the observed residuals did.
    return rows_by_code(stratify(Variable(label.name, means), spline_count(len(means))).values)


def _squared_t(
    left: np.ndarray,
    right: np.ndarray,
    groups: np.ndarray,
    exchangeable: list[np.ndarray],
    permutations: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Blocks of (draws, left terms, right terms) squared t statistics. The very first draw is the data as observed."""
    if left.shape[1] < right.shape[1]:  # Permuting the narrower side moves less memory.
        yield from (block.swapaxes(1, 2) for block in _squared_t(right, left, groups, exchangeable, permutations, rng))
        return
    sizes = np.bincount(groups)
    left, right = _unit_spread(left), _unit_spread(right)
    left_means, right_means = (indicators(groups).T @ side / sizes[:, None] for side in (left, right))
    within = _within_groups(left, left_means, right, right_means, groups)
    within_variance = np.square(within.products).sum(axis=0) + within.unseen_variance

    order = np.concatenate(exchangeable)
    ends = np.cumsum([len(members) for members in exchangeable])
    fixed, moving = left_means[order].astype(np.float32), right_means[order].T.astype(np.float32, order="C")
    fixed_squared = np.square(fixed)
    step = max(1, _BLOCK_NUMBERS // max(moving.size, within_variance.size))
    for start in range(0, permutations + 1, step):
        count = min(step, permutations + 1 - start)
        shuffles = np.tile(np.arange(len(order)), (count, 1))
        signs = rng.choice(np.array([-1, 1], np.float32), (count, len(within.products)))
        first_random = 0 if start else 1
        signs[:first_random] = 1
        for part in np.split(shuffles[first_random:], ends[:-1], axis=1):
            rng.permuted(part, axis=1, out=part)
        moved = np.take(moving, shuffles, axis=1).reshape(-1, len(order))
        sums = (moved @ fixed).reshape(len(moving), count, -1).transpose(1, 2, 0)
        variances = (np.square(moved, out=moved) @ fixed_squared).reshape(len(moving), count, -1).transpose(1, 2, 0)
        sums += np.tensordot(signs, within.products, 1)
        if len(within.products):
            sums[first_random:] += np.sqrt(within.unseen_variance) * rng.standard_normal(sums[first_random:].shape)
        variances[:first_random] += 2 * within.covariance
        yield np.square(sums) / (variances + within_variance + 1e-12)


class _Within(NamedTuple):
    """The part of each (left term, right term) product that lies within groups.

    Sign flips assume symmetry, which rare errors at a rare site lack. The last two fields guard against that, and can
    only raise a p-value.
    """

    products: np.ndarray  # (flips, left, right). Where groups are many, several flip together.
    unseen_variance: np.ndarray  # How much more variance than the flips have, shuffling inside groups would give.
    covariance: np.ndarray  # With the product of the groups' means, where positive. The draws have none.


def _within_groups(
    left: np.ndarray, left_means: np.ndarray, right: np.ndarray, right_means: np.ndarray, groups: np.ndarray
) -> _Within:
    sizes = np.bincount(groups)
    shared = np.flatnonzero(sizes[groups] > 1)
    if not len(shared):
        nothing = np.zeros((left.shape[1], right.shape[1]), np.float32)
        return _Within(nothing[None][:0], nothing, nothing)
    groups = groups[shared]
    left, right = (left[shared] - left_means[groups]) / sizes[groups, None], right[shared] - right_means[groups]
    bundles = rows_by_code(as_groups(groups, len(groups)) % _MOST_FLIPS)
    products = np.stack([left[rows].T @ right[rows] for rows in bundles])
    members = indicators(groups, len(sizes)).T
    shuffled = (members @ left**2).T @ (members @ right**2 / np.maximum(sizes - 1, 1)[:, None])
    unseen = shuffled - np.square(products).sum(axis=0)
    covariance = (left * left_means[groups]).T @ (right * right_means[groups])
    return _Within(*(part.astype(np.float32) for part in (products, unseen.clip(0), covariance.clip(0))))


def _shape(squared_t: np.ndarray, left_shape: np.ndarray, right_degree: np.ndarray) -> str:
    """Names the strongest term. A trend shows in other terms too, so it keeps its name unless clearly outdone."""
    is_other = left_shape == "other"
    strength = {
        "trend": 2 * squared_t[~is_other][:, right_degree <= 1].max(),
        "curve": squared_t[~is_other][:, right_degree > 1].max(initial=0),
        "other": squared_t[is_other].max(),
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
