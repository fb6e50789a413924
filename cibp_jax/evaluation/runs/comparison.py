"""Methods against one another, on the same held-out rows."""

import functools
from collections.abc import Mapping

import numpy as np

from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.audit import strata_of
from cibp_jax.evaluation.cross_validation import widened
from cibp_jax.evaluation.delong import delong_test
from cibp_jax.evaluation.independence import holm
from cibp_jax.evaluation.metrics import AucTest, Pair
from cibp_jax.evaluation.runs.performance import matched_among
from cibp_jax.evaluation.runs.predictions import held_out, scored_predictions
from cibp_jax.evaluation.scores import Predictions, paired_difference
from cibp_jax.evaluation.strata import rows_by_level


def compare(arrays: Mapping[str, Arrays], reference: str, dataset: Dataset, folds: list[Fold]) -> tuple[Pair, ...]:
    """Each model's mean prediction against that of `reference`, on each held-out set."""
    others = [name for name in arrays if name != reference]
    pairs: list[Pair] = []
    for test in held_out(folds[0]):
        # A method whose runs all diverged in one fold lacks that fold's rows.
        shared = functools.reduce(np.intersect1d, (own[f"{test}/rows"] for own in arrays.values()))
        found = []
        for subset, rows in _subsets(dataset, shared).items():
            label, groups = dataset.label.take(rows), dataset.groups[rows]
            first, *rest = (scored_predictions(arrays[name], test, rows) for name in (reference, *others))
            for name, second, delong in zip(others, rest, _auc_tests(dataset, rows, first, rest), strict=True):
                difference = widened(
                    paired_difference(label, first, second, groups), len(folds) if test == "test" else 1
                )
                found.append(Pair(name, test, subset, len(rows), difference, delong))
        pairs += sorted(found, key=lambda pair: others.index(pair.method))
    return tuple(pairs)


def _auc_tests(dataset: Dataset, rows: np.ndarray, first: Predictions, rest: list[Predictions]) -> list[AucTest | None]:
    if len(dataset.label.levels or ()) != 2:
        return [None] * len(rest)
    reference, *scores = (np.asarray(each.probabilities)[:, 1] for each in (first, *rest))
    tests = [delong_test(dataset.label.values[rows] == 1, reference, score, dataset.groups[rows]) for score in scores]
    adjusted = holm([test.p_value for test in tests])
    return [AucTest(*test, p_adjusted) for test, p_adjusted in zip(tests, adjusted, strict=True)]


def _subsets(dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """All rows, the matched rows, and the matched rows in each half of a confounder that has two strata."""
    subsets = {"all": rows, "matched": matched_among(dataset, rows)}
    for strata in (strata_of(confounder.take(rows)) for confounder in dataset.confounders):
        if len(strata.levels or ()) == 2:
            for level, part in rows_by_level(strata):
                subsets[f"matched, {strata.name} {level}"] = np.intersect1d(rows[part], subsets["matched"])
    return {name: subset for name, subset in subsets.items() if len(subset)}
