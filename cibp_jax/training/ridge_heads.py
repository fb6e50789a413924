"""Closed-form heads: ways to predict the label from fixed features, each with scores for rows that it has not seen."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cibp_jax.protocol import Problem, Rows
from cibp_jax.statistics.ridge import Head, Ridge
from cibp_jax.training.propensity import confounder_design, confounder_means


@dataclasses.dataclass(frozen=True, eq=False)
class Regressions:
    """The ridge regressions on one representation of `rows`, each fitted when a head first asks for it."""

    ridge: Ridge
    rows: Rows
    problem: Problem

    @functools.cached_property
    def label(self) -> np.ndarray:
        """(rows, columns): the amount, or which class. Two classes need one column."""
        y, outputs = self.rows.y[:, None], self.problem.outputs
        return (y == np.arange(int(outputs == 2), outputs) if self.problem.classes else y).astype(np.float64)

    @functools.cached_property
    def covariates(self) -> np.ndarray:
        """(rows, columns): the confounders, whether each is missing, and bends in the continuous ones."""
        if not self.problem.confounders:
            return self.label[:, :0]
        columns = confounder_design(self.rows.c, self.rows.c_known, self.problem).astype(np.float64)
        return columns[:, np.ptp(columns, axis=0) > 0]

    @functools.cached_property
    def confounders(self) -> np.ndarray:
        """(rows, columns) to predict, with gaps at the mean, and without each confounder's first level."""
        filled = np.where(self.rows.c_known > 0, self.rows.c, confounder_means(self.rows))
        return np.delete(filled, [each.start for each in self.problem.confounders if len(each.levels or ()) > 1], 1)

    @functools.cached_property
    def label_alone(self) -> Head:
        return self.ridge.fit(self.label, self.label[:, :0])

    @functools.cached_property
    def label_given_confounders(self) -> Head:
        return self.ridge.fit(self.label, self.covariates)

    @functools.cached_property
    def confounders_given_label(self) -> Head:
        return self.ridge.fit(self.confounders, self.label)

    @functools.cached_property
    def both(self) -> Head:
        targets = np.hstack([self.label, self.confounders])
        return self.ridge.fit(targets, targets[:, :0], self.label_given_confounders.penalty)


class RidgeHead(NamedTuple):
    """Some regressions, whose held-out scores `statistics.mixing` turns into a prediction."""

    name: str
    regressions: Callable[[Regressions], list[Head]]
    firmness: float = 1.0  # See `fit_mixing`.


PLAIN = RidgeHead("plain ridge", lambda fits: [fits.label_alone])
# The confounders are free covariates in training, and are left out when predicting.
COVARIATE = RidgeHead("covariate ridge", lambda fits: [fits.label_given_confounders])
# Less as much of the confounders' own heads as takes the held-out scores' slope on them to zero.
CANCELLING = RidgeHead(
    "cancelling ridge", lambda fits: [fits.label_given_confounders, fits.confounders_given_label], 100
)
# With no covariates, the label's head learns from every row, and not mainly from those that go against the confounding.
DISCOUNTING = RidgeHead("discounting ridge", lambda fits: [fits.both], 4)
