"""Taking out of an array whatever one variable, usually the label, explains."""

import numpy as np
from scipy import sparse

from cibp_jax.data.dataset import Variable

_MOST_SPLINES = 60
_ROUNDING = 1e-8  # A residual this much smaller than its column's spread is rounding error.


def spline_count(units: int) -> int:
    """Grows with the independent units, so that the misfit of a curve shrinks faster than the noise in a test."""
    return int(np.clip(round(1.7 * units**0.4), 4, _MOST_SPLINES))


def basis_of(variable: Variable, size: int) -> sparse.csr_array:
    """One indicator for each value if they are categories or few; else about `size` cubic B-splines."""
    distinct, codes = np.unique(variable.values, return_inverse=True)
    if variable.categorical or len(distinct) <= size:
        return indicators(codes)
    from scipy.interpolate import BSpline  # Slow to import, and categories do without it.

    # Knots are spaced half by count and half by distance. By count alone, the tails get too few to follow a curve.
    position = np.linspace(0, 1, len(distinct)) + (distinct - distinct[0]) / np.ptp(distinct)
    knots = np.interp(np.linspace(0, 2, size - 2), position, distinct)
    return BSpline.design_matrix(variable.values, np.pad(knots, 3, mode="edge"), 3)


def indicators(codes: np.ndarray, count: int | None = None) -> sparse.csr_array:
    """(rows, codes) with a 1 in each row. Its transpose sums rows by code."""
    shape = (len(codes), count or codes.max() + 1)
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=shape)


class Conditioner:
    """Weighted least squares on a label: class means, or a smooth curve in a continuous label."""

    def __init__(self, label: Variable, weights: np.ndarray | None = None, units: int | None = None) -> None:
        rows = len(label.values)
        self._basis = basis_of(label, spline_count(units or rows))
        self._weighted = (self._basis if weights is None else self._basis.multiply(weights[:, None])).T.tocsr()
        self._inverse = np.linalg.pinv((self._weighted @ self._basis).toarray(), rcond=1e-13, hermitian=True)

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        """(rows, columns) less their fit. A column that the label explains in full becomes exactly zero."""
        shifted = np.asarray(columns, np.float64) - columns[0]
        spread = shifted.std(axis=0)
        shifted -= self._basis @ (self._inverse @ (self._weighted @ shifted))
        shifted *= shifted.std(axis=0) > _ROUNDING * spread
        return shifted


def standardise(columns: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and variance 1, less those that are constant."""
    shifted = columns - columns[0]
    shifted -= shifted.mean(axis=0)
    spread = shifted.std(axis=0)
    return shifted[:, spread > 0] / spread[spread > 0]


def principal_components(columns: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` leading components of the standardised columns, largest first, with their own variances."""
    scaled = standardise(columns)
    if scaled.shape[1] <= 1:
        return scaled
    if scaled.shape[1] > 8 * max(most, 64):  # Too wide for a full eigendecomposition to be quick.
        from sklearn.utils.extmath import randomized_svd

        _, roots, directions = randomized_svd(scaled, min(most, len(scaled)), random_state=0)
        variances, directions = roots**2, directions.T
    else:
        variances, directions = (np.flip(part, -1) for part in np.linalg.eigh(scaled.T @ scaled))
    return scaled @ directions[:, : min(most, np.sum(variances > 1e-9 * variances[0]))]
