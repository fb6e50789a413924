"""What picks the step and the setting: a figure of the scores on held-out rows, where lower is better.

Held-out rows are confounded like the training rows, so their plain loss rewards the shortcut.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from cibp_jax.protocol import Held, Outputs, Problem, Rows
from cibp_jax.statistics.erasure import label_design, residuals
from cibp_jax.statistics.linear_fit import row_losses
from cibp_jax.training.propensity import balanced_weights, with_gaps

VALIDATION_ROWS = 5000  # More add time to every validation, and little precision.

# `Network.evaluate` of the `validation_rows`, held, problem -> figures to log, "criterion" among them.
type Criterion = Callable[[Outputs, Held, Problem], dict[str, float]]


def validation_rows(held: Held) -> Rows:
    return held.val.sample(VALIDATION_ROWS)


def plain_criterion(outputs: Outputs, held: Held, problem: Problem) -> dict[str, float]:
    """The mean task loss."""
    loss = float(np.mean(outputs["loss"]))
    figures = {"criterion": loss, "loss": loss}
    if problem.classes:
        figures["accuracy"] = float(np.mean(np.argmax(outputs["scores"], 1) == validation_rows(held).y))
    return figures


def balanced_criterion(outputs: Outputs, held: Held, problem: Problem) -> dict[str, float]:
    """`BalancedLoss` of the scores."""
    return plain_criterion(outputs, held, problem) | balanced_loss(held, problem)(outputs["scores"])


def balanced_loss(held: Held, problem: Problem) -> BalancedLoss:
    return held.once("balanced loss", lambda: BalancedLoss.of(validation_rows(held), problem))


CRITERIA: dict[str, Criterion] = {"plain": plain_criterion, "balanced": balanced_criterion}


@dataclasses.dataclass(frozen=True)
class BalancedLoss:
    """The loss of held-out scores under balancing weights, plus their reliance on the confounders.

    Weights can compare classes only where their confounders overlap. Reliance reaches further. Scores are regressed
    on the confounders within the label, which says how far the confounding moves each row's scores; reliance is
    half of what the loss would change if that move were reversed. It is 0 if label and confounders are unrelated.
    """

    y: np.ndarray
    weights: np.ndarray
    _slopes: np.ndarray  # (confounder columns, rows): gives the regression's slopes from the scores.
    _expected: np.ndarray  # (rows, confounder columns): E[c | y] − E[c].
    _problem: Problem

    @classmethod
    def of(cls, rows: Rows, problem: Problem) -> BalancedLoss:
        c = with_gaps(rows)
        within = residuals(c, label_design(rows.y))
        overall = residuals(c, np.ones((len(rows), 1)))
        slopes = np.linalg.solve(within.T @ within + 0.1 * np.eye(c.shape[1]), within.T)
        return cls(rows.y, balanced_weights(rows, problem), slopes, overall - within, problem)

    @property
    def effective_rows(self) -> float:
        """Kish's: how many rows of equal weight would give the loss as precisely."""
        return float(len(self.y) / np.mean(self.weights**2))

    def __call__(self, scores: np.ndarray) -> dict[str, float]:
        scores = scores.astype(np.float64)
        slopes, reliance = self._slopes @ scores, 0.0
        for confounder in self._problem.confounders:
            move = self._expected[:, confounder.start : confounder.stop] @ slopes[confounder.start : confounder.stop]
            reliance += abs(self._loss(scores - move) - self._loss(scores + move)) / 2
        loss = self._loss(scores)
        return {"criterion": loss + reliance, "balanced_loss": loss, "reliance": reliance}

    def _loss(self, scores: np.ndarray) -> float:
        return float(np.mean(self.weights * row_losses(scores, self.y)))
