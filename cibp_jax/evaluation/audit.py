"""Everything that an audit measures, for the predictions or embeddings of any model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.data.overlap import inseparable
from cibp_jax.evaluation.dependence import dcor2_within
from cibp_jax.evaluation.effects import effects, overlap
from cibp_jax.evaluation.independence import holm, independence_test
from cibp_jax.evaluation.matching import CALIPER, imbalance, matched_rows
from cibp_jax.evaluation.probes import confounder_baseline, confounder_probe
from cibp_jax.evaluation.records import jsonable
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
) -> dict[str, Any]:
    """The audit as plain JSON values. docs/audit.md describes them."""
    groups = as_groups(groups, len(label.values))
    permutations = max(permutations, _DRAWS_FOR_EACH_CONFOUNDER * len(confounders))
    scoring = _Scoring(audited.predictions, label, groups, caliper, seed)
    findings = {
        confounder.name: _dependence(audited, confounder, label, groups, permutations, seed)
        | scoring.against([confounder])
        for confounder in confounders
    }
    for finding, adjusted in zip(findings.values(), holm([f["p_value"] for f in findings.values()]), strict=True):
        finding |= {"p_adjusted": adjusted, "detected": bool(adjusted <= significance)}
    result = jsonable(
        {
            "label": label.name,
            "classes": label.levels,
            "score_name": audited.score_name,
            "rows": len(groups),
            "groups": groups.max() + 1,
            "permutations": permutations,
            "significance": significance,
            "caliper": caliper,
            "headline": headline(label),
            "scores": scoring.of(np.arange(len(groups))),
            "confounders": findings,
            "together": scoring.against(confounders) if len(confounders) > 1 else None,
        }
    )
    for name, finding in result["confounders"].items():
        finding["verdict"] = verdict(name, finding, result)
    return result


def _dependence(
    audited: Audited, confounder: Variable, label: Variable, groups: np.ndarray, permutations: int, seed: int
) -> dict[str, Any]:
    rows = recorded(confounder)
    problem = inseparable(label, confounder)
    test = independence_test(audited.columns, confounder, label, groups, permutations=permutations, seed=seed)
    finding: dict[str, Any] = {
        **test._asdict(),
        "dcor2": np.nan,
        "rows": len(rows),
        "groups": len(np.unique(groups[rows])),
        "inseparable": problem,
    }
    if len(rows):
        finding["overlap"] = overlap(confounder.take(rows), label.take(rows))
    if np.isnan(test.p_value):
        return finding
    limit = int(np.clip(_DCOR_NUMBERS // audited.columns.shape[1], 2000, DCOR_ROWS))
    some = rows[sample_rows(len(rows), limit, seed)]
    within = dcor2_within(audited.columns[some], pool_rare(confounder).take(some), label.take(some))
    finding |= {"dcor2": within.mean, "dcor2_by_label": within.by_label, "dcor2_rows": len(some)}
    if audited.score is None:
        return finding | {"probe": confounder_probe(audited.columns, confounder, label, groups, seed=seed)._asdict()}
    kept_groups = as_groups(groups[rows], len(rows))
    return finding | effects(audited.score[rows], confounder.take(rows), label.take(rows), kept_groups)


class _Scoring(NamedTuple):
    predictions: Predictions | None
    label: Variable
    groups: np.ndarray
    caliper: float
    seed: int

    def of(self, rows: np.ndarray) -> dict[str, Any] | None:
        if self.predictions is None or not len(rows):
            return None
        label, predictions = self.label.take(rows), self.predictions.take(rows)
        found = scores_with_intervals(label, predictions, self.groups[rows], seed=self.seed)
        # With no mistakes every resample agrees, however few the rows. That is no evidence of certainty.
        unknown = {"low": np.nan, "high": np.nan}
        return {name: score | unknown if score["low"] == score["high"] else score for name, score in found.items()}

    def against(self, confounders: Sequence[Variable]) -> dict[str, Any]:
        """What the confounders predict on their own, and the model's scores once they cannot help."""
        guesses = confounder_baseline(self.label, confounders, self.groups, seed=self.seed)
        result: dict[str, Any] = {"baseline": self._replace(predictions=guesses).of(np.arange(len(self.groups)))}
        if self.predictions is None:
            return result
        matched = matched_rows(self.label, confounders, self.caliper, self.seed)
        # Balance is judged between the same sets of rows that were matched.
        label = self.label if len(confounders) == 1 else stratify(self.label, 3)
        result["matched"] = {
            "rows": len(matched),
            "scores": self.of(matched),
            "imbalance": {
                confounder.name: {
                    "before": imbalance(label, confounder),
                    "after": imbalance(label, confounder, matched),
                }
                for confounder in map(pool_rare, confounders)
            },
        }
        if len(confounders) == 1:
            strata = strata_of(confounders[0])
            result["strata"] = self._by_stratum(strata, np.arange(len(self.groups)))
            result["matched"]["strata"] = self._by_stratum(strata, matched)
        return result

    def _by_stratum(self, strata: Variable, rows: np.ndarray) -> list[dict[str, Any]]:
        parts = rows_by_level(strata.take(rows))
        return [{"stratum": name, "rows": len(part), "scores": self.of(rows[part])} for name, part in parts]
