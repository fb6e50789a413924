"""Taking out of an array whatever one variable, usually the label, explains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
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


def crossed(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    """The product of every column of one result of `basis_of` with every column of another."""
    rows = first.shape[0]
    data = first.data.reshape(rows, -1, 1) * second.data.reshape(rows, 1, -1)
    columns = first.indices.reshape(rows, -1, 1) * second.shape[1] + second.indices.reshape(rows, 1, -1)
    starts = np.arange(rows + 1) * data[0].size
    return sparse.csr_array((data.ravel(), columns.ravel(), starts), shape=(rows, first.shape[1] * second.shape[1]))


class Conditioner:
    """Weighted least squares on a label, by class means or a smooth curve, and on any (rows, columns) `covariates`.

    >>> label = Variable("y", np.array([0.0, 0.0, 1.0, 1.0]), ("well", "ill"))
    >>> Conditioner(label).residuals(np.array([[1.0], [3.0], [10.0], [20.0]])).ravel()
    array([-1.,  1., -5.,  5.])
    """

    def __init__(
        self,
        label: Variable,
        weights: np.ndarray | None = None,
        units: int | None = None,
        covariates: Sequence[sparse.csr_array] = (),
    ) -> None:
        self._basis = basis_of(label, spline_count(units or len(label.values)))
        if covariates:
            self._basis = sparse.hstack([self._basis, *covariates], format="csr")
        self._weighted = (self._basis if weights is None else self._basis.multiply(weights[:, None])).T.tocsr()
        gram = (self._weighted @ self._basis).toarray()
        self._inverse = np.linalg.pinv(gram, rcond=1e-13, hermitian=True)
        self.rank = round(np.vdot(self._inverse, gram))  # The degrees of freedom that the fit takes.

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


def spread_ranks(columns: np.ndarray, label: Variable) -> np.ndarray:
    """Ranks of (rows, columns) spread over (−1, 1), within each class if there are classes."""
    # Rounded, so that equal rows which a matrix product left a hair apart are not ranked by their position.
    frame = pd.DataFrame(np.round(unit_spread(columns), 9))
    by_class = frame.groupby(label.values if label.categorical else np.zeros(len(frame)))
    return (2 * by_class.rank().to_numpy() - 1) / by_class[0].transform("size").to_numpy()[:, None] - 1


def unit_spread(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(axis=0)
    return columns / np.where(spread > 0, spread, 1)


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
