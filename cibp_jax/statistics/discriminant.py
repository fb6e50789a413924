"""A quadratic discriminant that fits the majority of each class, and gives up on the rest."""

from typing import Any, NamedTuple

import numpy as np

_TRIMS = 3
_FLOOR = 1e-3  # On each variance, as a share of that over all classes.


class Discriminant(NamedTuple):
    """One Gaussian for each class, all equally likely. Works in NumPy and inside `jit`."""

    means: Any  # (classes, width)
    whiteners: Any  # (classes, width, width)
    offsets: Any  # (classes,)

    def scores(self, x: Any) -> Any:
        """(rows, classes) log densities of the (rows, width) `x`, less a constant."""
        return self.offsets - (((x - self.means[:, None]) @ self.whiteners) ** 2).sum(2).T / 2


def fit_discriminant(x: np.ndarray, y: np.ndarray, classes: int, trims: int = _TRIMS) -> Discriminant:
    """It is refitted `trims` times, each time to the rows that it got right, and so learns only what is easy.

    Args:
        x: (rows, width).
        y: (rows,) integers below `classes`.

    >>> x, y = np.repeat([0.0, 1, 1], [90, 10, 100])[:, None], np.repeat([0, 1], 100)
    >>> fit_discriminant(x, y, 2).means.tolist()
    [[0.0], [1.0]]
    """
    x, kept = x.astype(np.float64), np.ones(len(y), bool)
    floor = np.diag(np.where(np.ptp(x, axis=0) > 0, _FLOOR * x.var(0), 1))
    for _ in range(trims + 1):
        members = [x[kept & (y == index)] for index in range(classes)]
        counts = np.array([len(rows) for rows in members])
        means = np.array([rows.sum(0) / max(len(rows), 1) for rows in members])
        scatters = np.array([(rows - mean).T @ (rows - mean) for rows, mean in zip(members, means, strict=True)])
        # Each class borrows one row's worth of the pooled covariance, which serves a class with a single row.
        covariances = (scatters + scatters.sum(0) / max(kept.sum(), 1)) / (counts[:, None, None] + 1) + floor
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances)).mT
        offsets = np.where(counts > 0, np.linalg.slogdet(whiteners)[1], -1e30)
        fitted = Discriminant(*(array.astype(np.float32) for array in (means, whiteners, offsets)))
        kept = fitted.scores(x).argmax(1) == y
    return fitted
