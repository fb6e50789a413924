"""The leaderboard's figures for classifiers that were tested on the same rows."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd
from msgspec.structs import asdict

from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.engine.trained import Trained
from cibp_jax.evaluation.dependence import dcor2_within
from cibp_jax.evaluation.findings import Estimate
from cibp_jax.evaluation.records import Record
from cibp_jax.evaluation.scores import Predictions, paired_difference, scores_with_intervals
from cibp_jax.evaluation.strata import sample_rows, stratify

_DEPENDENCE_ROWS = 4000
_FEWEST_IN_CELL = 10
_REVERSED = "test_reversed"


class Reversal(Record):
    """Each seed's accuracy as the confounder's association with the label is reversed."""

    like: list[float]
    accuracy: list[float]
    gap: list[float]


class RunFigures(Record, kw_only=True):
    """What does not need the other methods. dcor² is a mean over the chosen runs, unless it is the worst."""

    dcor2_features: float
    dcor2_scores: float
    dcor2_features_worst: float
    settings: list[dict[str, float]]
    steps: int  # Of the longest run.
    reversed: Reversal | None = None


class Standing(RunFigures):
    """One method's means over seeds, on test rows."""

    balanced_accuracy: Estimate
    mean_cell: Estimate
    against_reference: Estimate | None  # In the mean cell.
    worst_cell: float
    mean_cell_by_seed: list[float]
    worst_cell_by_seed: list[float]


@dataclasses.dataclass(frozen=True)
class Entry:
    """One method's test rows, pooled over folds."""

    correct: np.ndarray  # (seeds, rows)
    classes: np.ndarray
    cells: np.ndarray  # NaN where the confounder is missing.
    groups: np.ndarray
    figures: RunFigures

    @classmethod
    def of(cls, trained: Trained, dataset: Dataset, folds: list[Fold], per_draw: int | None = None) -> Entry:
        """With `per_draw`, each so many folds test all the rows again, and count as one more seed."""
        runs, per_draw = trained.chosen, per_draw or len(folds)
        by_test: dict[str, dict[tuple[int, int], list[pd.Series]]] = {}
        dependence = []
        for run in runs:
            for name, rows in folds[run.fold].tests.items():
                label, confounders = dataset.label.take(rows), [each.take(rows) for each in dataset.confounders]
                outputs = trained.apply(run, dataset.inputs[rows], confounders)
                right = pd.Series(outputs["prediction"] == label.values, rows)
                by_test.setdefault(name, {}).setdefault((run.seed, run.fold // per_draw), []).append(right)
                if name == "test":
                    dependence.append([_dcor2(outputs[key], confounders, label) for key in ("features", "scores")])
        # A seed that diverged in some fold has no prediction for that fold's rows.
        correct = {
            name: np.array([pd.concat(parts).sort_index() for parts in seeds.values() if len(parts) == per_draw])
            for name, seeds in by_test.items()
        }
        reversal = None
        if _REVERSED in correct:
            like, flipped = correct["test"].mean(1), correct[_REVERSED].mean(1)
            reversal = Reversal(like.tolist(), flipped.tolist(), np.abs(like - flipped).tolist())
        figures = RunFigures(
            dcor2_features=np.mean(dependence, 0)[0],
            dcor2_scores=np.mean(dependence, 0)[1],
            dcor2_features_worst=np.max(dependence, 0)[0],
            settings=[run.setting for run in runs],
            steps=max(run.steps for run in trained.runs),
            reversed=reversal,
        )
        rows = np.unique(np.concatenate([fold.tests["test"] for fold in folds]))
        classes, strata = dataset.label.values[rows], stratify(dataset.confounders[0].take(rows), 3)
        cells = classes * len(strata.levels or ()) + strata.values
        return cls(correct["test"], classes, cells, dataset.groups[rows], figures)


def standings(entries: Mapping[str, Entry]) -> dict[str, Standing]:
    """Each entry's figures. The first is the reference for the paired differences."""
    reference = next(iter(entries.values()))
    found = {}
    for name, entry in entries.items():
        cells = _large_only(entry.cells)
        by_cell = np.array([entry.correct[:, cells == cell].mean(1) for cell in np.unique(cells[~np.isnan(cells)])])
        seeds = min(len(entry.correct), len(reference.correct))
        label, before, groups = _as_recall(reference.correct[:seeds], cells, entry.groups)
        after = _as_recall(entry.correct[:seeds], cells, entry.groups)[1]
        found[name] = Standing(
            balanced_accuracy=_mean_recall(entry.correct, entry.classes, entry.groups),
            mean_cell=_mean_recall(entry.correct, cells, entry.groups),
            against_reference=None if entry is reference else paired_difference(label, before, after, groups),
            worst_cell=by_cell.min(0).mean(),
            mean_cell_by_seed=by_cell.mean(0).tolist(),
            worst_cell_by_seed=by_cell.min(0).tolist(),
            **asdict(entry.figures),
        )
    return found


def _dcor2(values: np.ndarray, confounders: list[Variable], label: Variable) -> float:
    some = sample_rows(len(values), _DEPENDENCE_ROWS)
    return max(dcor2_within(values[some], each.take(some), label.take(some)).mean for each in confounders)


def _large_only(cells: np.ndarray) -> np.ndarray:
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    large = values[counts >= _FEWEST_IN_CELL]
    return np.where(np.isin(cells, large), cells, np.nan) if 2 * len(large) > len(values) else cells


def _mean_recall(correct: np.ndarray, cells: np.ndarray, groups: np.ndarray) -> Estimate:
    return scores_with_intervals(*_as_recall(correct, cells, groups))["balanced_accuracy"]


def _as_recall(correct: np.ndarray, cells: np.ndarray, groups: np.ndarray) -> tuple[Variable, Predictions, np.ndarray]:
    """A classification whose balanced accuracy is the mean accuracy over `cells` and seeds."""
    kept = ~np.isnan(cells)
    names, codes = np.unique(cells[kept], return_inverse=True)
    codes = np.tile(codes, len(correct))
    predicted = np.where(correct[:, kept].ravel(), codes, (codes + 1) % len(names))
    label = Variable("cell", codes.astype(np.float64), tuple(map(str, names)))
    return label, Predictions(predicted), np.tile(groups[kept], len(correct))
