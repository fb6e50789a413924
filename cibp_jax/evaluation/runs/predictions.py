"""Predictions of held-out rows, each by the runs that never trained on it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.data.predictions import columns_of_label, prediction_columns
from cibp_jax.data.scaling import class_shares, problem_of_fold
from cibp_jax.data.splits import folds_of_label
from cibp_jax.data.tested import NEW, testing_folds
from cibp_jax.engine.plan import Run
from cibp_jax.engine.trained import Trained
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.runs.alignment import align, reference_rows
from cibp_jax.evaluation.scores import Predictions
from cibp_jax.protocol import Outputs, Problem

BLOCK_BYTES = 2**26


class Output(NamedTuple):
    """What one model gave on one held-out set."""

    rows: np.ndarray
    values: np.ndarray  # (rows, classes) probabilities, or (rows, 1) amounts
    problem: Problem  # With the class shares of that model's own training rows.
    reference: np.ndarray | None = None  # Its values on the `reference_rows`.


def held_out(fold: Fold) -> dict[str, np.ndarray]:
    return fold.tests or {"validation": fold.val}


def confounders_of(dataset: Dataset, rows: np.ndarray) -> tuple[Variable, ...]:
    return tuple(variable.take(rows) for variable in dataset.confounders)


def input_blocks(dataset: Dataset, rows: np.ndarray) -> Iterator[np.ndarray]:
    """`rows`, in parts whose inputs fit in memory."""
    step = max(1, BLOCK_BYTES // dataset.inputs[:1].nbytes)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def values_of(outputs: Outputs) -> np.ndarray:
    return outputs["probabilities"] if "probabilities" in outputs else outputs["prediction"].reshape(-1, 1)


def pooled(outputs: Sequence[Output]) -> tuple[np.ndarray, Predictions]:
    """Every row that some model predicted, in order, with the mean of its predictions."""
    rows, counts = np.unique(np.concatenate([output.rows for output in outputs]), return_counts=True)
    places = [np.searchsorted(rows, output.rows) for output in outputs]
    mean = np.zeros((len(rows), outputs[0].values.shape[1]))
    for output, place in zip(outputs, places, strict=True):
        mean[place] += output.values / counts[place, None]
    if not outputs[0].problem.classes:
        return rows, Predictions(mean[:, 0])
    decided = np.zeros(len(rows), int)
    # Backwards, so that the first fold decides rows that all folds hold out, as it does new rows.
    for output, place in zip(outputs[::-1], places[::-1], strict=True):
        decided[place] = output.problem.decide(mean[place])
    return rows, Predictions(decided, mean)


def aligned(outputs: Sequence[Output]) -> Predictions | None:
    """`pooled`, with the models on one scale, where the folds are such that they need it."""
    references = [output.reference for output in outputs if output.reference is not None]
    if not references:
        return None
    values = align([output.values for output in outputs], references)
    return pooled([output._replace(values=own) for output, own in zip(outputs, values, strict=True)])[1]


def pooled_arrays(test: str, outputs: Sequence[Output]) -> Arrays:
    arrays = as_arrays(test, *pooled(outputs))
    if (common := aligned(outputs)) is not None:
        arrays[f"{test}/aligned"] = common.values if common.probabilities is None else common.probabilities
    return arrays


def as_arrays(test: str, rows: np.ndarray, predictions: Predictions) -> Arrays:
    arrays = {"rows": rows, "prediction": predictions.values, "probabilities": predictions.probabilities}
    return {f"{test}/{name}": array for name, array in arrays.items() if array is not None}


def saved_predictions(arrays: Arrays, test: str, rows: np.ndarray) -> Predictions:
    saved = Predictions(arrays[f"{test}/prediction"], arrays.get(f"{test}/probabilities"))
    return saved.take(np.searchsorted(arrays[f"{test}/rows"], rows))


def scored_predictions(arrays: Arrays, test: str, rows: np.ndarray) -> Predictions:
    """`saved_predictions`, with probabilities that can be ranked across folds."""
    saved = saved_predictions(arrays, test, rows)
    return saved if saved.probabilities is None else saved._replace(probabilities=aligned_values(arrays, test, rows))


def aligned_values(arrays: Arrays, test: str, rows: np.ndarray) -> np.ndarray:
    """The probabilities or amounts of `rows`, on one scale for all folds."""
    name = next(name for kind in ("aligned", "probabilities", "prediction") if (name := f"{test}/{kind}") in arrays)
    return arrays[name][np.searchsorted(arrays[f"{test}/rows"], rows)]


def predict_rows(trained: Trained, run: Run, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    blocks = input_blocks(dataset, rows)
    return np.concatenate(
        [values_of(trained.predict(run, dataset.inputs[at], confounders_of(dataset, at))) for at in blocks]
    )


def predict_reference(trained: Trained, run: Run, dataset: Dataset) -> np.ndarray | None:
    rows = reference_rows(dataset)
    return None if rows is None else predict_rows(trained, run, dataset, rows)


def predict_held_out(trained: Trained, dataset: Dataset, folds: list[Fold]) -> Arrays:
    """The chosen runs' mean predictions, as the analysis of performance saves them, with none of its other work."""

    def output(test: str, run: Run) -> Output:
        fold = folds[run.fold]
        rows, problem = held_out(fold)[test], problem_of_fold(trained.problem, dataset, fold.train)
        return Output(
            rows, predict_rows(trained, run, dataset, rows), problem, predict_reference(trained, run, dataset)
        )

    arrays: Arrays = {}
    for test in held_out(folds[0]):
        arrays |= pooled_arrays(test, [output(test, run) for run in trained.chosen])
    return arrays


