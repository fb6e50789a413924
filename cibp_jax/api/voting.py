"""Which runs predict each new row, and the mean of what they say."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.data.load import NewRows
from cibp_jax.data.predictions import prediction_columns
from cibp_jax.data.tested import NEW, Tested
from cibp_jax.engine.plan import Run
from cibp_jax.engine.trained import Trained
from cibp_jax.errors import UserError


class Voter(NamedTuple):
    """One run, and the examples that it predicts."""

    trained: Trained
    run: Run
    examples: np.ndarray  # Indices.
    shares: Sequence[float] | float  # Of each class in its training rows, or 1 if it has none.


def voters(
    trained: Trained, refit: Trained | None, tested: Tested | None, inputs: np.ndarray, only: Run | None
) -> list[Voter]:
    """An example that was `tested` gets its own fold's runs, and others the `refit` or else all folds' runs.

    If `only` is given, that run predicts every example.
    """
    problem, runs = trained.problem, [only] if only else trained.chosen
    folds = tested.folds_of(inputs, problem.spec.dtype) if tested and not only else np.full(len(inputs), NEW)
    if len(lost := np.setdiff1d(folds, [NEW, *(run.fold for run in runs)])):
        raise UserError(
            f"Some of these rows were tested by fold {lost[0]}, which has no finished run, and the other folds "
            "trained on them. Leave them out, or choose a --run."
        )
    is_new, found = folds == NEW, []
    for run in runs:
        shares = tested.shares[run.fold] if tested and problem.class_shares else problem.class_shares or 1
        found.append(Voter(trained, run, np.flatnonzero((folds == run.fold) | (is_new & (refit is None))), shares))
    if refit:
        found += [Voter(refit, run, np.flatnonzero(is_new), refit.problem.class_shares or 1) for run in refit.chosen]
    return [voter for voter in found if len(voter.examples)]


def predict_rows(voters: Sequence[Voter], rows: NewRows, examples: np.ndarray) -> pd.DataFrame:
    """`predict`'s columns. `examples` are `rows.inputs` as the method reads them."""
    problem, count = voters[0].trained.problem, len(examples)
    total, shares = np.zeros((2, count, problem.outputs))
    votes = np.zeros((count, 1))
    for trained, run, own, own_shares in voters:
        inputs = examples if len(own) == count else examples[own]
        outputs = trained.predict(run, inputs, [variable.take(own) for variable in rows.confounders])
        total[own] += outputs["probabilities"] if problem.classes else outputs["prediction"][:, None]
        shares[own] += own_shares
        votes[own] += 1
    mean = by_row(total / votes, rows)
    # Each row is decided against the shares of the runs that predicted it.
    decided = dataclasses.replace(problem, class_shares=None).decide(mean / by_row(shares / votes, rows))
    return prediction_columns(problem.classes, mean, decided)


def by_row(values: np.ndarray, rows: NewRows) -> np.ndarray:
    """The mean over the beats of each record, where a row gives several."""
    if not (finite := np.isfinite(values.reshape(len(values), -1)).all(1)).all():
        row = np.flatnonzero(~finite)[0] if rows.source_rows is None else rows.source_rows[~finite][0]
        raise UserError(f"Row {row + 1} gives no finite result: its inputs are far beyond those seen in training.")
    return (
        values
        if rows.source_rows is None
        else pd.DataFrame(values).groupby(rows.source_rows).mean().to_numpy().reshape(-1, *values.shape[1:])
    )
