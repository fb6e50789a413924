"""Finds the directions of wide inputs that a confounder moves, keeping only what stands clear of sampling noise.

A regression pattern also holds every chance correlation between the confounder and the real signal, and erasing it
as it is leaves that much of the confounder behind. The chance part lies along the main axes of the residuals, so
each of those axes is tested, and dropped from the pattern unless it is significant.
"""

import dataclasses
import functools

import numpy as np

from cibp_jax.statistics.erasure import (
    Directions,
    Eraser,
    contrasts,
    crowded,
    given_label,
    label_design,
    label_freedom,
)

_AXES = 256
_CLEAR = 3.0  # Standard errors.


@dataclasses.dataclass(frozen=True)
class Search:
    """Rows of `x`, with confounders `c` (NaN where missing), labels `y`, and `groups` of dependent rows."""

    x: np.ndarray
    c: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    def eraser(self, patterns: np.ndarray) -> Eraser:
        """Erases `patterns`, or the first of them if all would leave next to nothing of the inputs."""
        return self.directions(patterns).eraser()

    def directions(self, patterns: np.ndarray) -> Directions:
        rank = int(np.count_nonzero(np.ptp(self.x, axis=0)))
        room = rank // 2 if crowded(len(patterns), rank) else len(patterns)
        return Directions(self.x.mean(0, dtype=np.float64), patterns, self._divided(patterns), room)

    def shifts(self) -> np.ndarray:
        """Patterns that the confounders add to the inputs, the strongest first."""
        (axes, variances, rest), count = self._axes, self._contrasts.shape[1]
        if not count or not len(axes):
            return np.zeros((0, self.x.shape[1]))
        along = self._effects @ axes.T
        noise = np.maximum(self._noise(self._scores), variances)
        clear = (along**2).sum(0) / noise > _chi_square_limit(count)
        outside = self._effects - along @ axes
        inflation = np.median(noise / variances)
        # The noise outside the axes has a known total, and no direction there has more variance than `rest`.
        floor = np.sqrt(inflation) * (np.sqrt(self._outside_variance / rest) + np.sqrt(count) + _CLEAR)
        outside *= np.linalg.norm(outside, 2) / np.sqrt(rest) > floor
        whitened = np.hstack([along[:, clear] / np.sqrt(noise[clear]), outside / np.sqrt(rest * inflation)])
        values, mixtures = np.linalg.eigh(whitened @ whitened.T)
        edge = np.sqrt(count) + np.sqrt(clear.sum()) if count > 1 else 0
        strong = values > (max(edge, floor * outside.any() / np.sqrt(inflation), _CLEAR)) ** 2
        return mixtures[:, strong].T[::-1] @ (along[:, clear] @ axes[clear] + outside)

    def affordable(self, patterns: np.ndarray, share: float) -> np.ndarray:
        """Those of `patterns`, taken in order, whose erasure costs at most `share` of the label's linear signal.

        The signal is the squared Mahalanobis distance between the labels, as it would be with an independent
        confounder. A direction that the confounder swamps holds little of it.
        """
        fit = np.linalg.pinv(np.hstack([self._design, np.nan_to_num(self.c - np.nanmean(self.c, 0))]), 1e-8)
        basis = np.linalg.qr(self._design - self._design.mean(0), "r")
        signal = basis @ fit[: self._design.shape[1]] @ self.x
        filters = self._divided(signal)

        def left(erased: np.ndarray, firmness: float) -> float:
            overlap, gram = erased @ filters.T, erased @ self._divided(erased).T + firmness * np.eye(len(erased))
            return np.vdot(signal, filters) - np.vdot(overlap, np.linalg.pinv(gram, 1e-10, hermitian=True) @ overlap)

        kept, before = patterns[:0], left(self._effects, len(self.x))
        for pattern in patterns:
            if left(more := np.vstack([kept, pattern]), 0) >= (1 - share) * before:
                kept = more
        return kept

    @functools.cached_property
    def _design(self) -> np.ndarray:
        return label_design(self.y)

    @functools.cached_property
    def _contrasts(self) -> np.ndarray:
        return contrasts(self.c, self.y)

    @functools.cached_property
    def _effects(self) -> np.ndarray:
        return (self._contrasts.T.astype(self.x.dtype) @ (self.x - self.x.mean(0))).astype(np.float64)

    @functools.cached_property
    def _residuals(self) -> np.ndarray:
        explained = (self._contrasts @ self._effects).astype(self.x.dtype)
        return given_label(self.x - self.x.mean(0), self.y) - explained

    @functools.cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The residuals' main axes and variances, and a bound on the variance along any other direction."""
        left, (rows, width) = self._residuals, self.x.shape
        count = min(_AXES, width, max(1, rows // 4))
        # Subspace iteration, which is exact if `count` is the whole width. It starts from rows of all sizes, and not
        # from random numbers, so that the order of rows and columns does not matter.
        basis = left[np.argsort(np.linalg.norm(left, axis=1))[np.linspace(0, rows - 1, count).astype(int)]].T
        for _ in range(2):
            basis = np.linalg.qr(left.T @ (left @ basis))[0]
        projected = (left @ basis).astype(np.float64)
        sums, turns = np.linalg.eigh(projected.T @ projected)
        variances, floor = sums / self._freedom, 1e-6 * float(self.x.var(0).max()) + 1e-30
        kept = variances > floor
        return (basis @ turns[:, kept]).T, variances[kept], max(variances[0], floor)

    @functools.cached_property
    def _scores(self) -> np.ndarray:
        return (self._residuals @ self._axes[0].T.astype(self.x.dtype)).astype(np.float64)

    @property
    def _freedom(self) -> int:
        return max(1, len(self.x) - label_freedom(self.y) - self._contrasts.shape[1])

    @property
    def _outside_variance(self) -> float:
        """The total outside the axes, for a row that did not help to choose them."""
        total = float(np.square(self._residuals).sum(dtype=np.float64)) / self._freedom - self._axes[1].sum()
        return max(total, 0) / max(1 - len(self._axes[0]) / self._freedom, 0.1) ** 2

    def _divided(self, patterns: np.ndarray) -> np.ndarray:
        """`patterns` times the inverse of the residuals' covariance."""
        axes, variances, rest = self._axes
        along = patterns @ axes.T
        return along / variances @ axes + (patterns - along @ axes) / rest

    def _noise(self, values: np.ndarray) -> np.ndarray:
        """For each column of `values`, the mean sampling variance of its products with the contrasts, by group."""
        from scipy.sparse import csr_array

        columns = self._contrasts
        members = np.unique(self.groups, return_inverse=True)[1], np.arange(len(values))
        if members[0].max() + 1 == len(values):
            return (columns**2).mean(1) @ values**2
        return np.mean([((csr_array((column, members)) @ values) ** 2).sum(0) for column in columns.T], 0)


def _chi_square_limit(freedom: int) -> float:
    """Wilson and Hilferty's quantile, at the tail of `_CLEAR` standard errors on either side."""
    spread = 2 / (9 * freedom)
    return freedom * (1 - spread + (_CLEAR - 0.2) * np.sqrt(spread)) ** 3
