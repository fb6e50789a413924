"""Ridge regressions with free covariates, and each row's score under the fit that leaves out its whole group.

One eigendecomposition serves every target, set of covariates and penalty, and the held-out scores are exact.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MAX_RANK = 2048  # With more rows and more columns than this, the fit keeps to the span of so many rows.
_PENALTIES = np.logspace(-3, 3.5, 14)  # Times the features' total variance.
_COVARIATE_PENALTY = 1e-2  # Keeps the fit defined when the group left out is the only one of its site.
_NEGLIGIBLE = 1e-5  # Of a row's squared length. Less than this, outside the others' span, may be rounding error.
_BLOCK_ROWS = 4096
_CACHED_VALUES = 2**17


class Head(NamedTuple):
    """Scores are `x @ kernel`: the covariates' own share of the fit is left out."""

    kernel: np.ndarray  # (columns, targets)
    held_out: np.ndarray  # (rows, targets): each row's scores, from the fit to the other groups.
    penalty: float


@dataclasses.dataclass(frozen=True, eq=False)
class Ridge:
    """Regressions on the centred features `x` of (rows, columns), whose dependent rows share one of `groups`.

    >>> x = np.array([[-1.5], [-0.5], [0.5], [1.5]])
    >>> head = Ridge(x, groups=np.arange(4)).fit(2 * x, np.zeros((4, 0)), penalty=1e-9)
    >>> head.kernel.round(2).tolist(), head.held_out.round(2).ravel().tolist()
    ([[2.0]], [-3.0, -1.0, 1.0, 3.0])
    """

    x: np.ndarray
    groups: np.ndarray
    _hats: dict[float, list[np.ndarray | None]] = dataclasses.field(default_factory=dict, init=False)

    def fit(self, targets: np.ndarray, covariates: np.ndarray, penalty: float | None = None) -> Head:
        """Minimises |targets − x·kernel − covariates·β − bias|² + penalty·|kernel|².

        Args:
            targets: (rows, targets).
            covariates: (rows, any number).
            penalty: By default, the one under which held-out groups are predicted best.
        """
        free = np.column_stack([np.ones(len(targets)), covariates])
        left, variances = self._spectrum
        projected = left.T @ targets, left.T @ free

        @functools.cache
        def solved(penalty: float) -> tuple[float, np.ndarray, np.ndarray]:
            return self._solve(targets, free, *projected, penalty)

        if penalty is None:
            grid = _PENALTIES * max(variances.sum() / len(targets), 1e-12)
            coarse = min(range(1, len(grid), 3), key=lambda index: solved(grid[index])[0])
            penalty = float(min(grid[coarse - 1 : coarse + 2], key=lambda each: solved(each)[0]))
        _, coefficients, held_out = solved(penalty)
        dual = left @ ((projected[0] - projected[1] @ coefficients) / (variances + penalty)[:, None])
        return Head(self._kernel(dual), held_out, penalty)

    def leading_axes(self, count: int) -> np.ndarray:
        """(columns, up to `count`): the features' main axes."""
        left, variances = self._spectrum
        return self._kernel(left[:, ::-1][:, :count] / np.sqrt(variances[::-1][:count]))

    def _solve(
        self, targets: np.ndarray, free: np.ndarray, on_targets: np.ndarray, on_free: np.ndarray, penalty: float
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The held-out squared error, the covariates' coefficients, and the held-out scores."""
        left, variances = self._spectrum
        fitted = variances / (variances + penalty)
        free_left = free - left @ (fitted[:, None] * on_free)
        # With this root of the coefficients' covariance, the hat matrix is left·fitted·leftᵀ + reach·reachᵀ.
        precision = free.T @ free_left + _COVARIATE_PENALTY * np.eye(free.shape[1])
        values, vectors = np.linalg.eigh(precision)
        root = vectors / np.sqrt(np.maximum(values, _COVARIATE_PENALTY))
        reach = free_left @ root
        coefficients = root @ (reach.T @ targets)
        residuals = targets - left @ (fitted[:, None] * on_targets) - free_left @ coefficients
        errors, moved = np.empty_like(residuals), np.empty_like(residuals)
        for rows, hat in zip(self._equal_groups, self._hat_blocks(penalty), strict=True):
            if hat is None:
                roots = np.concatenate([left[rows] * np.sqrt(fitted), reach[rows]], axis=2)
                errors[rows] = residuals[rows] + roots @ _undone(roots.mT @ roots, roots.mT @ residuals[rows])
            else:
                errors[rows] = _undone(hat + reach[rows] @ reach[rows].mT, residuals[rows])
            moved[rows] = free[rows] @ root @ (reach[rows].mT @ errors[rows])
        return float(np.mean(errors**2)), coefficients, targets - errors - free @ coefficients + moved

    def _hat_blocks(self, penalty: float) -> list[np.ndarray | None]:
        """Each group's own block of the features' hat matrix. None where Woodbury's identity needs a smaller one."""
        left, variances = self._spectrum
        if penalty not in self._hats:
            root = np.sqrt(variances / (variances + penalty))
            scaled = (left[rows] * root if rows.shape[1] <= len(root) else None for rows in self._equal_groups)
            self._hats[penalty] = [None if each is None else each @ each.mT for each in scaled]
        return self._hats[penalty]

    def _kernel(self, dual: np.ndarray) -> np.ndarray:
        blocks = _blocks(self.x, max(_CACHED_VALUES // self.x.shape[1], 8 * dual.shape[1]))
        kernel = sum(block.T @ dual[start : start + len(block)] for start, block in blocks)
        return np.asarray(kernel) if self._span is None else self._span @ (self._span.T @ kernel)

    @functools.cached_property
    def _span(self) -> np.ndarray | None:
        if min(self.x.shape) <= MAX_RANK:
            return None
        return _row_space(self.x[np.random.default_rng(0).choice(len(self.x), MAX_RANK, replace=False)])

    @functools.cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        return _spectrum(self.x if self._span is None else self.x @ self._span)

    @functools.cached_property
    def _equal_groups(self) -> list[np.ndarray]:
        """Row indices of (groups, rows in each), a few thousand rows at a time."""
        _, members, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        order = np.lexsort((members, sizes[members]))
        stacks = (order[sizes[members][order] == size].reshape(-1, size) for size in np.unique(sizes))
        return [part for stack in stacks for part in np.array_split(stack, -(-stack.size // _BLOCK_ROWS)) if len(part)]


def _spectrum(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and the squared singular values, rising, without those that are rounding error."""
    wide = x.shape[1] > len(x)
    gram = (x @ x.T).astype(np.float64) if wide else np.asarray(sum(block.T @ block for _, block in _blocks(x)))
    values, vectors = np.linalg.eigh(gram)
    kept = values > (1e-7 if wide else 1e-12) * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    if wide:
        return vectors, values
    return np.concatenate([block @ (vectors / np.sqrt(values)) for _, block in _blocks(x)]), values


def _row_space(x: np.ndarray) -> np.ndarray:
    """An orthonormal basis of (columns, rank). A pivoted Cholesky factor takes an eighth of the spectrum's time."""
    from scipy.linalg import lapack, solve_triangular

    gram = (x @ x.T).astype(np.float64)
    factor, order, rank, _ = lapack.dpstrf(gram, tol=_NEGLIGIBLE * gram.diagonal().mean(), lower=True)
    return solve_triangular(factor[:rank, :rank].astype(x.dtype), x[order[:rank] - 1], lower=True).T


def _blocks(x: np.ndarray, rows: int = _BLOCK_ROWS) -> Iterator[tuple[int, np.ndarray]]:
    return ((start, x[start : start + rows].astype(np.float64)) for start in range(0, len(x), rows))


def _undone(hat: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(I − hat)⁻¹·residuals for each group: its errors under the fit that leaves it out."""
    rest = (1 + 1e-12) * np.eye(hat.shape[1]) - hat
    return residuals / rest if hat.shape[1] == 1 else np.linalg.solve(rest, residuals)
