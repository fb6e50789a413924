"""Linear erasure of confounders, with the label held fixed.

This is LEACE (Belrose et al., 2023), fitted to what the label leaves unexplained of the features and confounders.
Fitted to the raw values, it would also erase the part of the label that goes with the confounders.
"""

from typing import Any, NamedTuple

import numpy as np

_LABEL_KNOTS = (0.2, 0.4, 0.6, 0.8)
_NEGLIGIBLE = 1e-6  # Of the largest singular value.


class Eraser(NamedTuple):
    """An oblique projection: it reads off how much of each pattern a row holds, and subtracts that.

    It needs neither the label nor the confounders, and works in NumPy and inside `jit`.
    """

    mean: Any  # (width,)
    readouts: Any  # (width, rank)
    patterns: Any  # (rank, width)

    def __call__(self, x: Any) -> Any:
        return x - ((x - self.mean) @ self.readouts) @ self.patterns

    @classmethod
    def identity(cls, width: int, rank: int = 0) -> Eraser:
        return cls(*(np.zeros(shape, np.float32) for shape in (width, (width, rank), (rank, width))))

    @classmethod
    def of(cls, mean: np.ndarray, patterns: np.ndarray, filters: np.ndarray) -> Eraser:
        """`filters` are the patterns times the inverse covariance, which makes the change to a row the least."""
        return cls(mean, filters.T @ np.linalg.pinv(patterns @ filters.T, 1e-10, hermitian=True), patterns)

    def padded(self, rank: int) -> Eraser:
        """The same map in float32 arrays of a fixed `rank`, so that it can be part of a model."""
        spare = rank - len(self.patterns)
        arrays = self.mean, np.pad(self.readouts, ((0, 0), (0, spare))), np.pad(self.patterns, ((0, spare), (0, 0)))
        return Eraser(*(array.astype(np.float32) for array in arrays))


def fit_leace(x: np.ndarray, c: np.ndarray, y: np.ndarray | None = None) -> Eraser:
    """The eraser that changes `x` least while leaving it uncorrelated with every column of `c`, given `y`.

    `c` is NaN where missing. `y` holds integer classes or float amounts. With None, this is LEACE as published.

    >>> x = np.array([[0.0, 1], [0, -1], [2, 1], [2, -1]])
    >>> fit_leace(x, c=x[:, :1])(x).round(6).tolist()
    [[1.0, 1.0], [1.0, -1.0], [1.0, 1.0], [1.0, -1.0]]
    """
    design = np.ones((len(x), 1)) if y is None else label_design(y)
    mean = x.mean(0, dtype=np.float64)
    left, spreads, axes = reduced_svd(residuals(x - mean, design), np.linalg.norm(x - mean))
    # The singular values of this product are the canonical correlations of x and c.
    directions = reduced_svd(contrasts(c, design).T @ left, 1.0)[2]
    return Eraser.of(mean, directions * spreads @ axes, directions / spreads @ axes)


def contrasts(c: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span what `design` leaves of the confounders."""
    centred = residuals(c.astype(np.float64), np.ones((len(c), 1)))
    sizes = np.linalg.norm(centred, axis=0)
    varies = sizes > 1e-12 * np.linalg.norm(np.nan_to_num(c), axis=0)
    return reduced_svd(residuals(c[:, varies] / sizes[varies], design), 1.0)[0]


def reduced_svd(matrix: np.ndarray, scale: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Without the components that are only rounding error in a matrix whose norm could have been `scale`."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > _NEGLIGIBLE * scale
    return left[:, kept], values[kept], right[kept]


def label_design(y: np.ndarray) -> np.ndarray:
    """Columns that hold the label fixed in a regression: one for each class, or a linear spline of an amount."""
    if np.issubdtype(y.dtype, np.integer):
        return (y[:, None] == np.unique(y)).astype(np.float64)
    y = (y.astype(np.float64) - y.mean()) / (y.std() or 1)
    knots = np.quantile(y, _LABEL_KNOTS) if len(y) >= 50 else np.zeros(0)
    return np.column_stack([np.ones(len(y)), y, np.maximum(y[:, None] - knots, 0)])


def residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """What a regression on `design` leaves of each column. A NaN is left out of the fit, and its residual is 0."""
    known = ~np.isnan(values)
    if known.all():
        return values - design.astype(values.dtype) @ (np.linalg.pinv(design, 1e-8).astype(values.dtype) @ values)
    left = np.zeros(values.shape)
    patterns, pattern_of = np.unique(known, axis=1, return_inverse=True)
    for index, rows in enumerate(patterns.T):
        if rows.any():
            cells = np.ix_(rows, pattern_of.ravel() == index)
            left[cells] = residuals(values[cells], design[rows])
    return left
