"""Pieces that take each row's own confounders out of its features, and so need them at prediction."""

from collections.abc import Callable

import numpy as np

from cibp_jax.errors import UserError
from cibp_jax.protocol import Problem, Rows
from cibp_jax.statistics.harmonisation import Adjustment, fit_combat, fit_regression
from cibp_jax.training.propensity import confounder_means

# centred features, their rows -> the adjustment. A missing value, or a level that training never saw, changes nothing.
type Adjuster = Callable[[np.ndarray, Rows], Adjustment]


def confound_regression(problem: Problem) -> Adjuster:
    def fit(x: np.ndarray, rows: Rows) -> Adjustment:
        slopes, stretches = fit_regression(x, _deviations(rows))
        return Adjustment(_for_levels(slopes, rows, problem), stretches)

    return fit


def combat(problem: Problem) -> Adjuster:
    """The site is the categorical confounder with the most levels. The others are covariates, and are removed too."""
    if not (categorical := [each for each in problem.confounders if each.levels]):
        raise UserError(
            "--method=combat needs a confounder with levels, such as the site. "
            "Name it in --categorical if it is coded in numbers, or use --method=regress_out."
        )
    site = max(categorical, key=lambda each: each.stop - each.start)
    columns = slice(site.start, site.stop)

    def fit(x: np.ndarray, rows: Rows) -> Adjustment:
        covariates = _deviations(rows)
        covariates[:, columns] = 0
        fitted = fit_combat(x, rows.c[:, columns], covariates)
        slopes, stretches = _for_levels(fitted.slopes, rows, problem), np.zeros(fitted.slopes.shape)
        slopes[columns], stretches[columns] = fitted.shifts, fitted.scales - 1
        return Adjustment(slopes.astype(np.float32), stretches.astype(np.float32))

    return fit


def _deviations(rows: Rows) -> np.ndarray:
    return (rows.c - confounder_means(rows)) * rows.c_known


def _for_levels(slopes: np.ndarray, rows: Rows, problem: Problem) -> np.ndarray:
    """Slopes on `_deviations`, as slopes on `Batch.c`, in which a level is 0 or 1."""
    slopes, means = slopes.copy(), confounder_means(rows)
    for own in (slice(each.start, each.stop) for each in problem.confounders if each.levels):
        slopes[own] = (slopes[own] - means[own] @ slopes[own]) * (means[own, None] > 0)
    return slopes
