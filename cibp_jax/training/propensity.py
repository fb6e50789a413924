"""The label's propensity given the confounders, and row weights that make the two independent."""

from typing import Any, NamedTuple

import numpy as np

from cibp_jax.protocol import Held, Problem, Rows
from cibp_jax.statistics.linear_fit import fit_linear, log_softmax

_BANDS = 6  # A continuous label is cut into this many, of equal count.
_KNOTS = (-0.7, 0.0, 0.7)  # Where a continuous confounder's effect may bend, in standard deviations.
_RIDGES = (1e6, 30.0, 3.0, 0.3, 0.03)
_MARGIN = 2.0  # The nats by which a fit must beat a flat one, which the first ridge stands for.
_SEARCH_ROWS, _FIT_ROWS = 3000, 30_000
_LOWEST_RATIO = 0.01  # Bounds the weight of a row in a nearly empty cell.
_RARE_RATIO = 0.03


class Propensity(NamedTuple):
    """A multinomial regression of the label's class, or band, on the confounders. Works in NumPy and inside `jit`."""

    kernel: Any
    bias: Any
    shares: Any  # Of each class.
    edges: Any  # Between the bands. Empty if the label has classes.
    # A ratio below `threshold` is replaced by `pooled`. By default that is a floor.
    threshold: Any = _LOWEST_RATIO
    pooled: Any = _LOWEST_RATIO

    def classes(self, y: Any) -> Any:
        return (y[:, None] > self.edges).sum(1) if len(self.edges) else y

    def log_ratios(self, c: Any, c_known: Any, problem: Problem) -> Any:
        """log p(class | c) / p(class), as (rows, classes)."""
        xp = c.__array_namespace__()
        logits = confounder_design(c, c_known, problem) @ self.kernel + self.bias
        odds = xp.exp(logits - logits.max(1, keepdims=True))
        ratios = odds / odds.sum(1, keepdims=True) / self.shares
        return xp.log(xp.where(ratios < self.threshold, self.pooled, ratios))

    def weights(self, y: Any, c: Any, c_known: Any, problem: Problem) -> Any:
        """Overlap weights (Li and Li, 2019): values of c that some class never has count for little."""
        xp = c.__array_namespace__()
        inverse = xp.exp(-self.log_ratios(c, c_known, problem))
        return inverse[xp.arange(len(c)), self.classes(y)] / (inverse @ self.shares)


def fit_propensity(rows: Rows, problem: Problem) -> Propensity:
    """The ridge is cross-validated by group, so a confounder that says nothing of the label gives a flat propensity."""
    rows = rows.sample(_FIT_ROWS)
    edges = np.zeros(0) if problem.classes else np.quantile(rows.y, np.arange(1, _BANDS) / _BANDS)
    count = len(problem.classes) if problem.classes else _BANDS
    classes = Propensity(None, None, None, edges).classes(rows.y)
    design = confounder_design(rows.c, rows.c_known, problem).astype(np.float64)
    groups = np.unique(rows.groups, return_inverse=True)[1]
    # A group counts as one observation, since its rows usually share their label and confounders.
    weights = np.full(len(rows), (groups.max() + 1) / len(rows))
    rng = np.random.default_rng(0)
    part = np.where(rng.random(len(rows)) * len(rows) < _SEARCH_ROWS, rng.permutation(groups.max() + 1)[groups] % 3, -1)

    def held_out_loss(ridge: float) -> float:
        total = 0.0 if ridge == _RIDGES[0] else _MARGIN
        for index in range(3):
            fit, test = (part >= 0) & (part != index), part == index
            if fit.any() and test.any():
                kernel, bias = fit_linear(design[fit], classes[fit], count, weights[fit], ridge)
                total -= np.maximum(log_softmax(design[test] @ kernel + bias), -8)[
                    np.eye(count, dtype=bool)[classes[test]]
                ].sum()
        return total

    kernel, bias = fit_linear(design, classes, count, weights, min(_RIDGES, key=held_out_loss))
    shares = np.maximum(np.bincount(classes, minlength=count) / len(rows), 1e-9)
    return Propensity(*(array.astype(np.float32) for array in (kernel, bias, shares, edges)))


def balanced_weights(rows: Rows, problem: Problem, propensity: Propensity | None = None) -> np.ndarray:
    """Row weights of mean 1 under which the label is independent of the confounders, and keeps its own shares."""
    propensity = propensity or fit_propensity(rows, problem)
    weights, classes = (
        propensity.weights(rows.y, rows.c, rows.c_known, problem).astype(np.float64),
        propensity.classes(rows.y),
    )
    return weights * np.bincount(classes)[classes] / np.bincount(classes, weights)[classes]


def training_propensity(held: Held, problem: Problem) -> Propensity:
    return held.once("propensity", lambda: fit_propensity(held.train, problem))


def unfloored_propensity(held: Held, problem: Problem) -> Propensity:
    """`training_propensity` for extreme associations. Nearly empty cells share the one ratio that they have together.

    Each alone has too few rows to tell. Its weights are too wild to count a loss by, but rows can be drawn by them.
    """

    def fit() -> Propensity:
        rows, propensity = held.train, training_propensity(held, problem)
        rare = propensity.log_ratios(rows.c, rows.c_known, problem) < np.log(_RARE_RATIO)
        found, expected = rare[np.arange(len(rows)), propensity.classes(rows.y)].sum(), (rare @ propensity.shares).sum()
        pooled = min((found + 1) / (expected + 1), _RARE_RATIO)
        return propensity._replace(threshold=np.float32(_RARE_RATIO), pooled=np.float32(pooled))

    return held.once("unfloored propensity", fit)


def overlap_weights(held: Held, problem: Problem) -> np.ndarray:
    """The training rows' weights under `unfloored_propensity`."""
    rows = held.train
    return unfloored_propensity(held, problem).weights(rows.y, rows.c, rows.c_known, problem).astype(np.float64)


def confounder_means(rows: Rows) -> np.ndarray:
    """Each confounder column's mean over the rows in which it is recorded."""
    return rows.c.sum(0, dtype=np.float64) / np.maximum(rows.c_known.sum(0), 1)


def with_gaps(rows: Rows) -> np.ndarray:
    """The confounders' columns, NaN where missing."""
    return np.where(rows.c_known > 0, rows.c, np.nan).astype(np.float64)


def confounder_design(c: Any, c_known: Any, problem: Problem) -> Any:
    """The confounders' columns, whether each is missing, and bends in the continuous ones."""
    xp = c.__array_namespace__()
    starts = np.array([confounder.start for confounder in problem.confounders])
    amounts = c[:, starts[[confounder.levels is None for confounder in problem.confounders]]]
    return xp.concatenate([c, 1 - c_known[:, starts], *(xp.maximum(amounts - knot, 0) for knot in _KNOTS)], axis=1)
