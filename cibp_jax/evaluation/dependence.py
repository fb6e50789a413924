"""How much one array depends on another: distance correlation and mutual information, overall or within labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError
from cibp_jax.evaluation.conditioning import Conditioner, standardise
from cibp_jax.evaluation.strata import (
    as_groups,
    as_matrix,
    as_variable,
    columns_of,
    recorded,
    require_rows,
    rows_by_level,
    stratify,
)

_TILE = 192  # Two tiles of distances stay in a core's own cache.
_FEWEST_ROWS = 8  # In a label group that is measured.
_LABEL_BINS = 4


class WithinLabel(NamedTuple):
    mean: float  # Weighted by rows. NaN if no label group is large enough, and varies in the confounder.
    by_label: dict[str, float]


def dcor2(x: Any, y: Any, *, unbiased: bool = True, groups: Any = None) -> float:
    """The squared distance correlation of paired rows (Székely and Rizzo), exact, in memory linear in the rows.

    The biased form lies in [0, 1]. The unbiased form averages 0 under independence, so it can be negative.
    Either is 0 if `x` or `y` is constant. Both are (rows,) or (rows, columns). With `groups`, an ID for each row, the
    unbiased form leaves out pairs of rows of one group, which are alike on both sides with no dependence between them.

    >>> round(dcor2([1, 2, 3, 4, 5], [10, 20, 30, 40, 50]), 6)
    1.0
    """
    x, y = as_matrix(x, "values of x"), as_matrix(y, "values of y")
    rows, fewest = len(x), 4 if unbiased else 2
    require_rows(rows, y=y)
    if rows < fewest:
        raise UserError(f"Distance correlation needs at least {fewest} rows, not {rows}.")
    x, y = _at_origin(x), _at_origin(y)
    products, row_sums = _distance_sums(x, y)
    totals = row_sums.sum(axis=1)
    first, second = (rows - 2, (rows - 1) * (rows - 2)) if unbiased else (rows, rows**2)
    covariance = products - 2 * row_sums @ row_sums.T / first + np.outer(totals, totals) / second
    if unbiased and groups is not None:
        covariance -= _products_within(x, y, as_groups(groups, rows), row_sums / first - totals[:, None] / (2 * second))
    if (np.diag(covariance) <= 1e-7 * np.diag(products)).any():
        return 0.0
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def mutual_information(x: Any, y: Any, *, neighbours: int = 3) -> float:
    """In nats, between the columns of `x` together and one variable `y`, from nearest neighbours.

    This is the estimator of Kraskov, Stögbauer and Grassberger, which for a categorical `y` becomes that of Ross.
    It runs low when `x` has more than a few columns: reduce them first.
    """
    from scipy.spatial import KDTree
    from scipy.special import digamma

    x, y = as_matrix(x, "values of x"), as_variable(y)
    require_rows(len(x), y=y.values)
    rows = recorded(y)
    if y.categorical:  # A row needs its neighbours to be of its own level.
        codes = y.values[rows].astype(int)
        rows = rows[np.bincount(codes)[codes] > neighbours]
    if len(rows) <= neighbours:
        return 0.0
    sides = [standardise(x[rows]), standardise(y.values[rows, None])]
    if not all(side.size for side in sides):
        return 0.0
    rng = np.random.default_rng(0)
    sides = [side + 1e-10 * rng.standard_normal(side.shape) for side in sides]  # The estimator assumes no ties.
    if y.categorical:
        sides[1] = y.values[rows, None] * (1 + np.ptp(sides[0]))
    joint = np.hstack(sides)
    radius = np.nextafter(KDTree(joint).query(joint, [neighbours + 1], p=np.inf)[0][:, 0], 0)
    counts = [KDTree(side).query_ball_point(side, radius, p=np.inf, return_length=True) for side in sides]
    return max(0.0, float(digamma(len(rows)) + digamma(neighbours) - digamma(counts).sum(axis=0).mean()))


def dcor2_within(
    features: Any, confounder: Any, label: Any, *, unbiased: bool = True, groups: Any = None
) -> WithinLabel:
    """`dcor2` among rows of the same label."""
    return _within(
        lambda x, c, g: dcor2(x, columns_of(c), unbiased=unbiased, groups=g), features, confounder, label, groups
    )


def mutual_information_within(features: Any, confounder: Any, label: Any) -> WithinLabel:
    """`mutual_information` among rows of the same label."""
    return _within(lambda x, c, _: mutual_information(x, c), features, confounder, label, None)


def _within(
    measure: Callable[[np.ndarray, Variable, np.ndarray], float],
    features: Any,
    confounder: Any,
    label: Any,
    groups: Any,
) -> WithinLabel:
    features, confounder, label = as_matrix(features), as_variable(confounder), as_variable(label)
    require_rows(len(features), confounder=confounder.values, label=label.values)
    known = recorded(confounder, label)
    groups = as_groups(groups, len(features))[known]
    features, confounder, label = features[known], confounder.take(known), label.take(known)
    if not label.categorical and len(known) >= _FEWEST_ROWS:
        # A range of labels still varies inside, and would pass for dependence unless its trend is taken out.
        conditioner = Conditioner(label)
        features = conditioner.residuals(features)
        if not confounder.categorical:
            confounder = Variable(confounder.name, conditioner.residuals(confounder.values[:, None])[:, 0])
    bins = int(np.clip(len(known) // (2 * _FEWEST_ROWS), 1, _LABEL_BINS))
    parts = {
        name: rows
        for name, rows in rows_by_level(stratify(label, bins))
        # A constant, or a lone group, would read as independent.
        if len(rows) >= _FEWEST_ROWS and np.ptp(confounder.values[rows]) and np.ptp(groups[rows])
    }
    by_label = {name: measure(features[rows], confounder.take(rows), groups[rows]) for name, rows in parts.items()}
    mean = np.average(list(by_label.values()), weights=[len(rows) for rows in parts.values()]) if parts else np.nan
    return WithinLabel(float(mean), by_label)


def _at_origin(points: np.ndarray) -> np.ndarray:
    """Centred and of about unit size, since |a|² + |b|² − 2ab loses digits in proportion to |a|."""
    points = points - points[0]
    points -= points.mean(axis=0)
    return points / (np.abs(points).max(initial=0) or 1.0)


def _products_within(x: np.ndarray, y: np.ndarray, groups: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The (2, 2) sums of products of distances, each less its two rows' (2, rows) `centres`, over pairs in a group."""
    order, sums = np.argsort(groups, kind="stable"), np.zeros((2, 2))
    places = np.arange(len(order))
    for gap in range(1, np.bincount(groups).max()):
        places = places[places + gap < len(order)]
        places = places[groups[order[places]] == groups[order[places + gap]]]
        first, second = order[places], order[places + gap]
        distances = np.stack([np.linalg.norm(side[first] - side[second], axis=1) for side in (x, y)])
        distances -= centres[:, first] + centres[:, second]
        sums += 2 * distances @ distances.T
    return sums


