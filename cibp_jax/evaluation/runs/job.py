"""Every analysis of a finished job."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext

from msgspec.structs import replace

from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.load import fingerprint
from cibp_jax.data.splits import split_notes
from cibp_jax.engine.threads import meanwhile
from cibp_jax.engine.trained import Trained
from cibp_jax.errors import Caution, as_line
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.cohort import audit_missingness, describe_cohort
from cibp_jax.evaluation.cross_validation import over_folds
from cibp_jax.evaluation.findings import Scores
from cibp_jax.evaluation.metrics import (
    UNADJUSTED,
    Baseline,
    CandidateScore,
    Comparison,
    DataDescription,
    MethodMetrics,
    Metrics,
    Ranking,
    Results,
)
from cibp_jax.evaluation.records import as_saved
from cibp_jax.evaluation.runs import inside, performance
from cibp_jax.evaluation.runs.baselines import fit_unadjusted, predict_from_confounders
from cibp_jax.evaluation.runs.comparison import compare
from cibp_jax.evaluation.runs.predictions import held_out, pooled, predict_held_out
from cibp_jax.evaluation.scores import scores_with_intervals
from cibp_jax.protocol import Problem


def describe_data(name: str, dataset: Dataset, folds: list[Fold], backbone: str | None = None) -> DataDescription:
    known_only = dataclasses.replace(dataset, inputs=dataset.inputs[:1], confounders=dataset.known)
    notes = (*dataset.notes, *split_notes(dataset, folds))
    return DataDescription(
        name=name,
        rows=len(dataset),
        label=dataset.label.name,
        classes=dataset.label.levels,
        confounders=[variable.name for variable in dataset.confounders],
        known=[variable.name for variable in dataset.known],
        known_fingerprint=fingerprint(known_only)["confounders"],
        spec=dataset.spec,
        notes=[as_line(note) for note in notes],
        folds=[
            {"train": len(fold.train), "val": len(fold.val)} | {test: len(rows) for test, rows in fold.tests.items()}
            for fold in folds
        ],
        warnings=tuple(note for note in notes if isinstance(note, Caution)),
        partition=dataset.partition.name if dataset.partition else None,
        backbone=backbone,
    )


def evaluate(metrics: Metrics, trained: Mapping[str, Trained], dataset: Dataset, folds: list[Fold]) -> Results:
    """`metrics`, with each method's analyses, their comparison, the baselines and the cohort filled in."""
    reference = next((name for name in UNADJUSTED if name in trained), next(iter(trained)))
    problem = trained[reference].problem
    needs_baseline = metrics.removes(metrics.lead) and reference not in UNADJUSTED
    # The baseline's fit is mostly large products, and the analyses mostly Python.
    with meanwhile(fit_unadjusted, dataset, folds, problem) if needs_baseline else nullcontext() as linear:
        methods, arrays = _analyses(metrics, trained, dataset, folds)
        confounders_only = _confounders_only(problem, dataset, folds) if dataset.confounders else None
    predicted = {name: arrays[name, "performance"] for name in trained}
    comparison = Comparison()
    if len(trained) > 1:
        comparison = Comparison(reference, compare(predicted, reference, dataset, folds))
    metrics = Metrics(
        data=metrics.data,
        methods=methods,
        comparison=comparison,
        unadjusted=_unadjusted(linear.result(), predicted, dataset, folds) if linear else None,
        confounders_only=confounders_only,
        cohort=tuple(describe_cohort(dataset)),
        missingness=audit_missingness(dataset),
    )
    return Results(as_saved(metrics), arrays)


def _analyses(
    metrics: Metrics, trained: Mapping[str, Trained], dataset: Dataset, folds: list[Fold]
) -> tuple[dict[str, MethodMetrics], dict[tuple[str, str], Arrays]]:
    methods = dict(metrics.methods)
    arrays: dict[tuple[str, str], Arrays] = {}
    samples: dict = {}  # Shared by the methods that have a decoder.
    for name, model in trained.items():
        scores, arrays[name, "performance"] = performance.analyse(model, dataset, folds)
        methods[name] = replace(methods[name], performance=scores, rankings=_rankings(model))
        if model.method.decode is not None:
            from cibp_jax.evaluation.runs import latents

            codes, arrays[name, "latents"] = latents.analyse(model, dataset, folds, samples)
            methods[name] = replace(methods[name], latents=codes)
    return methods, arrays


def _rankings(trained: Trained) -> tuple[Ranking, ...]:
    found = {run.index: [CandidateScore(*each) for each in trained.candidates(run)] for run in trained.chosen}
    return tuple(Ranking(index, candidates) for index, candidates in found.items() if candidates)


def _unadjusted(linear: Trained, predicted: dict[str, Arrays], dataset: Dataset, folds: list[Fold]) -> Baseline:
    test, arrays = next(iter(held_out(folds[0]))), predict_held_out(linear, dataset, folds)
    return Baseline(
        audit=performance.audit_held_out(arrays, test, dataset, folds),
        importance=inside.importance(linear, dataset, folds),
        pairs=compare({linear.name: arrays, **predicted}, linear.name, dataset, folds),
    )


def _confounders_only(problem: Problem, dataset: Dataset, folds: list[Fold]) -> Scores | None:
    if dataset.partition is not None:  # No fold knows its own site, so the audit's cross-validation answers this.
        return None
    rows, predictions = pooled([predict_from_confounders(dataset, fold, problem) for fold in folds])
    return over_folds(scores_with_intervals(dataset.label.take(rows), predictions, dataset.groups[rows]), len(folds))
