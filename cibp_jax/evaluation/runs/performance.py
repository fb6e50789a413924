"""How well a trained method predicts held-out rows, and how much it leans on the confounders.

The arrays are "SET/rows", "SET/prediction" and "SET/probabilities" of the mean prediction, and "SET/aligned" where
the folds' models were put on one scale. Unless the inputs are a table, they include the best run's "saliency",
"weighted_saliency" and "mean_input", and its "tsne", "tsne/label" and "tsne/INDEX" for each confounder.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.data.scaling import problem_of_fold
from cibp_jax.engine.plan import criterion
from cibp_jax.engine.threads import for_each_run
from cibp_jax.engine.trained import Run, Trained
from cibp_jax.evaluation.analysis import Analysis, Arrays
from cibp_jax.evaluation.audit import from_predictions, run_audit, strata_of
from cibp_jax.evaluation.cross_validation import over_folds
from cibp_jax.evaluation.curves import curves
from cibp_jax.evaluation.dependence import dcor2_within
from cibp_jax.evaluation.findings import AuditResult, StratumScores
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
from cibp_jax.evaluation.runs import inside
from cibp_jax.evaluation.runs.predictions import (
    Output,
    aligned,
    aligned_values,
    confounders_of,
    held_out,
    input_blocks,
    pooled,
    pooled_arrays,
    predict_reference,
    scored_predictions,
    values_of,
)
from cibp_jax.evaluation.scores import Predictions, cell_scores, headline, scores, scores_with_intervals
from cibp_jax.evaluation.seeds import mean_of, median_of, worst_of
from cibp_jax.evaluation.strata import pool_rare, rows_by_level, sample_rows

FEATURE_ROWS = 4000  # Of each test set and fold, for statistics that compare every row with every other.


class _Measured(NamedTuple):
    """One run on one held-out set."""

    output: Output
    dependence: dict[str, ConfounderFigures]  # Of its features on each confounder.


def analyse(trained: Trained, dataset: Dataset, folds: list[Fold]) -> Analysis[Performance]:
    finished = [run for run in trained.runs if run.status == "done"]
    tests = {}
    arrays: dict[str, np.ndarray] = {}
    by_setting = _grouped(finished, lambda run: tuple(run.setting.items()))
    swept: dict[tuple, dict[str, OverSeeds]] = {setting: {} for setting in by_setting}
    for name in held_out(folds[0]):
        outputs = for_each_run(functools.partial(_output, trained, dataset, folds, name), finished)
        arrays |= pooled_arrays(name, [outputs[run.index].output for run in trained.chosen])
        rows = arrays[f"{name}/rows"]
        scorer = _SeedScorer(dataset, outputs, matched_among(dataset, rows))
        seeds = scorer.by_seed(trained.chosen)
        tests[name] = HeldOut(*_summarised(seeds), len(rows), seeds, audit_held_out(arrays, name, dataset, folds))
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
    rows = arrays[f"{next(iter(tests))}/rows"]
    predictions = scored_predictions(arrays, next(iter(tests)), rows)
    features, pictures = _look_inside(trained, dataset, folds)
    performance = Performance(
        headline=headline(dataset.label),
        tests=tests,
        sweep=sweep,
        features=features,
        feature_rows=FEATURE_ROWS,
        curves=tuple(curves(dataset.label.take(rows), predictions, confounders_of(dataset, rows))),
        by_partition=_by_partition(dataset, rows, predictions),
        importance=inside.importance(trained, dataset, folds),
    )
    return Analysis(performance, arrays | pictures)


def audit_held_out(arrays: Arrays, test: str, dataset: Dataset, folds: list[Fold]) -> AuditResult:
    """The audit of saved predictions. The intervals of scores allow for folds that train on each other's test rows."""
    rows = arrays[f"{test}/rows"]
    label, predictions = dataset.label.take(rows), scored_predictions(arrays, test, rows)
    audited = from_predictions(label, predictions)
    if not label.categorical:  # Errors are those of the amounts as they were predicted.
        audited = from_predictions(label, Predictions(aligned_values(arrays, test, rows)))._replace(
            predictions=predictions
        )
    audit = run_audit(audited, label, confounders_of(dataset, rows), dataset.groups[rows])
    return _widened(audit, len(folds) if test == "test" else 1)


