"""Finds switches: factors with two levels, which may overlap, such as an X-ray's view or an artefact.

Mixtures are fitted from many guesses, among few principal components and then among more. Those that have a dip
between their levels, and come back when a third of the groups are left out, are taken in order of size,
the most stable first.
"""

from typing import NamedTuple

import numpy as np

from cibp_jax.statistics.components import Components, correlations, least_gaussian, resamples, unit_columns
from cibp_jax.statistics.erasure import given_label
from cibp_jax.statistics.mixture import Mixtures, fit_mixtures, read_without_label

_COMPONENTS = (4, 8, 16, 32, 64, 128)  # A few components find a large factor surely; a small one needs many.
_STARTS = 16  # Of each kind.
_CARRIED = 24
_FIRST_STEPS, _STEPS = 6, 14
_SMALLEST_SHARE = 0.04
_FULLEST_VALLEY = 0.6
_LARGEST_CLASS_SHIFT = 0.35  # At 0.5, "on" in one class looks like "off" in another.
_LEAST_STABILITY = 0.65
_STABLE = 0.94  # Less is accepted only of a split that is at least half as large as any before it.
_LEAST_NEWS = 0.3  # The share of a split's variance, within the classes, that the earlier splits must leave.
_LEAST_BEYOND_LABEL = 0.03  # The share that the label must leave, as when the two differ in 1% of rows.
_AS_STABLE, _AS_DEEP = 0.06, 0.15  # Differences in stability, and in the valley, that do not count.
_SAME = 0.8  # Splits that correlate by this much are one.


class Split(NamedTuple):
    """One division of the rows in two. `components.rows @ weights + offset` is the logit of its rarer side."""

    on: np.ndarray  # (rows,) booleans
    weights: np.ndarray  # (components,)
    offset: float
    stability: float  # See `_stability`.


