"""Linear erasure of confounders, with the label held fixed.

This is LEACE (Belrose et al., 2023), fitted to what the label leaves unexplained of the features and confounders.
Fitted to the raw values, it would also erase the part of the label that goes with the confounders.
"""

from typing import Any, NamedTuple

import numpy as np

_LABEL_KNOTS = (0.2, 0.4, 0.6, 0.8)
_NEGLIGIBLE = 1e-6  # Of the largest singular value.
_SIGNIFICANCE = 1e-3


class Eraser(NamedTuple):
    """An oblique projection: it reads off how much of each pattern a row holds, and subtracts that.

    It needs neither the label nor the confounders, and works in NumPy and inside `jit`.
    """

    mean: Any  # (width,)
    readouts: Any  # (width, rank)
    patterns: Any  # (rank, width)

    def __call__(self, x: Any) -> Any:
        centred = x - self.mean
        if isinstance(centred, np.ndarray):
            return x - (centred @ self.readouts) @ self.patterns
        import jax

        # An accelerator's default precision would leave a thousandth of the confounder, however large, in place.
        with jax.default_matmul_precision("highest"):
            return x - (centred @ self.readouts) @ self.patterns

    @classmethod
    def identity(cls, width: int, rank: int = 0) -> Eraser:
        return cls(*(np.zeros(shape, np.float32) for shape in (width, (width, rank), (rank, width))))

    @classmethod
    def of(cls, mean: np.ndarray, patterns: np.ndarray, filters: np.ndarray) -> Eraser:
        """`filters` are the patterns times the inverse covariance, which makes the change to a row the least."""
        return cls(mean, filters.T @ np.linalg.pinv(patterns @ filters.T, 1e-10, hermitian=True), patterns)

    def in_units(self, mean: np.ndarray, scale: np.ndarray) -> Eraser:
        """This eraser of `(x - mean) / scale`, as an eraser of `x`."""
        return Eraser(mean + self.mean * scale, self.readouts / scale[:, None], self.patterns * scale)

    def padded(self, rank: int) -> Eraser:
        """The same map in float32 arrays of a fixed `rank`, so that it can be part of a model."""
        spare = rank - len(self.patterns)
        arrays = self.mean, np.pad(self.readouts, ((0, 0), (0, spare))), np.pad(self.patterns, ((0, spare), (0, 0)))
        return Eraser(*(array.astype(np.float32) for array in arrays))


class Directions(NamedTuple):
    """The directions in which confounders show in some features, the strongest first."""

    mean: np.ndarray  # (width,)
    patterns: np.ndarray  # (count, width)
    filters: np.ndarray  # (count, width): see `Eraser.of`.
    room: int  # How many can be erased while the features stay useful.

    def eraser(self, count: int | None = None) -> Eraser:
        """Erases the first `count`, or as many as there is room for."""
        count = self.room if count is None else count
        return Eraser.of(self.mean, self.patterns[:count], self.filters[:count])


def fit_leace(x: np.ndarray, c: np.ndarray, y: np.ndarray | None = None) -> Eraser:
    """The eraser that changes `x` least while leaving it uncorrelated with every column of `c`, given `y`.

    Where that would leave next to nothing of `x`, it erases the strongest directions only: see `leace_directions`.

    Args:
        x: (rows, width), each column in any units.
        c: (rows, columns), NaN where missing.
        y: (rows,) integer classes or float amounts. With None, this is LEACE as published.

    >>> x = np.array([[0.0, 1], [0, -1], [2, 1], [2, -1]])
    >>> fit_leace(x, c=x[:, :1])(x).round(6).tolist()
    [[1.0, 1.0], [1.0, -1.0], [1.0, 1.0], [1.0, -1.0]]
    """
    standard, mean, scale = standardize(x)
    return leace_directions(standard, c, y).eraser().in_units(mean, scale)


def leace_directions(x: np.ndarray, c: np.ndarray, y: np.ndarray | None = None) -> Directions:
    """The canonical directions of standardised `x` and of `c`, given `y`.

    Each level of a confounder takes a direction, if only by chance. So where they would take over three quarters
    of the features' rank, only the significant ones count, and there is room for half of the rank.
    """
    y = np.zeros(len(x), int) if y is None else y
    left, spreads, axes = reduced_svd(given_label(x, y), np.linalg.norm(x))
    basis = contrasts(c, y)
    _, correlations, directions = reduced_svd(basis.T @ left, 1.0)
    room, rank = len(directions), min(int(np.count_nonzero(np.ptp(x, axis=0))), len(spreads) + label_freedom(y) - 1)
    if crowded(room, rank):
        count = _significant(correlations, len(x) - label_freedom(y), basis.shape[1], len(spreads))
        directions, room = directions[:count], min(count, rank // 2)
    return Directions(x.mean(0), directions * spreads @ axes, directions / spreads @ axes, room)


def crowded(directions: int, rank: int) -> bool:
    """Whether erasing so many `directions` would leave too little of features of this `rank`."""
    return 4 * directions > 3 * rank


def _significant(correlations: np.ndarray, rows: int, columns: int, rank: int) -> int:
    """How many canonical correlations Bartlett's sequential test finds."""
    from scipy.special import chdtrc

    before = np.arange(len(correlations))
    tails = -np.cumsum(np.log(np.maximum(1 - correlations**2, 1e-12))[::-1])[::-1]
    p_values = chdtrc((columns - before) * (rank - before), max(rows - (columns + rank + 1) / 2, 0) * tails)
    return int(np.cumprod(p_values < _SIGNIFICANCE).sum())


def standardize(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`x` with columns of mean 0 and variance 1, and their means and scales. A constant column becomes 0."""
    mean, spread = x.mean(0, dtype=np.float64), x.std(0, dtype=np.float64)
    varies = spread > 1e-12 * np.abs(mean)
    scale = np.where(varies, spread, 1)
    return (x - mean) / scale * varies, mean, scale


def contrasts(c: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span what the label `y` leaves of the confounders."""
    centred = given_label(c.astype(np.float64), np.zeros(len(c), int))
    sizes = np.linalg.norm(centred, axis=0)
    varies = sizes > 1e-12 * np.linalg.norm(np.nan_to_num(c), axis=0)
    return reduced_svd(given_label(c[:, varies] / sizes[varies], y), 1.0)[0]


def given_label(values: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`residuals(values, label_design(y))`, in time that does not grow with the number of classes."""
    if not np.issubdtype(y.dtype, np.integer):
        return residuals(values, label_design(y))
    from scipy.sparse import csr_array

    classes, known = np.unique(y, return_inverse=True)[1], ~np.isnan(values)
    members = csr_array((np.ones(len(y)), (classes, np.arange(len(y)))))
    means = members @ np.where(known, values, 0) / np.maximum(members @ known, 1)
    return np.where(known, values - means.astype(values.dtype)[classes], 0)


def label_freedom(y: np.ndarray) -> int:
    """The degrees of freedom that holding `y` fixed takes."""
    return len(np.unique(y)) if np.issubdtype(y.dtype, np.integer) else label_design(y).shape[1]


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
