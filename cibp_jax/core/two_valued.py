"""Finds factors that take two values, such as an artefact that is there or not, in unlabelled inputs.

Such a factor splits the rows into two clumps along some direction, with few rows between. Whitening makes the
search blind to how large the factor is; what is left to look for is the empty valley.
"""

from typing import NamedTuple

import numpy as np

_COMPONENTS = (8, 32, 128)  # A few components find a large factor surely; a small one needs many.
_ROWS_PER_COMPONENT = 12
_STARTS = 48
_ITERATIONS = 25
_SMALLEST_SHARE = 0.04
_FULLEST_VALLEY = 0.12  # See `_valley`. A Gaussian scores 0.5; two clumps six standard deviations apart, 0.07.
_LEAST_NEWS = 0.15  # The share of a split's entropy that neither the label nor the earlier splits may explain.
_TIE = 0.9
_SHARPNESS = 12.0  # Logits from one clump's centre to the other's.


class Whitened(NamedTuple):
    mean: np.ndarray  # (values,)
    axes: np.ndarray  # (values, components), orthonormal
    spread: np.ndarray  # (components,)
    rows: np.ndarray  # (rows, components), with unit variance


class Factors(NamedTuple):
    """`x @ directions + offsets` are the factors' logits. Unused columns are zero."""

    directions: np.ndarray  # (values, count)
    offsets: np.ndarray  # (count,)
    found: np.ndarray  # (count,) 0/1
    overruled_by: np.ndarray  # (count, count): 1 at [j, k] if k, which is later, is never on where j is.


