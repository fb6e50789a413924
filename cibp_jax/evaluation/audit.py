"""Everything that an audit measures, for the predictions or embeddings of any model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.data.overlap import inseparable
from cibp_jax.evaluation.dependence import dcor2_within
from cibp_jax.evaluation.effects import effects, overlap
from cibp_jax.evaluation.findings import (
    AuditResult,
    Control,
    Estimate,
    Finding,
    Imbalance,
    Matched,
    Scores,
    StratumScores,
)
from cibp_jax.evaluation.independence import holm, independence_test
from cibp_jax.evaluation.matching import CALIPER, imbalance, matched_rows
from cibp_jax.evaluation.probes import confounder_baseline, confounder_probe
from cibp_jax.evaluation.scores import Predictions, headline, scores_with_intervals
from cibp_jax.evaluation.strata import as_groups, pool_rare, recorded, rows_by_level, sample_rows, stratify
from cibp_jax.evaluation.verdict import verdict

DCOR_ROWS = 20_000
_DCOR_NUMBERS = 2_000_000  # A wide embedding gets fewer rows.
_DRAWS_FOR_EACH_CONFOUNDER = 50  # With fewer, no p-value could survive the correction.


class Audited(NamedTuple):
    """What a model gave for each row."""

    columns: np.ndarray  # (rows, columns), which the test looks at.
    predictions: Predictions | None = None  # None for an embedding.
    score: np.ndarray | None = None  # One number for each row, by which an effect has a direction.
    score_name: str = "the prediction"


def from_predictions(label: Variable, predictions: Predictions) -> Audited:
    """Audits the probabilities if there are any, and else the predicted classes or amounts."""
    if label.levels is None:
        return Audited(predictions.values[:, None], predictions, predictions.values)
    columns = predictions.probabilities
    what = "the rate of predicting" if columns is None else "the probability of"
    if columns is None:
        columns = np.eye(len(label.levels), dtype=np.float32)[predictions.values.astype(int)]
    if len(label.levels) == 2:
        return Audited(columns[:, 1:], predictions, columns[:, 1], f"{what} {label.name} = {label.levels[1]}")
    of_truth = columns[np.arange(len(columns)), label.values.astype(int)]
    return Audited(columns, predictions, of_truth, f"{what} the true class")


def strata_of(confounder: Variable) -> Variable:
    """The strata in which scores are given: the categories, or the lower and upper half of an amount."""
    return stratify(pool_rare(confounder), 2)


def run_audit(
    audited: Audited,
    label: Variable,
    confounders: Sequence[Variable],
    groups: Any = None,
    *,
    permutations: int = 1000,
    significance: float = 0.05,
    caliper: float = CALIPER,
    seed: int = 0,
) -> AuditResult:
    """Tests and measures the dependence on each confounder, and scores the predictions with and without its help."""
    groups = as_groups(groups, len(label.values))
    permutations = max(permutations, _DRAWS_FOR_EACH_CONFOUNDER * len(confounders))
    scoring = _Scoring(audited.predictions, label, groups, caliper, seed)
    measured = [_dependence(audited, confounder, label, groups, permutations, seed) for confounder in confounders]
    findings = {}
    for confounder, finding, adjusted in zip(
        confounders, measured, holm([f.p_value for f in measured]).tolist(), strict=True
    ):
        control = scoring.against([confounder])
        finding = dataclasses.replace(
            finding,
            p_adjusted=adjusted,
            detected=adjusted <= significance,
            baseline=control.baseline,
            matched=control.matched,
            strata=scoring.by_stratum(confounder, np.arange(len(groups))),
        )
        words = verdict(confounder.name, finding, label.name, audited.score_name)
        findings[confounder.name] = dataclasses.replace(finding, verdict=words)
    return AuditResult(
        label=label.name,
        classes=None if label.levels is None else list(label.levels),
        score_name=audited.score_name,
        rows=len(groups),
        groups=int(groups.max()) + 1,
        permutations=permutations,
        significance=significance,
        caliper=caliper,
        headline=headline(label),
        scores=scoring.of(np.arange(len(groups))),
        confounders=findings,
        together=scoring.against(confounders) if len(confounders) > 1 else None,
    )


def _dependence(
    audited: Audited, confounder: Variable, label: Variable, groups: np.ndarray, permutations: int, seed: int
) -> Finding:
    rows = recorded(confounder)
    test = independence_test(audited.columns, confounder, label, groups, permutations=permutations, seed=seed)
    finding = Finding(
        p_value=test.p_value,
        shape=test.shape,
        rows=len(rows),
        groups=len(np.unique(groups[rows])),
        inseparable=inseparable(label, confounder),
        overlap=overlap(confounder.take(rows), label.take(rows)) if len(rows) else None,
    )
    if not finding.tested:
        return finding
    limit = int(np.clip(_DCOR_NUMBERS // audited.columns.shape[1], 2000, DCOR_ROWS))
    some = rows[sample_rows(len(rows), limit, seed)]
    within = dcor2_within(audited.columns[some], pool_rare(confounder).take(some), label.take(some))
    finding = dataclasses.replace(finding, dcor2=within.mean, dcor2_by_label=within.by_label, dcor2_rows=len(some))
    if audited.score is None:
        probe = confounder_probe(audited.columns, confounder, label, groups, seed=seed)
        return dataclasses.replace(finding, probe=probe)
    sizes = effects(audited.score[rows], confounder.take(rows), label.take(rows), as_groups(groups[rows], len(rows)))
    return dataclasses.replace(finding, **sizes._asdict())


class _Scoring(NamedTuple):
    predictions: Predictions | None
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
