"""Finds axes: factors that vary smoothly, such as age or exposure."""

import warnings
from typing import NamedTuple

import numpy as np

from cibp_jax.statistics.components import Components, correlations, resamples
from cibp_jax.statistics.erasure import given_label

_LEADING = 8
_LEAST_STABILITY = 0.8
_MOST_OVERLAP = 0.5  # The correlation of two axes.


class Axis(NamedTuple):
    """`components.rows @ weights` is each row's place along it, with a variance of 1 and its longer tail upward."""

    weights: np.ndarray  # (components,)
    stability: float  # Its correlation, on left-out groups, with the nearest axis that the others give.


def find_axes(
    components: Components,
    classes: np.ndarray,
    groups: np.ndarray,
    known: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> list[Axis]:
    """Up to `count` axes of variation within the classes, the largest first, beside the (rows, any) `known` factors.

    Independent components come first, since they separate factors of like size. Where they are not stable, as among
    Gaussian factors, principal components fill the places.
    """
    scores = components.rows.astype(np.float64) * components.spread
    patterns = np.linalg.lstsq(given_label(known.astype(np.float64), classes), scores)[0]
    beside = np.eye(scores.shape[1]) - np.linalg.pinv(patterns) @ patterns
    within = given_label(scores @ beside, classes)
    if within.var(0).sum() < 1e-6 * scores.var(0).sum():
        return []
    kinds = _lines(within, rng)
    agreements = [
        np.concatenate(
            [
                correlations(within[other] @ lines, within[other] @ again).max(1, initial=0)
                for lines, again in zip(kinds, _lines(within[some], rng), strict=True)
            ]
        )
        for some, other in resamples(groups, rng)
    ]
    lines, stability = np.column_stack(kinds), np.median(agreements, axis=0)
    places, chosen = within @ lines, list[int]()
    sizes = np.linalg.norm(within.T @ places, axis=0) / np.linalg.norm(places, axis=0)
    for line in np.lexsort((-sizes, np.arange(len(sizes)) >= kinds[0].shape[1])):
        if stability[line] >= _LEAST_STABILITY and np.all(
            correlations(places[:, [line]], places[:, chosen]) < _MOST_OVERLAP
        ):
            chosen.append(line)
    axes = []
    for line in sorted(chosen, key=lambda line: -sizes[line])[:count]:
        weights = components.spread * (beside @ lines[:, line])
        along = components.rows @ weights
        axes.append(Axis(weights * np.copysign(1 / along.std(), np.mean(along**3)), float(stability[line])))
    return axes


def _lines(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The independent and the principal components among the leading ones, each as (components, lines)."""
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    rows = rows - rows.mean(0)
    _, singular, turns = np.linalg.svd(rows, full_matrices=False)
    singular = singular[singular > 1e-3 * singular[0]]
    # Marchenko and Pastur's edge, with a margin, if most components are noise. A few may all be signal.
    edge = 1.1 * np.median(singular) * (1 + (len(singular) / len(rows)) ** 0.5) if len(singular) > _LEADING else 0
    count = min(_LEADING, int(np.count_nonzero(singular > edge)))
    principal = turns[:count].T / singular[:count] * len(rows) ** 0.5
    if count < 2:
        return principal[:, :0], principal
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Stability is the test.
        ica = FastICA(whiten=False, max_iter=50, tol=1e-3, random_state=int(rng.integers(2**31))).fit(rows @ principal)
    return principal @ ica.components_.T, principal
