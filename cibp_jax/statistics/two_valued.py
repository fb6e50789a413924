"""Finds factors that take two values, such as an artefact that is there or not, in unlabelled inputs.

Such a factor splits the rows into two clumps along some direction, with few rows between. Whitening makes the
search blind to how large the factor is; what is left to look for is the empty valley.
"""

from typing import NamedTuple

import numpy as np

_COMPONENTS = (8, 32, 128)  # A few components find a large factor surely; a small one needs many.
_ROWS_PER_COMPONENT = 12
_STARTS = 48
_ITERATIONS = 16
_ROUNDS = 3
_SMALLEST_SHARE = 0.04
_FULLEST_VALLEY = 0.12  # See `_valley`. A Gaussian scores 0.5; two clumps six standard deviations apart, 0.07.
_LEAST_NEWS = 0.15  # The share of a split's entropy that neither the label nor the earlier splits may explain.
_SHARPNESS = 12.0  # Logits from one clump's centre to the other's.


class Whitened(NamedTuple):
    mean: np.ndarray  # (values,)
    axes: np.ndarray  # (values, components), orthonormal
    spread: np.ndarray  # (components,)
    rows: np.ndarray  # (rows, components), with unit variance
    promise: np.ndarray  # (values,): high for a value that varies much, and mostly between two levels


