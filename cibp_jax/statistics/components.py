"""What the searches for factors share: principal components, lines through them, and resampling."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_MOST_COMPONENTS = 128
_ROWS_PER_COMPONENT = 4
_ICA_STEPS = 16
_REPEATS, _RESAMPLED_ROWS = 2, 640


class Components(NamedTuple):
    """The leading principal components of some rows."""

    mean: np.ndarray  # (values,)
    axes: np.ndarray  # (values, components), orthonormal
    spread: np.ndarray  # (components,)
    rows: np.ndarray  # (rows, components), with unit variance
    two_valued: np.ndarray  # (values,): high for a value that varies much, and mostly between two levels

    def in_values(self, weights: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The map `rows @ weights + offsets`, as a map of the values."""
        directions = self.axes @ (weights / self.spread[:, None])
        return directions, offsets - self.mean @ directions


def principal_components(x: np.ndarray) -> Components:
    """Of (rows, values). Components that are only rounding error are left out."""
    from sklearn.utils.extmath import randomized_svd

    mean = x.mean(0, dtype=np.float64)
    x = (x - mean).astype(np.float32)
    count = max(1, min(_MOST_COMPONENTS, x.shape[1], len(x) // _ROWS_PER_COMPONENT))
    _, singular, axes = randomized_svd(x, count, n_oversamples=16, n_iter=2, random_state=0)
    axes = axes[singular > 1e-3 * singular[0]].T
    rows = x @ axes
    return Components(mean, axes, rows.std(0), rows / rows.std(0), _two_valued(x[:: 1 + len(x) // 1024]))


def _two_valued(x: np.ndarray) -> np.ndarray:
    """Kurtosis is at least 1 + skewness², and equals it only for a value with two levels (Pearson)."""
    spread = x.std(0)
    z = (x - x.mean(0)) / np.where(spread > 0, spread, 1)
    slack = (z**2 * z**2).mean(0) - (z**2 * z).mean(0) ** 2 - 1
    return (spread.astype(np.float64) + 1e-12) ** 2 / (np.abs(slack) + 0.02)


def least_gaussian(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(components, 2 · count) lines from FastICA's one-unit iterations: half seek skewness, and half flatness."""
    skewed, flat = rng.standard_normal((2, rows.shape[1], count))
    for _ in range(_ICA_STEPS):
        skewed = rows.T @ (rows @ unit_columns(skewed)).clip(-3, 3) ** 2
        squashed = np.tanh(rows @ unit_columns(flat))
        flat = rows.T @ squashed - (1 - squashed**2).sum(0) * unit_columns(flat)
    return unit_columns(np.column_stack([skewed, flat]))


def unit_columns(lines: np.ndarray) -> np.ndarray:
    return (lines / (np.linalg.norm(lines, axis=0) + 1e-30)).astype(np.float32)


def resamples(groups: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of row numbers: some rows of two thirds of the groups, and all rows of the other third."""
    members = np.unique(groups, return_inverse=True)[1]
    for _ in range(_REPEATS):
        thirds = (rng.permutation(members.max() + 1) % 3)[members]
        for left_out in (thirds == third for third in range(3)):
            yield rng.permutation(np.flatnonzero(~left_out))[:_RESAMPLED_ROWS], np.flatnonzero(left_out)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The absolute correlation of each column of `first` with each of `second`, or 0 for a constant one."""
    return np.abs(unit_columns(first - first.mean(0)).T @ unit_columns(second - second.mean(0)))
