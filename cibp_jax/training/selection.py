"""Weighs candidates by their scores on rows that they were not fitted to."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cibp_jax.protocol import Candidate, Problem, Rows
from cibp_jax.statistics.linear_fit import row_losses
from cibp_jax.training.criteria import BalancedLoss

_RELIANCE = 0.4  # With more, the worst cell gains little, and a confounder that causes the label takes real signal.
_SHARPNESS = 0.5  # Of the likelihood. Candidates that the rows cannot tell apart are averaged.


class Standing(NamedTuple):
    """How each candidate did."""

    criteria: np.ndarray  # (candidates,): lower is better.
    weights: np.ndarray  # (candidates,), which sum to 1.

    def ranked(self, names: Sequence[str]) -> list[Candidate]:
        found = map(Candidate, names, self.criteria.tolist(), self.weights.tolist(), strict=True)
        return sorted(found, key=lambda candidate: candidate.criterion)


@dataclasses.dataclass(frozen=True)
class Selection:
    """The criterion on some held-out `rows`: their loss, which is balanced over the confounders if `balanced` is."""

    rows: Rows
    balanced: BalancedLoss | None

    @classmethod
    def on(cls, rows: Rows, problem: Problem, balanced: bool) -> Selection:
        return cls(rows, BalancedLoss.of(rows, problem) if balanced else None)

    @property
    def row_weights(self) -> np.ndarray:
        return self.balanced.weights if self.balanced else np.ones(len(self.rows))

    @property
    def group_share(self) -> float:
        """What a row counts for, when each group counts as one observation."""
        return len(np.unique(self.rows.groups)) / len(self.rows)

    def criterion(self, scores: np.ndarray) -> float:
        if self.balanced is None:
            return float(row_losses(scores, self.rows.y).mean())
        figures = self.balanced(scores)
        return figures["balanced_loss"] + _RELIANCE * figures["reliance"]

    def standing(self, scores: Sequence[np.ndarray]) -> Standing:
        """Each candidate's weight is its tempered held-out likelihood, as in pseudo-Bayesian model averaging."""
        criteria = np.nan_to_num([self.criterion(each) for each in scores], nan=1e30, posinf=1e30)
        classes = np.issubdtype(self.rows.y.dtype, np.integer)
        nats = criteria if classes else np.log(criteria + 1e-12) / 2
        observations = len(self.rows) * self.group_share / np.mean(self.row_weights**2)  # Kish's effective number.
        likelihoods = np.exp(-_SHARPNESS * observations * (nats - nats.min()))
        return Standing(criteria.astype(np.float32), (likelihoods / likelihoods.sum()).astype(np.float32))