class Factors(NamedTuple):
    """`sigmoid(x @ directions + offsets) @ mixing + rest` says which factors are on. Unused columns are zero."""

    directions: np.ndarray  # (values, count), of the splits
    offsets: np.ndarray  # (count,)
    mixing: np.ndarray  # (count, count). A factor is one split, or the level that is left when several are off.
    rest: np.ndarray  # (count,) 1 for the latter
    found: np.ndarray  # (count,) 0/1
    overruled_by: np.ndarray  # (count, count): 1 at [j, k] if j and the later k are levels of one thing.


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
    return Whitened(mean, axes, rows.std(0), rows / rows.std(0), _promise(x[:: 1 + len(x) // 1024]))


def _promise(x: np.ndarray) -> np.ndarray:
    """Kurtosis is at least 1 + skewness², and equals it only for a value with two levels (Pearson)."""
    spread = x.std(0)
    z = (x - x.mean(0)) / np.where(spread > 0, spread, 1)
    slack = (z**2 * z**2).mean(0) - (z**2 * z).mean(0) ** 2 - 1
    return (spread.astype(np.float64) + 1e-12) ** 2 / (np.abs(slack) + 0.02)


def find_factors(white: Whitened, classes: np.ndarray, groups: np.ndarray, count: int, seed: int) -> Factors:
    """Up to `count` factors that are clean on rows not used to find them, the largest first.

    A split that only repeats `classes`, or the splits before it, is passed over. "On" is the rarer side.
    """
    shapes = (len(white.mean), count), count, (count, count), count, count, (count, count)
    factors = Factors(*(np.zeros(shape, np.float32) for shape in shapes))
    rng = np.random.default_rng(seed).spawn(1)[0]  # Simulated data may have drawn its factors from the plain seed.
    splits = _find_splits(white, classes, groups, count, rng)
    if not (used := splits.shape[1]):
        return factors
    weights, offsets = _fit(white.rows, splits)
    directions = _SHARPNESS * white.axes @ (weights / white.spread[:, None])
    factors.directions[:, :used], factors.found[:used] = directions, 1
    factors.offsets[:used] = _SHARPNESS * offsets - white.mean @ directions
    start = 0
    for members in _exclusive_sets(splits):
        stop = start + len(members)
        factors.mixing[members, start:stop], factors.rest[start:stop] = _levels(white, splits[:, members])
        factors.overruled_by[start:stop, start:stop] = np.triu(np.ones((len(members),) * 2), 1)
        start = stop
    return factors


def _find_splits(
    white: Whitened, classes: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    searched = (rng.random(groups.max() + 1) < 0.5)[groups]
    if not white.rows.size or searched.all() or not searched.any():
        return np.zeros((len(groups), 0), bool)
    hopeful, clean = np.zeros((len(groups), 0), bool), []
    for size in _sizes(white):  # A split that is rough among few components may be clean among more.
        guesses = np.column_stack([_first_guesses(white, size, rng), hopeful])
        settled, valley = _settle(white.rows[:, :size], guesses, searched)
        hopeful = settled[:, np.argsort(valley)[:_STARTS]]
        clean.append(settled[:, valley < _FULLEST_VALLEY])
    splits = np.column_stack(clean)
    chosen = _choose(white, splits, classes, count)
    sides = np.column_stack([white.rows[:, : _COMPONENTS[0]] > 0, chosen])
    for _ in range(_ROUNDS if chosen.size else 0):
        # Further levels of a factor are easier to see among the rows that the known ones leave.
        left = np.column_stack([~chosen.any(1), chosen, ~chosen])
        guesses = (left[:, :, None] & np.column_stack([sides, ~sides])[:, None]).reshape(len(left), -1)
        settled, valley = _settle(white.rows, guesses, searched)
        splits = np.column_stack([splits, settled[:, valley < _FULLEST_VALLEY]])
        before, chosen = chosen, _choose(white, splits, classes, count)
        if np.array_equal(before, chosen):
            break
    return chosen


def _exclusive_sets(splits: np.ndarray) -> list[list[int]]:
    """Splits that are never on together, such as red, green and blue, are levels of one thing."""
    apart = splits.T.astype(float) @ splits < 0.1 * np.outer(splits.mean(0), splits.sum(0))
    sets: list[list[int]] = []
    for split in range(splits.shape[1]):
        if home := next((members for members in sets if apart[split, members].all()), None):
            home.append(split)
        else:
            sets.append([split])
    return sets


def _levels(white: Whitened, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """n exclusive splits make n + 1 levels. The one that adds least to the inputs is the base, and needs no factor."""
    size = splits.shape[1]
    mixing, rest = np.column_stack([np.eye(size), -np.ones(size)]), np.arange(size + 1) == size
    levels = np.column_stack([splits, ~splits.any(1)])
    order = np.arange(size)
    if size > 1 and levels[:, -1].mean() > _SMALLEST_SHARE:
        means = white.mean @ white.axes + levels.T @ white.rows * white.spread / levels.sum(0)[:, None]
        order = np.argsort(-(means**2).sum(1))[:size]
    return mixing[:, order], rest[order]


def _sizes(white: Whitened) -> list[int]:
    return sorted({min(size, white.rows.shape[1]) for size in _COMPONENTS})


def _first_guesses(white: Whitened, size: int, rng: np.random.Generator) -> np.ndarray:
    """A local artefact shows in single input values, a global one in single components, and others in neither."""
    loadings = white.axes[:, :size] * white.spread[:size]
    values = np.unique(rng.choice(len(loadings), 2 * max(size, _STARTS), p=white.promise / white.promise.sum()))
    rows = white.rows[:, :size]
    lines = np.column_stack([np.eye(size)[:, :_STARTS], loadings[values].T, _least_gaussian(rows, rng)])
    return rows @ _unit(lines) > rng.choice([-0.7, 0, 0, 0.7], lines.shape[1])


def _least_gaussian(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """FastICA's one-unit iterations from random lines: half seek skewness, for rare factors, and half flatness."""
    skewed, flat = rng.standard_normal((2, rows.shape[1], _STARTS))
    for _ in range(_ITERATIONS):
        skewed = rows.T @ (rows @ _unit(skewed)).clip(-3, 3) ** 2
        squashed = np.tanh(rows @ _unit(flat))
        flat = rows.T @ squashed - (1 - squashed**2).sum(0) * _unit(flat)
    return np.column_stack([skewed, flat])


def _unit(lines: np.ndarray) -> np.ndarray:
    return (lines / (np.linalg.norm(lines, axis=0) + 1e-30)).astype(np.float32)


def _settle(rows: np.ndarray, guesses: np.ndarray, searched: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two-means along a line, from each guess at once. Returns (rows, splits) booleans, and their held-out valleys."""
    part, splits = rows[searched], guesses[searched]
    inverse = np.linalg.pinv(part - part.mean(0))
    for _ in range(_ITERATIONS):
        weights, offsets = _fit(part, splits, inverse)
        splits = part @ weights + offsets > 0
    positions = rows @ weights + offsets
    on = (positions > 0) ^ ((positions > 0).mean(0) > 0.5)
    distinct = list({split.tobytes(): index for index, split in enumerate(on.T)}.values())
    return on[:, distinct], _valley(positions[~searched][:, distinct])


def _fit(rows: np.ndarray, splits: np.ndarray, inverse: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares lines along which each split's two sides have their means at -1/2 and 1/2."""
    on = splits.astype(np.float32)
    share, centre = on.mean(0), rows.mean(0)
    weights = (np.linalg.pinv(rows - centre) if inverse is None else inverse) @ on
    mean_on = np.einsum("rs,rs->s", rows @ weights, on) / np.maximum(on.sum(0), 1)
    gap = np.maximum((mean_on - centre @ weights) / np.maximum(1 - share, 1e-6), 1e-6)
    return weights / gap, 0.5 - mean_on / gap


def _valley(positions: np.ndarray) -> np.ndarray:
    """The rows in the middle two fifths between the clumps' centres, against the rows of the smaller clump."""
    rarer = np.minimum((positions > 0).mean(0), (positions <= 0).mean(0))
    between = ((np.abs(positions) < 0.2).sum(0) + 1) / len(positions)  # The 1 is doubt, when rows are few.
    return np.where(rarer > _SMALLEST_SHARE, between / np.maximum(rarer, 1e-6), np.inf)


def _choose(white: Whitened, on: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    weights, offsets = _fit(white.rows, on)
    positions = white.rows @ weights + offsets
    scatter = (positions + 0.5 - on).var(0) / positions.var(0)
    share = on.mean(0).clip(1e-6, 1 - 1e-6)
    entropy = _entropy(share)
    difference = white.rows.T @ (on - share) / len(on) / (share * (1 - share)) * white.spread[:, None]
    # Variance explained for each nat spent. It prefers one level against the rest to a mixture of levels.
    worth = (difference**2).sum(0) * share * (1 - share) / entropy
    chosen: list[int] = []
    left = np.flatnonzero(_entropy_given(on, classes) > _LEAST_NEWS * entropy)
    while len(left) and len(chosen) < count:
        # "Either of two factors" has a valley too, but one of its sides is two clumps.
        tight = left[scatter[left] < 1.5 * scatter[left].min() + 0.03]
        leader = tight[np.argmax(worth[tight])]
        copies = left[(on[:, left] == on[:, [leader]]).mean(0) > 1 - 0.1 * share[leader]]
        chosen.append(copies[np.argmin(scatter[copies])])
        cells = np.unique(on[:, chosen], axis=0, return_inverse=True)[1].ravel()
        left = left[_entropy_given(on[:, left], cells) > 2 * _LEAST_NEWS * entropy[left]]
        left = left[_entropy_given(on[:, left], cells + classes * (cells.max() + 1)) > _LEAST_NEWS * entropy[left]]
    return on[:, chosen]


def _entropy(share: np.ndarray) -> np.ndarray:
    share = share.astype(np.float64).clip(1e-9, 1 - 1e-9)
    return -share * np.log(share) - (1 - share) * np.log1p(-share)


def _entropy_given(on: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.sum([(cells == cell).mean() * _entropy(on[cells == cell].mean(0)) for cell in np.unique(cells)], axis=0)
