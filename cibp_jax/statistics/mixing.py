"""Turns held-out scores into a prediction for a population in which the confounders say nothing of the label.

Shrinkage and noise leave some of a confounder in any head, and only held-out scores show how much. They are regressed
on the label and the confounders. The mixture of scores is then chosen as a linear discriminant, or for a continuous
label by least squares, with the confounders' share of each score counted as noise.
"""

from typing import NamedTuple

import numpy as np

from cibp_jax.statistics.erasure import given_label
from cibp_jax.statistics.linear_fit import log_softmax

_SHRINKAGE = 1e-3  # Of each score's variance. Two heads can be nearly the same.
_FOLDS = 10


class Mixing(NamedTuple):
    """`scores @ matrix + bias` gives logits, or the amount."""

    matrix: np.ndarray  # (scores, outputs)
    bias: np.ndarray  # (outputs,)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return scores @ self.matrix + self.bias


def fit_mixing(scores: np.ndarray, y: np.ndarray, c: np.ndarray, outputs: int, firmness: float) -> Mixing:
    """The mixture of held-out `scores` that predicts `y` best once it is independent of `c`.

    Args:
        scores: (rows, any number).
        y: (rows,) integer classes, or float amounts.
        c: (rows, columns), with no gaps. With no columns, this only calibrates the scores.
        outputs: The number of classes, or 1.
        firmness: How many times the confounders' share counts. 1 is the most accurate; far more cancels it.

    The first score here is the label plus a confounder, and the second is the confounder:

    >>> rng = np.random.default_rng(0)
    >>> y, noise = rng.normal(size=(2, 5000))
    >>> c = (y + noise)[:, None]
    >>> fit_mixing(np.hstack([y[:, None] + c, c]), y, c, 1, firmness=100).matrix.round(1).tolist()
    [[1.0], [-1.0]]
    """
    c, mean = c - c.mean(0), scores.mean(0)
    within = given_label(c, y)
    slopes = np.linalg.solve(within.T @ within + 1e-2 * np.eye(c.shape[1]), within.T @ scores)
    share = c @ slopes
    rest, leak = scores - mean - share, share.T @ share / len(y)

    def solve(covariance: np.ndarray, right: np.ndarray) -> np.ndarray:
        floor = _SHRINKAGE * np.diag(covariance) + 1e-6 * scores.var(0) + 1e-30
        return np.linalg.solve(covariance + firmness * leak + np.diag(floor), right)

    if not np.issubdtype(y.dtype, np.integer):
        covariance, signal = rest.T @ rest / len(y), rest.T @ (y - y.mean())[:, None] / len(y)
        line = solve(covariance, signal)
        matrix = line * (line.T @ signal) / (line.T @ (covariance + leak) @ line + 1e-300)
        return Mixing(matrix, y.mean() - mean @ matrix)
    members = (y[:, None] == np.arange(outputs)).astype(np.float64)
    counts = members.sum(0)
    centres = rest.T @ members / np.maximum(counts, 1)
    spread = rest - centres.T[y]
    covariance = spread.T @ spread / len(y)
    lines = solve(covariance, centres)
    # The lines are firm. How much to trust them follows from the confounders' share as it really is.
    total = lines.T @ (covariance + leak + 1e-6 * np.diag(scores.var(0))) @ lines
    matrix = lines @ np.linalg.pinv(total, 1e-9, hermitian=True) @ lines.T @ centres
    prior = np.log(np.maximum(counts, 1e-6) / len(y))
    return Mixing(matrix, prior - (matrix * centres).sum(0) / 2 - mean @ matrix)


def cross_fitted(
    scores: np.ndarray, y: np.ndarray, c: np.ndarray, groups: np.ndarray, outputs: int, firmness: float
) -> np.ndarray:
    """`fit_mixing`'s result for each row, from the fit to the other groups, so that more scores gain no favour."""
    members = np.unique(groups, return_inverse=True)[1]
    # Dealt in the order of the label, the folds have equal shares of it, and so equal biases.
    ranks = np.argsort(np.argsort(np.bincount(members, y) / np.bincount(members), kind="stable"))
    folds, mixed = ranks[members] % _FOLDS, np.empty((len(y), outputs))
    for fold in np.unique(folds):
        test = folds == fold
        mixed[test] = fit_mixing(scores[~test], y[~test], c[~test], outputs, firmness)(scores[test])
    return mixed


def calibration(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Mixing:
    """The temperature and biases under which held-out `logits` fit the weighted rows best.

    A discriminant takes each class's scores to be Gaussian with one covariance, and this mends its threshold where
    they are not. A unit prior holds it near the identity when the rows say little.
    """
    from scipy.optimize import minimize

    members, logits = y[:, None] == np.arange(logits.shape[1]), logits - logits.mean(1, keepdims=True)

    def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.exp(change[0]) * logits + change[1:])
        errors = weights[:, None] * (np.exp(logs) - members)
        gradient = np.append(np.exp(change[0]) * np.vdot(errors, logits), errors.sum(0))
        return change @ change / 2 - weights @ logs[members], gradient + change

    start = np.zeros(1 + logits.shape[1])
    change = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=[(-20, 20)] * len(start)).x
    return Mixing(np.exp(change[0]) * np.eye(logits.shape[1]), change[1:])