def find_splits(
    components: Components, classes: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> list[Split]:
    """Up to `count` splits, the largest first. One that repeats `classes`, or the splits before it, is passed over."""
    pool = _candidates(components, classes, groups, rng)
    pool = pool.take(pool.valley < _FULLEST_VALLEY)
    if not len(pool.evidence):
        return []
    stability = _stability(components, classes, groups, pool.on, rng)
    left = np.flatnonzero(stability >= _LEAST_STABILITY)
    chosen: list[Split] = []
    largest = 0.0
    while len(chosen) < count and len(left):
        sizes = _sizes(components, pool.on[:, left] > 0.5, classes, [split.on for split in chosen])
        kept = sizes > np.where(stability[left] < _STABLE, largest / 2, 0)
        left, sizes = left[kept], sizes[kept]
        if not len(left):
            break
        leader = left[np.argmax(sizes * (stability[left] > stability[left].max() - _AS_STABLE))]
        copies = correlations(pool.on[:, left], pool.on[:, [leader]])[:, 0] > _SAME
        deep = left[copies & (pool.valley[left] < pool.valley[left[copies]].min() + _AS_DEEP)]
        best = deep[pool.evidence[deep].argmax()]
        weights, offsets = _readouts(components.rows, classes, pool.take([best]))
        on = pool.on[:, best] > 0.5
        sign = -1 if on.mean() > 0.5 else 1
        chosen.append(Split(on ^ (sign < 0), sign * weights[:, 0], sign * float(offsets[0]), float(stability[best])))
        left, largest = left[~copies], max(largest, sizes[left == leader].item())
    return chosen


def _stability(
    components: Components, classes: np.ndarray, groups: np.ndarray, on: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """How well each split agrees with its best match from a fresh search, on the groups that it left out."""
    agreements = []
    for some, other in resamples(groups, rng):
        its_classes = np.unique(classes[some], return_inverse=True)[1]
        again = _candidates(components._replace(rows=components.rows[some]), its_classes, groups[some], rng)
        weights, offsets = _readouts(components.rows[some], its_classes, again)
        said = components.rows[other] @ weights + offsets > 0
        agreements.append(correlations(on[other] > 0.5, said).max(1, initial=0))
    return np.median(agreements, axis=0)


def _readouts(rows: np.ndarray, classes: np.ndarray, fits: Mixtures) -> tuple[np.ndarray, np.ndarray]:
    weights, offsets = np.zeros((rows.shape[1], len(fits.evidence))), np.zeros(len(fits.evidence))
    for size in np.unique(fits.components):
        same = fits.components == size
        weights[:size, same], offsets[same] = read_without_label(rows[:, :size], classes, fits.on[:, same])
    return weights, offsets


def _candidates(components: Components, classes: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> Mixtures:
    """A split that is rough among few components may be clean among more, so the best are carried on."""
    carried, found = np.zeros((len(classes), 0), np.float32), []
    for size in sorted({min(size, components.rows.shape[1], len(classes) // 4 + 1) for size in _COMPONENTS}):
        z = components.rows[:, :size]
        guesses = _guesses(components, size, rng)
        if classes.any():  # A factor that goes with the label is plainest when the label is ignored.
            unlabelled = _distinct(fit_mixtures(z, np.zeros_like(classes), groups, guesses, _FIRST_STEPS))
            guesses = np.column_stack([guesses, unlabelled.on[:, :_CARRIED]])
        rough = _distinct(fit_mixtures(z, classes, groups, guesses, _FIRST_STEPS)).on[:, : 2 * _CARRIED]
        fits = _distinct(fit_mixtures(z, classes, groups, np.column_stack([rough, carried]), _STEPS))
        fits = fits.take(fits.class_shift < _LARGEST_CLASS_SHIFT)
        carried = fits.on[:, :_CARRIED]
        found.append(fits.take(fits.evidence > 0))
    return Mixtures.joined(found)


def _guesses(components: Components, size: int, rng: np.random.Generator) -> np.ndarray:
    """A local artefact shows in single input values, a global one in single components, and others in neither."""
    chances = components.two_valued / components.two_valued.sum()
    values = np.unique(rng.choice(len(chances), max(2 * _STARTS, size // 2), p=chances))
    z, loadings = components.rows[:, :size], components.axes[values, :size] * components.spread[:size]
    lines = np.column_stack([np.eye(size)[:, :_STARTS], unit_columns(loadings.T), least_gaussian(z, _STARTS, rng)])
    return z @ lines > rng.choice([-0.7, 0, 0, 0.7], lines.shape[1])


def _distinct(fits: Mixtures) -> Mixtures:
    """One of each split with enough rows on both sides, in order of evidence."""
    fits = fits.take(np.abs((fits.on > 0.5).mean(0) - 0.5) < 0.5 - _SMALLEST_SHARE)
    fits = fits.take(np.argsort(-fits.evidence))
    return fits.take(~np.triu(correlations(fits.on, fits.on) > 0.97, 1).any(0))


def _sizes(components: Components, on: np.ndarray, classes: np.ndarray, earlier: list[np.ndarray]) -> np.ndarray:
    """The variance that each split explains, over the root of its entropy, or 0 if it says nothing new.

    The entropy prefers one level against the rest to a mixture of levels. The variance is what the split
    would explain beyond the earlier ones if it were independent of the label.
    """
    on = on.astype(np.float32)
    cells = np.unique(np.column_stack([classes, *earlier]), axis=0, return_inverse=True)[1]
    left, share = given_label(on, cells), on.mean(0)
    variance = left.var(0) + 1e-9
    patterns = components.spread[:, None] * (components.rows.T @ left) / len(on) / variance
    new = variance / (given_label(on, classes).var(0) + 1e-9)
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
    says_more = (new > _LEAST_NEWS) & (variance > _LEAST_BEYOND_LABEL * on.var(0))
    return says_more * (patterns**2).sum(0) * new * on.var(0) / np.sqrt(entropy)