def prediction_table(arrays: Arrays, problem: Problem, dataset: Dataset, folds: list[Fold]) -> pd.DataFrame:
    """What predictions.csv holds, in the order of the user's table. docs/report.md lists the columns."""
    return _identified(_held_out_columns(arrays, problem, dataset, folds), dataset, folds)


def labels_table(trained: Sequence[Trained], dataset: Dataset, folds: list[Fold]) -> pd.DataFrame:
    """`prediction_table` of a model for each of `dataset.labels`. Rows in which a label is blank are predicted too."""
    parts = []
    for model, (label, _) in zip(trained, dataset.labels, strict=True):
        own, own_folds = dataclasses.replace(dataset, label=label), folds_of_label(dataset, folds, label)
        columns = _held_out_columns(predict_held_out(model, own, own_folds), model.problem, own, own_folds)
        if len(own_folds) < len(folds):
            columns = pd.concat([columns, _untested_columns(model, own, own_folds)])
        parts.append(columns_of_label(columns, label.name))
    return _identified(pd.concat(parts, axis=1), dataset, folds)


def _untested_columns(trained: Trained, dataset: Dataset, folds: list[Fold]) -> pd.DataFrame:
    """The rows of folds in which the label is wholly blank. No run trained on them, so all runs predict them."""
    rows = np.flatnonzero(testing_folds(folds, len(dataset)) == NEW)
    arrays = predict_held_out(trained, dataset, [fold._replace(tests={"test": rows}) for fold in folds])
    shares = np.mean([class_shares(dataset.label, fold.train) or () for fold in folds], axis=0)
    problem = dataclasses.replace(trained.problem, class_shares=tuple(shares))
    return _by_row(dataset, rows, saved_predictions(arrays, "test", rows), problem)


def _held_out_parts(folds: list[Fold]) -> Iterator[tuple[str, Fold, str | int]]:
    """Each held-out set of each fold, and what the column `fold` calls it. A set that all folds hold out comes once."""
    for test in held_out(folds[0]):
        is_shared = len(folds) > 1 and test != "test"
        for index, fold in enumerate(folds[:1] if is_shared else folds):
            yield test, fold, "all" if is_shared else fold.name or index


def _held_out_columns(arrays: Arrays, problem: Problem, dataset: Dataset, folds: list[Fold]) -> pd.DataFrame:
    """`predict`'s columns, indexed by example."""
    parts = []
    for test, fold, _ in _held_out_parts(folds):
        rows = np.intersect1d(held_out(fold)[test], arrays[f"{test}/rows"])
        own = problem_of_fold(problem, dataset, fold.train)
        parts.append(_by_row(dataset, rows, saved_predictions(arrays, test, rows), own))
    return pd.concat(parts)


def _identified(columns: pd.DataFrame, dataset: Dataset, folds: list[Fold]) -> pd.DataFrame:
    """`columns`, after each row's ID, fold and labels."""
    places = pd.concat(
        pd.DataFrame({"fold": name, "split": test}, held_out(fold)[test]) for test, fold, name in _held_out_parts(folds)
    )
    places = places[["fold"]] if list(held_out(folds[0])) == ["test"] else places
    table = places.join(columns, how="inner").sort_index()
    rows = table.index.to_numpy()
    source_rows = rows if dataset.source_rows is None else dataset.source_rows[rows]
    ids = dataset.table[dataset.id_column].to_numpy()[rows] if dataset.id_column else source_rows + 1
    given = [(0, dataset.id_column or "row", ids)]
    labels = [each.variable for each in dataset.labels] or [dataset.label]
    for place, label in enumerate(labels, 1 + places.shape[1]):
        values = pd.Series(label.values[rows])
        given.append((place, label.name, (values.map(dict(enumerate(label.levels))) if label.levels else values).array))
    for place, name, cells in given:
        table.insert(place, f"{name}_given" if name in table else name, cells)
    return table.reset_index(drop=True) if folds[0].tests else table[:0]  # Validation rows were not truly held out.


def _by_row(dataset: Dataset, rows: np.ndarray, predictions: Predictions, problem: Problem) -> pd.DataFrame:
    """Indexed by example. Beats that share their record's label are averaged, and indexed by the first."""
    values = predictions.values if predictions.probabilities is None else predictions.probabilities
    records = dataset.source_rows
    if records is not None and pd.Series(dataset.label.values).groupby(records).nunique().max() == 1:
        values = pd.DataFrame(values).groupby(records[rows]).mean().to_numpy()
        rows = rows[np.unique(records[rows], return_index=True)[1]]
    return prediction_columns(problem.classes, values, problem.decide(values) if problem.classes else None).set_axis(
        rows
    )
