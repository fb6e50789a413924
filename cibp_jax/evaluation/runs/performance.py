"""How well a trained method predicts held-out rows, and how much it leans on the confounders.

The arrays are "SET/rows", "SET/prediction" and "SET/probabilities" of the mean prediction, and the best run's
"saliency", "weighted_saliency", "mean_input", "tsne", "tsne/label" and "tsne/INDEX" for each confounder.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.engine.plan import criterion
from cibp_jax.evaluation.analysis import Analysis, Arrays
from cibp_jax.evaluation.audit import from_predictions, run_audit, strata_of
from cibp_jax.evaluation.conditioning import principal_components
from cibp_jax.evaluation.dependence import dcor2_within, mutual_information_within
from cibp_jax.evaluation.matching import matched_rows
from cibp_jax.evaluation.metrics import (
    ConfounderFigures,
    FeatureContent,
    Figures,
    HeldOut,
    OverSeeds,
    Performance,
    SeedFigures,
    SweptSetting,
)
from cibp_jax.evaluation.probes import confounder_probe
from cibp_jax.evaluation.runs.threads import for_each_run
from cibp_jax.evaluation.scores import Predictions, cell_scores, headline, scores
from cibp_jax.evaluation.seeds import mean_of, median_of, worst_of
from cibp_jax.evaluation.strata import pool_rare, rows_by_level, sample_rows
from cibp_jax.evaluation.views import saliency_map, tsne, weighted_by_variation
from cibp_jax.protocol import Problem

if TYPE_CHECKING:
    from cibp_jax.engine.trained import Run, Trained

FEATURE_ROWS = 4000  # Of each test set and fold, for statistics that compare every row with every other.
_TSNE_ROWS = 400
_SALIENCY_ROWS = 256
_INFORMATION_COMPONENTS = 4
_BLOCK_BYTES = 2**26


class _Output(NamedTuple):
    """What one run gave on one held-out set."""

    rows: np.ndarray
    values: np.ndarray  # (rows, classes) probabilities, or (rows, 1) amounts
    dependence: dict[str, ConfounderFigures]  # Of its features on each confounder.


def analyse(trained: Trained, dataset: Dataset, folds: list[Fold]) -> Analysis[Performance]:
    finished = [run for run in trained.runs if run.status == "done"]
    tests = {}
    arrays: dict[str, np.ndarray] = {}
    by_setting = _grouped(finished, lambda run: tuple(run.setting.items()))
    swept: dict[tuple, dict[str, OverSeeds]] = {setting: {} for setting in by_setting}
    for name in held_out(folds[0]):
        outputs = for_each_run(functools.partial(_output, trained, dataset, folds, name), finished)
        rows, predictions = _pooled([outputs[run.index] for run in trained.chosen], trained.problem)
        label, confounders = dataset.label.take(rows), _taken(dataset.confounders, rows)
        scorer = _SeedScorer(dataset, trained.problem, outputs, matched_among(dataset, rows))
        audit = run_audit(from_predictions(label, predictions), label, confounders, dataset.groups[rows])
        seeds = scorer.by_seed(trained.chosen)
        tests[name] = HeldOut(*_summarised(seeds), len(rows), seeds, audit)
        arrays |= {f"{name}/rows": rows, f"{name}/prediction": predictions.values}
        if predictions.probabilities is not None:
            arrays[f"{name}/probabilities"] = predictions.probabilities
        for setting, runs in by_setting.items() if len(by_setting) > 1 else ():
            swept[setting][name] = OverSeeds(*_summarised(scorer.by_seed(runs)))
    chosen = {run.index for run in trained.chosen}
    sweep = [
        SweptSetting(
            setting=dict(setting),
            criterion=float(np.median([criterion(run) for run in runs])),
            chosen=any(run.index in chosen for run in runs),
            tests=swept[setting],
        )
        for setting, runs in by_setting.items()
        if swept[setting]
    ]
    features, pictures = _look_inside(trained, dataset, next(iter(held_out(folds[trained.best.fold]).values())))
    return Analysis(Performance(headline(dataset.label), tests, sweep, features, FEATURE_ROWS), arrays | pictures)


class _SeedScorer(NamedTuple):
    """Scores runs on one held-out set, with the same matched rows for all."""

    dataset: Dataset
    problem: Problem
    outputs: Mapping[int, _Output]
    matched: np.ndarray

    def by_seed(self, runs: Sequence[Run]) -> list[SeedFigures]:
        return [self._figures(seed, own) for seed, own in _grouped(runs, lambda run: run.seed).items()]

    def _figures(self, seed: int, runs: Sequence[Run]) -> SeedFigures:
        outputs = [self.outputs[run.index] for run in runs]
        rows, predictions = _pooled(outputs, self.problem)
        label, matched = self.dataset.label.take(rows), np.flatnonzero(np.isin(rows, self.matched))
        confounders = {}
        for confounder in _taken(self.dataset.confounders, rows):
            dependence = mean_of([output.dependence[confounder.name] for output in outputs])
            confounders[confounder.name] = _with_evenness(dependence, label, predictions, strata_of(confounder))
        on_matched = scores(label.take(matched), predictions.take(matched)) if len(matched) else {}
        indices = [run.index for run in runs]
        return SeedFigures(scores(label, predictions), on_matched, confounders, seed, indices, len(rows))


def _summarised(seeds: list[SeedFigures]) -> tuple[Figures, Figures]:
    figures = [Figures(seed.scores, seed.matched, seed.confounders) for seed in seeds]
    return median_of(figures), worst_of(figures)


def _with_evenness(
    figures: ConfounderFigures, label: Variable, predictions: Predictions, strata: Variable
) -> ConfounderFigures:
    if label.categorical:
        cells = cell_scores(label, predictions, strata)
        return replace(
            figures, mean_cell_accuracy=cells.mean, worst_cell_accuracy=cells.worst, worst_cell_rows=cells.worst_rows
        )
    errors = {name: np.mean(predictions.values[rows] - label.values[rows]) for name, rows in rows_by_level(strata)}
    return replace(figures, signed_error=errors, error_gap=np.ptp(list(errors.values())) if len(errors) > 1 else np.nan)


def held_out(fold: Fold) -> dict[str, np.ndarray]:
    return fold.tests or {"validation": fold.val}


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _taken(variables: Sequence[Variable], rows: np.ndarray) -> tuple[Variable, ...]:
    return tuple(variable.take(rows) for variable in variables)


def matched_among(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    if not dataset.confounders or not len(rows):
        return rows[:0]
    return rows[matched_rows(dataset.label.take(rows), _taken(dataset.confounders, rows))]


def saved_predictions(arrays: Arrays, test: str, rows: np.ndarray) -> Predictions:
    saved = Predictions(arrays[f"{test}/prediction"], arrays.get(f"{test}/probabilities"))
    return saved.take(np.searchsorted(arrays[f"{test}/rows"], rows))


def _apply(trained: Trained, run: Run, dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The run's outputs for `rows`, and its features for `sample_rows` of them. Inputs are read a block at a time."""
    sampled = np.isin(np.arange(len(rows)), sample_rows(len(rows), FEATURE_ROWS))
    step = max(1, _BLOCK_BYTES // dataset.inputs[:1].nbytes)
    values, features = [], []
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        result = trained.apply(run, dataset.inputs[block], _taken(dataset.confounders, block))
        values.append(result["probabilities"] if dataset.label.categorical else result["prediction"].reshape(-1, 1))
        features.append(result["features"][sampled[start : start + step]])
    return np.concatenate(values), np.concatenate(features)


def _output(trained: Trained, dataset: Dataset, folds: list[Fold], test: str, run: Run) -> _Output:
    rows = held_out(folds[run.fold])[test]
    values, features = _apply(trained, run, dataset, rows)
    sampled = rows[sample_rows(len(rows), FEATURE_ROWS)]
    dependence = {}
    for confounder in _taken(dataset.confounders, sampled):
        within = dcor2_within(features, pool_rare(confounder), dataset.label.take(sampled))
        dependence[confounder.name] = ConfounderFigures(within.mean, within.by_label)
    return _Output(rows, values, dependence)


def _pooled(outputs: Sequence[_Output], problem: Problem) -> tuple[np.ndarray, Predictions]:
    """Every row that some run predicted, in order, with the mean of its predictions."""
    rows, counts = np.unique(np.concatenate([output.rows for output in outputs]), return_counts=True)
    mean = np.zeros((len(rows), outputs[0].values.shape[1]))
    for output in outputs:
        mean[np.searchsorted(rows, output.rows)] += output.values
    mean /= counts[:, None]
    return rows, Predictions(problem.decide(mean), mean) if problem.classes else Predictions(mean[:, 0])


def _look_inside(trained: Trained, dataset: Dataset, rows: np.ndarray) -> tuple[dict[str, FeatureContent], Arrays]:
    """The slower measures, of the best run alone, on held-out `rows` of its own fold."""
    shown = rows[sample_rows(len(rows), int(np.clip(_BLOCK_BYTES // 16 // dataset.inputs[0].size, 16, _SALIENCY_ROWS)))]
    inputs = dataset.inputs[shown]
    gradients = trained.input_gradients(trained.best, inputs, _taken(dataset.confounders, shown))
    arrays = {"saliency": saliency_map(gradients), "mean_input": inputs.mean(axis=0, dtype=np.float64)}
    arrays["weighted_saliency"] = weighted_by_variation(arrays["saliency"], inputs)
    measures = {}
    if dataset.confounders:
        _, features = _apply(trained, trained.best, dataset, rows)
        rows = rows[sample_rows(len(rows), FEATURE_ROWS)]
        label, drawn = dataset.label.take(rows), sample_rows(len(rows), _TSNE_ROWS)
        leading = principal_components(np.asarray(features, np.float64), _INFORMATION_COMPONENTS)
        arrays |= {"tsne": tsne(features[drawn]), "tsne/label": label.values[drawn]}
        for index, confounder in enumerate(_taken(dataset.confounders, rows)):
            arrays[f"tsne/{index}"] = confounder.values[drawn]
            probe = confounder_probe(features, pool_rare(confounder), label, dataset.groups[rows])
            information = mutual_information_within(leading, confounder, label).mean
            measures[confounder.name] = FeatureContent(confounder.levels, probe, information)
    return measures, {name: array.astype(np.float32) for name, array in arrays.items()}
