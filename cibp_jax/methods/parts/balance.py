"""The tie between the label and the confounders, row weights that undo it, and a held-out criterion blind to it.

Held-out rows are confounded like the training rows, so their plain loss rewards the shortcut.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.methods.parts.supervised import VALIDATION_ROWS, Supervised
from cibp_jax.protocol import Held, Problem, Rows, Tree
from cibp_jax.statistics.erasure import label_design, residuals
from cibp_jax.statistics.linear_fit import fit_linear, log_softmax, row_losses

_BANDS = 6  # A continuous label is cut into this many, of equal count.
_KNOTS = (-0.7, 0.0, 0.7)  # Where a continuous confounder's effect may bend, in standard deviations.
_RIDGES = (1e6, 30.0, 3.0, 0.3, 0.03)
_MARGIN = 2.0  # The nats by which a tie must beat none, which the first ridge stands for.
_SEARCH_ROWS, _FIT_ROWS = 3000, 30_000
_LOWEST_RATIO = 0.01  # Bounds the weight of a row in a nearly empty cell.


class Tie(NamedTuple):
    """A multinomial regression of the label's class, or band, on the confounders. Works in NumPy and inside `jit`."""

    kernel: Any
    bias: Any
    shares: Any  # Of each class.
    edges: Any  # Between the bands. Empty if the label has classes.

    def classes(self, y: Any) -> Any:
        return (y[:, None] > self.edges).sum(1) if len(self.edges) else y

    def log_ratios(self, c: Any, c_known: Any, problem: Problem) -> Any:
        """log p(class | c) / p(class), as (rows, classes)."""
        xp = c.__array_namespace__()
        logits = _expand(c, c_known, problem) @ self.kernel + self.bias
        odds = xp.exp(logits - logits.max(1, keepdims=True))
        return xp.log(xp.maximum(odds / odds.sum(1, keepdims=True) / self.shares, _LOWEST_RATIO))

    def weights(self, y: Any, c: Any, c_known: Any, problem: Problem) -> Any:
        """Overlap weights (Li and Li, 2019): values of c that some class never has count for little."""
        xp = c.__array_namespace__()
        inverse = xp.exp(-self.log_ratios(c, c_known, problem))
        return inverse[xp.arange(len(c)), self.classes(y)] / (inverse @ self.shares)


def fit_tie(rows: Rows, problem: Problem) -> Tie:
    """The ridge is cross-validated by group, so a confounder that says nothing of the label gives a flat tie."""
    rows = rows.sample(_FIT_ROWS)
    edges = np.zeros(0) if problem.classes else np.quantile(rows.y, np.arange(1, _BANDS) / _BANDS)
    count = len(problem.classes) if problem.classes else _BANDS
    classes = Tie(None, None, None, edges).classes(rows.y)
    design = _expand(rows.c, rows.c_known, problem).astype(np.float64)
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
    return Tie(*(array.astype(np.float32) for array in (kernel, bias, shares, edges)))


def balanced_weights(rows: Rows, problem: Problem, tie: Tie | None = None) -> np.ndarray:
    """Row weights of mean 1 under which the label is independent of the confounders, and keeps its own shares."""
    tie = tie or fit_tie(rows, problem)
    weights, classes = tie.weights(rows.y, rows.c, rows.c_known, problem).astype(np.float64), tie.classes(rows.y)
    return weights * np.bincount(classes)[classes] / np.bincount(classes, weights)[classes]


@dataclasses.dataclass(frozen=True)
class Criterion:
    """Judges scores on held-out rows: their balanced loss, plus their reliance on the confounders.

    Weights can compare classes only where their confounders overlap. Reliance reaches further. Scores are regressed
    on the confounders within the label, which says how far the tie moves each row's scores; reliance is half of what
    the loss would change if that move were reversed. It is 0 if the label and the confounders are unrelated.
    """

    y: np.ndarray
    weights: np.ndarray
    _slopes: np.ndarray  # (confounder columns, rows): gives the regression's slopes from the scores.
    _tied: np.ndarray  # (rows, confounder columns): E[c | y] − E[c].
    _problem: Problem

    @classmethod
    def of(cls, rows: Rows, problem: Problem) -> Criterion:
        c = np.where(rows.c_known > 0, rows.c, np.nan)
        within = residuals(c, label_design(rows.y))
        overall = residuals(c, np.ones((len(rows), 1)))
        slopes = np.linalg.solve(within.T @ within + 0.1 * np.eye(c.shape[1]), within.T)
        return cls(rows.y, balanced_weights(rows, problem), slopes, overall - within, problem)

    def __call__(self, scores: np.ndarray) -> dict[str, float]:
        scores = scores.astype(np.float64)
        slopes, reliance = self._slopes @ scores, 0.0
        for confounder in self._problem.confounders:
            move = self._tied[:, confounder.start : confounder.stop] @ slopes[confounder.start : confounder.stop]
            reliance += abs(self._loss(scores - move) - self._loss(scores + move)) / 2
        loss = self._loss(scores)
        return {"criterion": loss + reliance, "balanced_loss": loss, "reliance": reliance}

    def _loss(self, scores: np.ndarray) -> float:
        return float(np.mean(self.weights * row_losses(scores, self.y)))


def held_out_criterion(held: Held, problem: Problem) -> tuple[Rows, Criterion]:
    """The validation rows to score, and their judge."""
    rows = held.val.sample(VALIDATION_ROWS)
    if "criterion" not in held.memo:
        held.memo["criterion"] = Criterion.of(rows, problem)
    return rows, held.memo["criterion"]


def training_tie(held: Held, problem: Problem) -> Tie:
    if "tie" not in held.memo:
        held.memo["tie"] = fit_tie(held.train, problem)
    return held.memo["tie"]


def validate_balanced(network: Supervised, model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
    """In place of `Supervised.validate`: bind `network`, or assign this as a subclass's `validate`."""
    rows, criterion = held_out_criterion(held, network.problem)
    judged = rows.map(network.judge, model)
    return {**network.summarise(judged, rows.y), **criterion(judged["scores"])}


def _expand(c: Any, c_known: Any, problem: Problem) -> Any:
    """The confounders' columns, whether each is missing, and bends in the continuous ones."""
    xp = c.__array_namespace__()
    starts = np.array([confounder.start for confounder in problem.confounders])
    amounts = c[:, starts[[confounder.levels is None for confounder in problem.confounders]]]
    return xp.concatenate([c, 1 - c_known[:, starts], *(xp.maximum(amounts - knot, 0) for knot in _KNOTS)], axis=1)