def _widened(part: Any, folds: int) -> Any:
    """An audit or any part of it, with all its `scores` as `over_folds` gives them."""
    if isinstance(part, list):
        return [_widened(item, folds) for item in part]
    if isinstance(part, dict):
        return {key: _widened(item, folds) for key, item in part.items()}
    if not dataclasses.is_dataclass(part) or isinstance(part, type):
        return part
    fields = _widened(vars(part), folds)
    if fields.get("scores"):
        fields["scores"] = over_folds(fields["scores"], folds)
    return dataclasses.replace(part, **fields)


def _by_partition(dataset: Dataset, rows: np.ndarray, predictions: Predictions) -> tuple[StratumScores, ...]:
    label, groups = dataset.label.take(rows), dataset.groups[rows]
    return tuple(
        StratumScores(name, len(own), scores_with_intervals(label.take(own), predictions.take(own), groups[own]))
        for name, own in (rows_by_level(pool_rare(dataset.partition).take(rows)) if dataset.partition else ())
    )


class _SeedScorer(NamedTuple):
    """Scores runs on one held-out set, with the same matched rows for all."""

    dataset: Dataset
    outputs: Mapping[int, _Measured]
    matched: np.ndarray

    def by_seed(self, runs: Sequence[Run]) -> list[SeedFigures]:
        return [self._figures(seed, own) for seed, own in _grouped(runs, lambda run: run.seed).items()]

    def _figures(self, seed: int, runs: Sequence[Run]) -> SeedFigures:
        outputs = [self.outputs[run.index] for run in runs]
        rows, predictions = pooled([each.output for each in outputs])
        if (common := aligned([each.output for each in outputs])) is not None:
            predictions = predictions._replace(probabilities=common.probabilities)
        label, matched = self.dataset.label.take(rows), np.flatnonzero(np.isin(rows, self.matched))
        confounders = {}
        for confounder in confounders_of(self.dataset, rows):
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


def _grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def matched_among(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    if not dataset.confounders or not len(rows):
        return rows[:0]
    return rows[matched_rows(dataset.label.take(rows), confounders_of(dataset, rows))]


def _apply(trained: Trained, run: Run, dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The run's outputs for `rows`, and its features for `sample_rows` of them."""
    sampled = rows[sample_rows(len(rows), FEATURE_ROWS)]
    values, features = [], []
    for block in input_blocks(dataset, rows):
        result = trained.apply(run, dataset.inputs[block], confounders_of(dataset, block))
        values.append(values_of(result))
        features.append(result["features"][np.isin(block, sampled)])
    return np.concatenate(values), np.concatenate(features)


def _output(trained: Trained, dataset: Dataset, folds: list[Fold], test: str, run: Run) -> _Measured:
    rows = held_out(folds[run.fold])[test]
    values, features = _apply(trained, run, dataset, rows)
    sampled = rows[sample_rows(len(rows), FEATURE_ROWS)]
    dependence = {}
    for confounder in confounders_of(dataset, sampled):
        within = dcor2_within(features, pool_rare(confounder), dataset.label.take(sampled))
        dependence[confounder.name] = ConfounderFigures(within.mean, within.by_label)
    problem = problem_of_fold(trained.problem, dataset, folds[run.fold].train)
    return _Measured(Output(rows, values, problem, predict_reference(trained, run, dataset)), dependence)


def _look_inside(trained: Trained, dataset: Dataset, folds: list[Fold]) -> tuple[dict[str, FeatureContent], Arrays]:
    """The slower measures, of the best run alone, on held-out rows of its own fold."""
    is_table = inside.feature_names(dataset) is not None
    arrays = {} if is_table else inside.saliency(trained, dataset, folds)
    if not dataset.confounders:
        return {}, arrays
    rows = next(iter(held_out(folds[trained.best.fold]).values()))
    rows = rows[sample_rows(len(rows), FEATURE_ROWS)]
    _, features = _apply(trained, trained.best, dataset, rows)
    return inside.feature_content(features, dataset, rows), arrays if is_table else arrays | inside.layout(
        features, dataset, rows
    )
