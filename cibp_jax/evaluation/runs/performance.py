"""How well a trained method predicts held-out rows, and how much it leans on the confounders.

`analyse` gives these metrics, with None for whatever the rows do not define:

    headline     "balanced_accuracy" or "mae"
    tests        {set: {rows, seeds: [{seed, runs, rows, **figures}], median: figures, worst: figures, audit}}
                 The sets are "test", "test_…", or "validation" when the split has no test rows. `audit` is of the
                 chosen runs' mean prediction, which is what `predict` gives.
    sweep        [{setting, criterion, chosen, tests: {set: {median, worst}}}], if more than one setting was tried
    features     {confounder: {probe, mutual_information}} of the best run

    figures      {scores: {accuracy, balanced_accuracy, precision, recall, f1, auc | mae, rmse, signed_error, r2},
                  matched: scores on the rows matched for all confounders,
                  confounders: {name: {dcor2, dcor2_by_label, mean_cell_accuracy, worst_cell_accuracy
                                       | signed_error: {stratum: mean}, error_gap}}}

A seed's predictions are pooled over its folds. Its features never are: each fold has its own feature space, so dcor²
is measured in each and then averaged.

The arrays are "SET/rows", "SET/prediction" and "SET/probabilities" of the mean prediction, and the best run's
"saliency", "weighted_saliency", "mean_input", "tsne", "tsne/label" and "tsne/INDEX" for each confounder.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.evaluation.analysis import Analysis
from cibp_jax.evaluation.audit import from_predictions, run_audit, strata_of
from cibp_jax.evaluation.conditioning import principal_components
from cibp_jax.evaluation.delong import delong_test
from cibp_jax.evaluation.dependence import dcor2_within, mutual_information_within
from cibp_jax.evaluation.independence import holm
from cibp_jax.evaluation.matching import matched_rows
from cibp_jax.evaluation.probes import confounder_probe
from cibp_jax.evaluation.records import jsonable
from cibp_jax.evaluation.runs.threads import for_each_run
from cibp_jax.evaluation.scores import Predictions, cell_accuracies, headline, paired_difference, scores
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
    dependence: dict[str, Any]  # Of its features on each confounder.


def analyse(trained: Trained, dataset: Dataset, folds: list[Fold]) -> Analysis:
    finished = [run for run in trained.runs if run.status == "done"]
    tests = {}
    arrays: dict[str, np.ndarray] = {}
    by_setting = _grouped(finished, lambda run: tuple(run.setting.items()))
    swept: dict[Any, dict[str, Any]] = {setting: {} for setting in by_setting}
    for name in _held_out(folds[0]):
        outputs = for_each_run(functools.partial(_output, trained, dataset, folds, name), finished)
        rows, predictions = _pooled([outputs[run.index] for run in trained.chosen], trained.problem)
        label, confounders = dataset.label.take(rows), _taken(dataset.confounders, rows)
        scorer = _SeedScorer(dataset, trained.problem, outputs, _matched(dataset, rows))
        audit = run_audit(from_predictions(label, predictions), label, confounders, dataset.groups[rows])
        tests[name] = {"rows": len(rows), **scorer.over_seeds(trained.chosen), "audit": audit}
        arrays |= {f"{name}/rows": rows, f"{name}/prediction": predictions.values}
        if predictions.probabilities is not None:
            arrays[f"{name}/probabilities"] = predictions.probabilities
        for setting, runs in by_setting.items() if len(by_setting) > 1 else ():
            swept[setting][name] = {key: value for key, value in scorer.over_seeds(runs).items() if key != "seeds"}
    chosen = {run.index for run in trained.chosen}
    sweep = [
        {
            "setting": dict(setting),
            "criterion": np.median([run.criterion for run in runs]),
            "chosen": any(run.index in chosen for run in runs),
            "tests": swept[setting],
        }
        for setting, runs in by_setting.items()
        if swept[setting]
    ]
    features, pictures = _look_inside(trained, dataset, next(iter(_held_out(folds[trained.best.fold]).values())))
    metrics = {"headline": headline(dataset.label), "tests": tests, "sweep": sweep, "features": features}
    return Analysis(jsonable(metrics | {"feature_rows": FEATURE_ROWS}), arrays | pictures)


def compare(analyses: Mapping[str, Analysis], dataset: Dataset, folds: list[Fold]) -> dict[str, Any]:
    """Each method's mean prediction against that of `plain`, or of the first method, on the same rows.

    Gives {reference, pairs: [{method, test, subset, rows, difference, delong}]}; `delong` needs two classes.
    """
    if len(analyses) < 2:
        return {}
    reference = "plain" if "plain" in analyses else next(iter(analyses))
    pairs = []
    for test, name in itertools.product(_held_out(folds[0]), (name for name in analyses if name != reference)):
        both = [analyses[method].arrays for method in (reference, name)]
        shared = np.intersect1d(both[0][f"{test}/rows"], both[1][f"{test}/rows"])
        for subset, rows in _subsets(dataset, shared).items():
            label, groups = dataset.label.take(rows), dataset.groups[rows]
            first, second = (_saved(arrays, test, rows) for arrays in both)
            pair = {"method": name, "test": test, "subset": subset, "rows": len(rows)}
            pair["difference"] = paired_difference(label, first, second, groups)
            if first.probabilities is not None and second.probabilities is not None and len(label.levels or ()) == 2:
                result = delong_test(label.values == 1, first.probabilities[:, 1], second.probabilities[:, 1], groups)
                pair["delong"] = result._asdict()
            pairs.append(pair)
    tested: list[Any] = [pair for pair in pairs if "delong" in pair]
    for family in _grouped(tested, lambda pair: (pair["test"], pair["subset"])).values():
        for member, adjusted in zip(family, holm([pair["delong"]["p_value"] for pair in family]), strict=True):
            member["delong"]["p_adjusted"] = adjusted
    return jsonable({"reference": reference, "pairs": pairs})


class _SeedScorer(NamedTuple):
    """Scores runs on one held-out set, with the same matched rows for all."""

    dataset: Dataset
    problem: Problem
    outputs: Mapping[int, _Output]
    matched: np.ndarray

    def over_seeds(self, runs: Sequence[Run]) -> dict[str, Any]:
        by_seed = _grouped(runs, lambda run: run.seed)
        figures, seeds = [], []
        for seed, own in by_seed.items():
            outputs = [self.outputs[run.index] for run in own]
            rows, predictions = _pooled(outputs, self.problem)
            figures.append(self._figures(rows, predictions, mean_of([output.dependence for output in outputs])))
            seeds.append({"seed": seed, "runs": [run.index for run in own], "rows": len(rows), **figures[-1]})
        return {"seeds": seeds, "median": median_of(figures), "worst": worst_of(figures)}

    def _figures(self, rows: np.ndarray, predictions: Predictions, dependence: dict[str, Any]) -> dict[str, Any]:
        label = self.dataset.label.take(rows)
        matched = np.flatnonzero(np.isin(rows, self.matched))
        return {
            "scores": scores(label, predictions),
            "matched": scores(label.take(matched), predictions.take(matched)) if len(matched) else {},
            "confounders": {
                confounder.name: dependence[confounder.name] | _evenness(label, predictions, strata_of(confounder))
                for confounder in _taken(self.dataset.confounders, rows)
            },
        }


def _evenness(label: Variable, predictions: Predictions, strata: Variable) -> dict[str, Any]:
    if label.categorical:
        cells = cell_accuracies(label, predictions, strata)
        return {"mean_cell_accuracy": cells.mean(), "worst_cell_accuracy": cells.min()}
    errors = {name: np.mean(predictions.values[rows] - label.values[rows]) for name, rows in rows_by_level(strata)}
    return {"signed_error": errors, "error_gap": np.ptp(list(errors.values())) if len(errors) > 1 else np.nan}


def _held_out(fold: Fold) -> dict[str, np.ndarray]:
    return fold.tests or {"validation": fold.val}


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _taken(variables: Sequence[Variable], rows: np.ndarray) -> tuple[Variable, ...]:
    return tuple(variable.take(rows) for variable in variables)


def _matched(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    if not dataset.confounders or not len(rows):
        return rows[:0]
    return rows[matched_rows(dataset.label.take(rows), _taken(dataset.confounders, rows))]


def _subsets(dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """All rows, the matched rows, and the matched rows in each half of a confounder that has two strata."""
    subsets = {"all": rows, "matched": _matched(dataset, rows)}
    for strata in map(strata_of, _taken(dataset.confounders, rows)):
        if len(strata.levels or ()) == 2:
            for level, part in rows_by_level(strata):
                subsets[f"matched, {strata.name} {level}"] = np.intersect1d(rows[part], subsets["matched"])
    return {name: subset for name, subset in subsets.items() if len(subset)}


def _saved(arrays: Mapping[str, np.ndarray], test: str, rows: np.ndarray) -> Predictions:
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
    rows = _held_out(folds[run.fold])[test]
    values, features = _apply(trained, run, dataset, rows)
    sampled = rows[sample_rows(len(rows), FEATURE_ROWS)]
    dependence = {}
    for confounder in _taken(dataset.confounders, sampled):
        within = dcor2_within(features, pool_rare(confounder), dataset.label.take(sampled))
        dependence[confounder.name] = {"dcor2": within.mean, "dcor2_by_label": within.by_label}
    return _Output(rows, values, dependence)


def _pooled(outputs: Sequence[_Output], problem: Problem) -> tuple[np.ndarray, Predictions]:
    """Every row that some run predicted, in order, with the mean of its predictions."""
    rows, counts = np.unique(np.concatenate([output.rows for output in outputs]), return_counts=True)
    mean = np.zeros((len(rows), outputs[0].values.shape[1]))
    for output in outputs:
        mean[np.searchsorted(rows, output.rows)] += output.values
    mean /= counts[:, None]
    return rows, Predictions(problem.decide(mean), mean) if problem.classes else Predictions(mean[:, 0])


def _look_inside(trained: Trained, dataset: Dataset, rows: np.ndarray) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The slower measures, of the best run alone, on held-out `rows` of its own fold."""
    shown = rows[sample_rows(len(rows), int(np.clip(_BLOCK_BYTES // 16 // dataset.inputs[0].size, 16, _SALIENCY_ROWS)))]
    inputs = dataset.inputs[shown]
    gradients = trained.input_gradients(trained.best, inputs, _taken(dataset.confounders, shown))
    arrays = {"saliency": saliency_map(gradients), "mean_input": inputs.mean(axis=0, dtype=np.float64)}
    arrays["weighted_saliency"] = weighted_by_variation(arrays["saliency"], inputs)
    measures: dict[str, Any] = {}
    if dataset.confounders:
        _, features = _apply(trained, trained.best, dataset, rows)
        rows = rows[sample_rows(len(rows), FEATURE_ROWS)]
        label, drawn = dataset.label.take(rows), sample_rows(len(rows), _TSNE_ROWS)
        leading = principal_components(np.asarray(features, np.float64), _INFORMATION_COMPONENTS)
        arrays |= {"tsne": tsne(features[drawn]), "tsne/label": label.values[drawn]}
        for index, confounder in enumerate(_taken(dataset.confounders, rows)):
            arrays[f"tsne/{index}"] = confounder.values[drawn]
            measures[confounder.name] = {
                "levels": confounder.levels,
                "probe": confounder_probe(features, pool_rare(confounder), label, dataset.groups[rows])._asdict(),
                "mutual_information": mutual_information_within(leading, confounder, label).mean,
            }
    return measures, {name: array.astype(np.float32) for name, array in arrays.items()}