class _Distances:
    """Tiles of the matrix of Euclidean distances, each from one matrix product."""

    def __init__(self, points: np.ndarray) -> None:
        ones = np.ones((len(points), 1))
        self._one_column = points.shape[1] == 1
        if self._one_column:
            self._left, self._right = np.hstack([points, ones]), np.hstack([ones, -points])
        else:
            squares = np.einsum("ij,ij->i", points, points)[:, None]
            self._left, self._right = np.hstack([points, squares, ones]), np.hstack([-2 * points, ones, squares])
        self._buffer = np.empty(_TILE * _TILE)

    def tile(self, down: slice, across: slice) -> np.ndarray:
        left, right = self._left[down], self._right[across]
        tile = self._buffer[: len(left) * len(right)].reshape(len(left), len(right))
        np.abs(np.matmul(left, right.T, out=tile), out=tile)
        if not self._one_column:
            np.sqrt(tile, out=tile)
        if down == across:
            np.fill_diagonal(tile, 0)
        return tile


def _distance_sums(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For distance matrices A and B: [[ΣAA, ΣAB], [ΣAB, ΣBB]], and the (2, rows) sums of their rows."""
    sides = _Distances(x), _Distances(y)
    spans = [slice(start, start + _TILE) for start in range(0, len(x), _TILE)]
    products, row_sums, ones = np.zeros(3), np.zeros((2, len(x))), np.ones(_TILE)
    for index, down in enumerate(spans):
        for across in spans[index:]:  # Both matrices are symmetric.
            a, b = (side.tile(down, across) for side in sides)
            products += np.multiply(1 if down == across else 2, [np.vdot(a, a), np.vdot(a, b), np.vdot(b, b)])
            for sums, tile in zip(row_sums, (a, b), strict=True):
                sums[down] += tile @ ones[: tile.shape[1]]
                if down != across:
                    sums[across] += ones @ tile
    return products[[[0, 1], [1, 2]]], row_sums
