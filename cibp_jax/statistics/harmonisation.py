"""The two usual ways to take confounders out of features before a model sees them. Neither is given the label."""

from typing import Any, NamedTuple

import numpy as np

_TOLERANCE = 1e-6
_FEWEST_ROWS = 2  # A site with fewer has no variance to estimate.


class Adjustment(NamedTuple):
    """A shift and a scale of each feature that follow a row's confounders. Works in NumPy and inside `jit`."""

    slopes: Any  # (confounder columns, features): what is subtracted.
    stretches: Any  # (confounder columns, features): the factor, less 1, of a row in that level.

    def __call__(self, x: Any, c: Any) -> Any:
        """`x` is (rows, features), centred on the training rows' `centre`. `c` is (rows, columns), as in fitting."""
        return (x - c @ self.slopes) * (1 + c @ self.stretches)


def fit_regression(x: np.ndarray, c: np.ndarray) -> Adjustment:
    """Confound regression: least squares of the centred features `x` on the centred confounders `c`.

    >>> c = np.array([[-1.0], [0], [1]])
    >>> fit_regression(3 * c, c).slopes.round(6).tolist()
    [[3.0]]
    """
    slopes = np.linalg.pinv(c, 1e-6).astype(x.dtype) @ x
    return Adjustment(slopes, np.zeros_like(slopes))


class Combat(NamedTuple):
    """`(x − mean − covariates @ slopes − shifts[site]) · scales[site]` is free of the sites and the covariates."""

    mean: np.ndarray  # (features,)
    slopes: np.ndarray  # (covariates, features)
    shifts: np.ndarray  # (sites, features)
    scales: np.ndarray  # (sites, features)


def fit_combat(x: np.ndarray, sites: np.ndarray, covariates: np.ndarray) -> Combat:
    """ComBat (Johnson, Li and Rabinovic, 2007) with parametric empirical Bayes, as neuroCombat does it.

    Args:
        x: (rows, features).
        sites: (rows, sites), one-hot. A row of zeros is in no site, and a site with under two rows is left unadjusted.
        covariates: (rows, any number).
    """
    shifts, scales = np.zeros((sites.shape[1], x.shape[1])), np.ones((sites.shape[1], x.shape[1]))
    used = np.flatnonzero(sites.sum(0) >= _FEWEST_ROWS)
    others = 1 - sites[:, used].sum(1, keepdims=True)
    levels = np.hstack([sites[:, used], others])
    design = np.hstack([levels, covariates])
    coefficients = np.linalg.pinv(design, 1e-8) @ x
    mean, slopes = levels.mean(0) @ coefficients[: levels.shape[1]], coefficients[levels.shape[1] :]
    spread = np.sqrt(np.mean((x - design @ coefficients) ** 2, axis=0))
    varies = spread > 1e-6 * spread.max()
    for site in used if varies.any() else ():
        rows = sites[:, site] > 0
        standard = (x[rows] - mean - covariates[rows] @ slopes)[:, varies] / spread[varies]
        shift, variance = _shrunk(standard.mean(0), standard.var(0, ddof=1), len(standard))
        shifts[site, varies], scales[site, varies] = shift * spread[varies], np.maximum(variance, 1e-6) ** -0.5
    return Combat(mean, slopes, shifts, scales)


def _shrunk(means: np.ndarray, variances: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """One site's posterior means and variances, under normal and inverse-gamma priors fitted across the features."""
    if len(means) < 2 or not variances.var():
        return means, variances
    centre, width = means.mean(), means.var(ddof=1)
    shape = 2 + variances.mean() ** 2 / variances.var(ddof=1)
    rate = variances.mean() * (shape - 1)
    variance = variances
    for _ in range(1000):
        shift = (width * rows * means + variance * centre) / (width * rows + variance + 1e-300)
        squares = (rows - 1) * variances + rows * (means - shift) ** 2
        before, variance = variance, (squares / 2 + rate) / (rows / 2 + shape - 1)
        if np.abs(variance - before).max() < _TOLERANCE:
            break
    return shift, variance
