"""Everything that an audit measures, for the predictions or embeddings of any model."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.data.overlap import inseparable
from cibp_jax.evaluation import verdict
from cibp_jax.evaluation.conditioning import standardise
from cibp_jax.evaluation.controls import Scoring
from cibp_jax.evaluation.dependence import dcor2_within
from cibp_jax.evaluation.effects import Effects, effects, overlap
from cibp_jax.evaluation.findings import AuditResult, Finding, Interaction
from cibp_jax.evaluation.independence import Independence, holm, independence_test
from cibp_jax.evaluation.interactions import combinations_of, interaction_test
from cibp_jax.evaluation.matching import CALIPER
from cibp_jax.evaluation.probes import confounder_probe
from cibp_jax.evaluation.scores import Predictions, headline
from cibp_jax.evaluation.strata import as_groups, as_matrix, pool_rare, recorded, sample_rows
from cibp_jax.evaluation.strata import strata_of as strata_of

DCOR_ROWS = 20_000
_DCOR_NUMBERS = 2_000_000  # A wide embedding gets fewer rows.
_PAIRS_WEIGHT = 0.25  # Of all pairs beside all confounders, so that they spend a fifth of the false alarms.
_DRAWS_BEYOND_LEVEL = 2.5  # The least p-value that the draws allow is this many times below the one needed.
_FEWEST_ROWS = 10  # Below this, a confounder often lines up with the label by chance.
_AMPLE_GROUPS = 40  # With these, and five for each category, the test always has some power.


class Audited(NamedTuple):
    """What a model gave for each row."""

    columns: np.ndarray  # (rows, columns), which the test looks at.
    predictions: Predictions | None = None  # None for an embedding.
    score: np.ndarray | None = None  # One number for each row, by which an effect has a direction.
    score_name: str = "the prediction"

    def take(self, rows: np.ndarray) -> Audited:
        predictions = None if self.predictions is None else self.predictions.take(rows)
        return Audited(
            self.columns[rows], predictions, None if self.score is None else self.score[rows], self.score_name
        )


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
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter,
) -> AuditResult:
    """Tests and measures the dependence on each confounder and pair, and scores the model with and without their help.

    `groups` has an ID for each row. `permutations` is raised if it could not reach `significance` after correction.
    `track` is given the steps of the work to iterate over, as a progress bar is.
    """
    groups = as_groups(groups, len(label.values))
    pairs = list(itertools.combinations(confounders, 2))
    weights = [1.0] * len(confounders) + [_PAIRS_WEIGHT * len(confounders) / len(pairs) for _ in pairs]
    level = significance / max(1, sum(weights))
    permutations = max(permutations, round(_DRAWS_BEYOND_LEVEL / level))
    tests = _Tests(audited, label, groups, permutations, level, seed)
    scoring = Scoring(audited.predictions, label, groups, caliper, seed)

    steps: list[Callable[[], Any]] = [
        *(functools.partial(tests.of_confounder, confounder, scoring) for confounder in confounders),
        *(functools.partial(tests.of_pair, *pair) for pair in pairs),
        lambda: scoring.against(confounders) if pairs else None,
        lambda: scoring.of(np.arange(len(groups))),
    ]
    *outcomes, together, scores = [step() for step in track(steps)]
    adjusted = holm([outcome.p_value for outcome in outcomes], weights).tolist()
    outcomes = [
        replace(outcome, p_adjusted=p, detected=p <= significance)
        for outcome, p in zip(outcomes, adjusted, strict=True)
    ]
    interactions = [tests.conclude_pair(*both) for both in zip(pairs, outcomes[len(confounders) :], strict=True)]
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
        scores=scores,
        confounders={
            confounder.name: tests.conclude(confounder, finding, interactions)
            for confounder, finding in zip(confounders, outcomes, strict=False)
        },
        interactions=interactions,
        together=together,
    )


def canonical_order(
    columns: np.ndarray, label: Variable, confounders: Sequence[Variable], groups: np.ndarray, seed: int
) -> np.ndarray:
    """A random order that the rows' contents decide, so that no draw depends on how the table was sorted or scaled.

    `columns` is the (rows, columns) output of the model, and `groups` numbers the rows from 0.
    """
    rng = np.random.default_rng(seed)
    key = np.tanh(standardise(as_matrix(columns, "prediction")) + 0.5).sum(axis=1)
    for variable in (label, *sorted(confounders, key=lambda confounder: confounder.name)):
        rows = recorded(variable)
        if len(rows):
            key[rows] += rng.normal() * (standardise(variable.values[rows, None]).sum(axis=1) + np.pi)
    of_group = np.bincount(groups, key)[groups]
    return rng.permutation(np.argsort(key) if groups.max() + 1 == len(key) else np.lexsort((key, groups, of_group)))


class _Tests(NamedTuple):
    audited: Audited
    label: Variable
    groups: np.ndarray
    permutations: int
    level: float  # The p-value that is sure to survive the correction.
    seed: int

    def of_confounder(self, confounder: Variable, scoring: Scoring) -> Finding:
        columns, label, groups = self.audited.columns, self.label, self.groups
        rows = recorded(confounder)
        test, control = self._test(columns, confounder), scoring.against([confounder])
        finding = Finding(
            p_value=test.p_value if np.ptp(columns, axis=0).any() else np.nan,
            shape=test.shape,
            rows=len(rows),
            groups=_count(groups[rows]),
            inseparable=inseparable(label, confounder),
            overlap=overlap(confounder.take(rows), label.take(rows)) if len(rows) else None,
            baseline=control.baseline,
            matched=control.matched,
            strata=scoring.by_stratum(confounder, np.arange(len(groups))),
        )
        if not finding.tested:
            return finding
        limit = int(np.clip(_DCOR_NUMBERS // columns.shape[1], 2000, DCOR_ROWS))
        some = rows[sample_rows(len(rows), limit, self.seed)]
        within = dcor2_within(columns[some], pool_rare(confounder).take(some), label.take(some), groups=groups[some])
        finding = replace(finding, dcor2=within.mean, dcor2_by_label=within.by_label, dcor2_rows=len(some))
        if self.audited.score is None:
            return replace(finding, probe=confounder_probe(columns, confounder, label, groups, seed=self.seed))
        profile, correlation, slope, curved = self._effects(self.audited.score, confounder)
        shape = "curve" if curved else test.shape
        return replace(finding, shape=shape, profile=profile, partial_correlation=correlation, slope=slope)

    def of_pair(self, first: Variable, second: Variable) -> Interaction:
        rows = recorded(first, second)
        return Interaction(
            confounders=(first.name, second.name),
            rows=len(rows),
            groups=_count(self.groups[rows]),
            p_value=interaction_test(self.audited.columns, first, second, self.label, self.groups, seed=self.seed),
        )

    def conclude_pair(self, pair: tuple[Variable, Variable], found: Interaction) -> Interaction:
        if found.detected and self.audited.score is not None:
            found = replace(found, profile=self._effects(self.audited.score, combinations_of(*pair)).profile)
        return replace(found, verdict=verdict.of_pair(found, self.label.name, self.audited.score_name))

    def conclude(self, confounder: Variable, finding: Finding, interactions: Sequence[Interaction]) -> Finding:
        """Adds the verdict. One that is not detected is cleared only if the test could have detected it."""
        name = confounder.name
        shared = [pair for pair in interactions if pair.detected and name in pair.confounders]
        if shared and not finding.detected:
            pair = min(shared, key=lambda pair: pair.p_adjusted)
            return replace(finding, detected=True, p_adjusted=pair.p_adjusted, verdict=verdict.only_with(name, pair))
        if not finding.detected and (reason := self._obstacle(confounder, finding)):
            return replace(finding, p_value=np.nan, p_adjusted=np.nan, verdict=verdict.untested(name, reason))
        return replace(finding, verdict=verdict.of_confounder(name, finding, self.label.name, self.audited.score_name))

    def _obstacle(self, confounder: Variable, finding: Finding) -> str | None:
        """Why the test could not have detected a dependence, however strong."""
        if finding.rows < _FEWEST_ROWS:
            return f"It is recorded in too few of these rows: {finding.rows}."
        if finding.inseparable:
            return finding.inseparable
        if not np.ptp(self.audited.columns, axis=0).any():
            return "The model's output is the same in every row."
        if not finding.tested:
            return "It does not vary among rows of the same label."
        rows, pooled = recorded(confounder), pool_rare(confounder)
        if confounder.levels is not None and finding.groups <= len(confounder.levels):
            categories = _count(confounder.values[rows].astype(int))
            if len(np.unique(self.groups[rows] * len(confounder.levels) + confounder.values[rows])) == categories:
                return (
                    "Each of its categories lies in one group, so its effect cannot be told from chance differences "
                    "between groups. Pass a finer --group, such as the patient, or --group=none."
                )
        if finding.groups < _AMPLE_GROUPS + 5 * len(pooled.levels or ()):
            # The strongest dependence there is: an output that is the confounder itself.
            itself = np.nan_to_num(pooled.values)
            if self._test(itself, confounder).p_value > self.level:
                return (
                    f"With only {finding.groups} independent groups, even an output that copied it would not be "
                    "significant."
                )
        return None

    def _test(self, columns: np.ndarray, confounder: Variable) -> Independence:
        return independence_test(
            columns, confounder, self.label, self.groups, permutations=self.permutations, seed=self.seed
        )

    def _effects(self, score: np.ndarray, confounder: Variable) -> Effects:
        rows = recorded(confounder)
        return effects(
            score[rows], confounder.take(rows), self.label.take(rows), as_groups(self.groups[rows], len(rows))
        )


def _count(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
