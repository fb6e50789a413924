"""Every analysis of a finished job."""

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.load import fingerprint
from cibp_jax.data.splits import split_notes
from cibp_jax.engine.trained import Trained
from cibp_jax.errors import Caution, as_line
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.metrics import DataDescription, Metrics, Results
from cibp_jax.evaluation.records import as_saved


def describe_data(name: str, dataset: Dataset, folds: list[Fold]) -> DataDescription:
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
    )


def evaluate(metrics: Metrics, trained: Mapping[str, Trained], dataset: Dataset, folds: list[Fold]) -> Results:
    """`metrics`, with each method's analyses and the comparison of the methods filled in."""
    from cibp_jax.evaluation.runs import comparison, performance  # These import scikit-learn, which is slow.

    methods = dict(metrics.methods)
    arrays: dict[tuple[str, str], Arrays] = {}
    samples: dict = {}  # Shared by the methods that have a decoder.
    for name, model in trained.items():
        scores, arrays[name, "performance"] = performance.analyse(model, dataset, folds)
        methods[name] = replace(methods[name], performance=scores)
        if model.method.decode is not None:
            from cibp_jax.evaluation.runs import latents

            codes, arrays[name, "latents"] = latents.analyse(model, dataset, folds, samples)
            methods[name] = replace(methods[name], latents=codes)
    compared = comparison.compare({name: arrays[name, "performance"] for name in trained}, dataset, folds)
    return Results(as_saved(replace(metrics, methods=methods, comparison=compared)), arrays)