def whiten(x: np.ndarray) -> Whitened:
    """The leading principal components of (rows, values), by a randomised range finder."""
    mean = x.mean(0)
    x = x - mean
    count = max(1, min(_COMPONENTS[-1], x.shape[1], len(x) // _ROWS_PER_COMPONENT))
    sketch = np.random.default_rng(0).standard_normal((x.shape[1], count + 16), np.float32)
    basis = np.linalg.qr(x @ (x.T @ np.linalg.qr(x @ sketch)[0]))[0]
    _, singular, axes = np.linalg.svd(basis.T @ x, full_matrices=False)
    axes = axes[:count][singular[:count] > 1e-3 * singular[0]].T
    rows = x @ axes
    return Whitened(mean, axes, rows.std(0), rows / rows.std(0))


def find_factors(white: Whitened, classes: np.ndarray, groups: np.ndarray, count: int, seed: int) -> Factors:
    """Up to `count` splits that are clean on rows not used to find them, the largest first.

    A split that only repeats `classes`, or the splits before it, is passed over. "On" is the rarer side.
    """
    factors = Factors(
        *(np.zeros(shape, np.float32) for shape in ((len(white.mean), count), count, count, (count, count)))
    )
    if not white.rows.size or not count:
        return factors
    rng = np.random.default_rng(seed)
    searched = (rng.random(groups.max() + 1) < 0.5)[groups]
    if searched.all() or not searched.any():
        return factors
    splits = np.concatenate([_search(white, size, searched, rng) for size in _sizes(white)], axis=1)
    if not splits.size:
        return factors
    weights, offsets = _fit(white.rows, splits)
    chosen = _choose(white, white.rows @ weights + offsets, classes, count)
    on = white.rows @ weights[:, chosen] + offsets[chosen] > 0
    directions = _SHARPNESS * white.axes @ (weights[:, chosen] / white.spread[:, None])
    used = len(chosen)
    factors.directions[:, :used], factors.found[:used] = directions, 1
    factors.offsets[:used] = _SHARPNESS * offsets[chosen] - white.mean @ directions
    together = on.T.astype(float) @ on
    factors.overruled_by[:used, :used] = np.triu(together < 0.1 * np.outer(on.mean(0), on.sum(0)), 1)
    return factors


def _sizes(white: Whitened) -> list[int]:
    return sorted({min(size, white.rows.shape[1]) for size in _COMPONENTS})


def _search(white: Whitened, size: int, searched: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two-means along a line, from many starts at once. Returns the clean splits, as (rows, splits) booleans."""
    rows = white.rows[:, :size]
    loadings = white.axes[:, :size] * white.spread[:size]
    energy = (loadings.astype(np.float64) ** 2).sum(1)
    # A local artefact shows in single input values, a global one in single components, and others in neither.
    values = rng.choice(len(energy), 4 * _STARTS, p=energy / energy.sum())
    starts = np.concatenate([np.eye(size)[:_STARTS], loadings[values], rng.standard_normal((_STARTS, size))])
    part = rows[searched]
    inverse = np.linalg.pinv(part - part.mean(0))
    splits = part @ starts.T.astype(np.float32) > 0
    for _ in range(_ITERATIONS):
        weights, offsets = _fit(part, splits, inverse)
        splits = part @ weights + offsets > 0
    positions = rows @ weights + offsets
    clean = positions[:, _valley(positions[~searched]) < _FULLEST_VALLEY] > 0
    return np.unique(clean ^ (clean.mean(0) > 0.5), axis=1)


def _fit(rows: np.ndarray, splits: np.ndarray, inverse: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares lines along which each split's two sides have their means at -1/2 and 1/2."""
    on = splits.astype(np.float32)
    share, centre = on.mean(0), rows.mean(0)
    weights = (np.linalg.pinv(rows - centre) if inverse is None else inverse) @ on
    mean_on = centre @ weights + ((rows - centre).T @ on * weights).sum(0) / np.maximum(on.sum(0), 1)
    gap = np.maximum((mean_on - centre @ weights) / np.maximum(1 - share, 1e-6), 1e-6)
    return weights / gap, 0.5 - mean_on / gap


def _valley(positions: np.ndarray) -> np.ndarray:
    """The rows in the middle two fifths between the clumps' centres, against the rows of the smaller clump."""
    rarer = np.minimum((positions > 0).mean(0), (positions <= 0).mean(0))
    between = ((np.abs(positions) < 0.2).sum(0) + 1) / len(positions)  # The 1 is doubt, when rows are few.
    return np.where(rarer > _SMALLEST_SHARE, between / np.maximum(rarer, 1e-6), np.inf)


def _choose(white: Whitened, positions: np.ndarray, classes: np.ndarray, count: int) -> list[int]:
    on = positions > 0
    share = on.mean(0).clip(1e-6, 1 - 1e-6)
    entropy = _entropy(share)
    difference = white.rows.T @ (on - share) / len(on) / (share * (1 - share)) * white.spread[:, None]
    # Variance explained for each nat spent. It prefers one level against the rest to a mixture of levels.
    worth = (difference**2).sum(0) * share * (1 - share) / entropy
    energy = ((white.mean @ white.axes)[:, None] + (1 - share) * difference) ** 2
    chosen: list[int] = []
    left = np.flatnonzero(_entropy_given(on, classes) > _LEAST_NEWS * entropy)
    while len(left) and len(chosen) < count:
        # Among equals, the level that adds most to the input goes first, and then its cleanest copy.
        tied = left[worth[left] >= _TIE * worth[left].max()]
        leader = tied[np.argmax(energy[:, tied].sum(0))]
        copies = left[(on[:, left] == on[:, [leader]]).mean(0) > 1 - 0.1 * share[leader]]
        chosen.append(copies[np.argmin(_valley(positions[:, copies]))])
        cells = np.unique(on[:, chosen], axis=0, return_inverse=True)[1].ravel()
        left = left[_entropy_given(on[:, left], cells) > 2 * _LEAST_NEWS * entropy[left]]
        left = left[left != chosen[-1]]
    return chosen


def _entropy(share: np.ndarray) -> np.ndarray:
    share = share.astype(np.float64).clip(1e-9, 1 - 1e-9)
    return -share * np.log(share) - (1 - share) * np.log1p(-share)


def _entropy_given(on: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.sum([(cells == cell).mean() * _entropy(on[cells == cell].mean(0)) for cell in np.unique(cells)], axis=0)
