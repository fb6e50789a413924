"""The rows that a latent analysis looks at, and the one score that it gives to a guess at a column."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.metrics import r2_score

from cibp_jax.data.dataset import Dataset, Variable

MAX_COLUMNS = 12
MAX_LEVELS = 50
_MAX_VALUES = 2**25  # In one array of examples: 128 MB as float32.
_MIN_ROWS = 32


class Examples(NamedTuple):
    """Raw inputs in memory, in random order, so that the first rows are a fair sample too."""

    inputs: np.ndarray
    label: Variable
    columns: tuple[Variable, ...]  # The confounders and known columns.
    rows: np.ndarray  # Their places in the dataset.

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.label, *self.columns)

    def head(self, limit: int) -> Examples:
        rows = np.arange(min(limit, len(self.inputs)))
        columns = tuple(column.take(rows) for column in self.columns)
        return Examples(self.inputs[:limit], self.label.take(rows), columns, self.rows[:limit])


def studied_columns(dataset: Dataset) -> tuple[tuple[Variable, ...], list[str]]:
    """The confounders and known columns within the limits, and the names of the rest."""
    columns = {column.name: column for column in (*dataset.confounders, *dataset.known)}
    columns.pop(dataset.label.name, None)
    kept = [name for name, column in columns.items() if len(column.levels or ()) <= MAX_LEVELS][:MAX_COLUMNS]
    return tuple(columns[name] for name in kept), [name for name in columns if name not in kept]


def row_limit(dataset: Dataset, limit: int) -> int:
    """`limit`, or fewer where examples are large."""
    return min(limit, max(_MAX_VALUES // math.prod(dataset.spec.shape), _MIN_ROWS))


def take_examples(dataset: Dataset, rows: np.ndarray, limit: int) -> Examples:
    """At most `limit` of the rows: the same ones for every run and method."""
    rows = np.random.default_rng(0).permutation(rows)[: row_limit(dataset, limit)]
    columns = tuple(column.take(rows) for column in studied_columns(dataset)[0])
    return Examples(np.asarray(dataset.inputs[rows]), dataset.label.take(rows), columns, rows)


def score(truth: Variable, guess: np.ndarray) -> float | None:
    """Accuracy for a categorical column and R² for a continuous one, over the rows where it was recorded."""
    recorded = ~np.isnan(truth.values)
    values, guess = truth.values[recorded], guess[recorded]
    if truth.categorical:
        return share(values == guess)
    return float(r2_score(values, guess)) if len(values) and np.ptp(values) else None


def scores_of(truths: Iterable[Variable], guesses: dict[str, np.ndarray]) -> dict[str, float | None]:
    """The `score` of each column that has a guess."""
    return {truth.name: score(truth, guesses[truth.name]) for truth in truths if truth.name in guesses}


def chance(truth: Variable) -> float | None:
    """The `score` of the best constant guess."""
    values = truth.values[~np.isnan(truth.values)]
    if not len(values):
        return None
    return float(np.bincount(values.astype(int)).max() / len(values)) if truth.categorical else 0.0


def share(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None


def varies(variable: Variable) -> bool:
    return len(np.unique(variable.values[~np.isnan(variable.values)])) > 1
