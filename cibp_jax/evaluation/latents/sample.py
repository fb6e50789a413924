"""The held-out rows and reference models of one fold, which all its runs and methods share."""

import dataclasses
from typing import NamedTuple

import numpy as np

from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.evaluation.latents.examples import Examples, row_limit, scores_of, take_examples
from cibp_jax.evaluation.latents.probes import group_probe_rows
from cibp_jax.evaluation.latents.references import ReferenceModels, fit_references
from cibp_jax.evaluation.portraits import filled

REFERENCE_ROWS = 2500
HELD_OUT_ROWS = 2000  # Of validation rows, and of test rows.


class FoldSample(NamedTuple):
    val: Examples  # Units are chosen on these,
    test: Examples  # and scored on these. They are the validation rows again if the fold has no test rows.
    probe_fit: Examples  # The validation rows, then training rows if those are few.
    group_inputs: np.ndarray | None
    group: Variable | None
    references: ReferenceModels
    reference_rows: int  # The training rows that they were fitted to.
    reference_scores: dict[str, float | None]  # Their own, on real test rows.
    scored_on: str  # The name of the test set, or "val".


def sample_fold(dataset: Dataset, fold: Fold) -> FoldSample:
    if dataset.missing is not None:
        dataset = dataclasses.replace(dataset, inputs=filled(dataset.inputs, dataset.inputs[fold.train]))
    train = take_examples(dataset, fold.train, REFERENCE_ROWS)
    val = take_examples(dataset, fold.val, HELD_OUT_ROWS)
    test = take_examples(dataset, next(iter(fold.tests.values())), HELD_OUT_ROWS) if fold.tests else val
    limit = row_limit(dataset, HELD_OUT_ROWS)
    probe_fit = _joined(val, train.head(limit - len(val.inputs)))
    grouped = group_probe_rows(dataset.groups, fold.train, limit)
    group_inputs, group = (np.asarray(dataset.inputs[grouped[0]]), grouped[1]) if grouped else (None, None)
    references = fit_references(train, val)
    scores = scores_of(test.variables, references(test.inputs))
    scored_on = next(iter(fold.tests), "val")
    return FoldSample(val, test, probe_fit, group_inputs, group, references, len(train.inputs), scores, scored_on)


def _joined(first: Examples, second: Examples) -> Examples:
    label, *columns = (
        Variable(one.name, np.concatenate([one.values, other.values]), one.levels)
        for one, other in zip(first.variables, second.variables, strict=True)
    )
    inputs, rows = np.concatenate([first.inputs, second.inputs]), np.concatenate([first.rows, second.rows])
    return Examples(inputs, label, tuple(columns), rows)
