"""Scores with and without the confounders' help: on all rows, on matched rows, by stratum and from them alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.findings import Control, Estimate, Imbalance, Matched, Scores, StratumScores
from cibp_jax.evaluation.matching import imbalance, matched_rows
from cibp_jax.evaluation.probes import confounder_baseline
from cibp_jax.evaluation.scores import Predictions, scores_with_intervals
from cibp_jax.evaluation.strata import pool_rare, rows_by_level, strata_of, stratify


class Scoring(NamedTuple):
    predictions: Predictions | None  # None for an embedding, which has only baselines.
    label: Variable
    groups: np.ndarray
    caliper: float
    seed: int

    def of(self, rows: np.ndarray) -> Scores | None:
        if self.predictions is None or not len(rows):
            return None
        label, predictions = self.label.take(rows), self.predictions.take(rows)
        found = scores_with_intervals(label, predictions, self.groups[rows], seed=self.seed)
        # With no mistakes every resample agrees, however few the rows. That is no evidence of certainty.
        return {name: Estimate(score.value) if score.low == score.high else score for name, score in found.items()}

    def against(self, confounders: Sequence[Variable]) -> Control:
        guesses = confounder_baseline(self.label, confounders, self.groups, seed=self.seed)
        baseline = self._replace(predictions=guesses).of(np.arange(len(self.groups)))
        if self.predictions is None:
            return Control(baseline=baseline)
        rows = matched_rows(self.label, confounders, self.caliper, self.seed)
        # Balance is measured between the same sets of rows that were matched.
        label = self.label if len(confounders) == 1 else stratify(self.label, 3)
        balance = {
            confounder.name: Imbalance(imbalance(label, confounder), imbalance(label, confounder, rows))
            for confounder in map(pool_rare, confounders)
        }
        strata = self.by_stratum(confounders[0], rows) if len(confounders) == 1 else None
        return Control(baseline=baseline, matched=Matched(len(rows), balance, self.of(rows), strata))

    def by_stratum(self, confounder: Variable, rows: np.ndarray) -> list[StratumScores] | None:
        if self.predictions is None:
            return None
        parts = rows_by_level(strata_of(confounder).take(rows))
        return [StratumScores(name, len(part), self.of(rows[part])) for name, part in parts]
