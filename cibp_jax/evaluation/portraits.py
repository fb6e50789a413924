"""Shows a factor by real examples: those at both its ends, pairs alike in all else, and a map of where it shows."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import euclidean_distances

from cibp_jax.data.dataset import Variable
from cibp_jax.statistics.erasure import given_label, standardize
from cibp_jax.statistics.factors import classes_of

_END_SHARE = 0.25  # Of the rows, at each end of an axis.
_ACROSS = 8  # Examples in a row of a grid. Volumes get three.
_PAIRED = 256  # Rows at each end among which pairs are sought.
_LONGEST_SIDE = {3: 128, 4: 48}  # By the length of an example's shape. Larger pictures and volumes are thinned.


class Portrait(NamedTuple):
    """Grids of examples. Row 0 is on, or high, and row 1 is off, or low."""

    ends: np.ndarray  # (2, count, *shape): the clearest examples.
    pairs: np.ndarray  # (2, count, *shape): each column has one label, and is otherwise as alike as can be found.
    means: np.ndarray  # (2, 1, *shape): the mean example at each end, with the label held fixed.


def portray(
    scores: np.ndarray, is_switch: bool, features: np.ndarray, examples: np.ndarray, label: Variable
) -> Portrait | None:
    """The portrait of one factor, or None if it does not vary among these rows.

    Args:
        scores: (rows,) a switch's logits, or the places along an axis.
        features: (rows, ...) in which likeness is measured. Columns of a table are standardised.
        examples: (rows, *shape) to show, such as the pictures that the features were made from. Rows of a table
            are shown as standard scores.
    """
    low, high = (0, 0) if is_switch else np.quantile(scores, [_END_SHARE, 1 - _END_SHARE])
    order = np.argsort(-scores, kind="stable")
    upper, lower = order[scores[order] > high], order[scores[order] <= low][::-1]
    if not (count := min(3 if examples.ndim > 4 else _ACROSS, len(upper), len(lower))):
        return None
    classes = classes_of(label.values.astype(int) if label.categorical else label.values)
    values = (scores > 0).astype(np.float64) if is_switch else scores.astype(np.float64)
    within = given_label(values[:, None], classes)[:, 0]
    within = within if within.any() else values - values.mean()  # It is the label, in these rows.
    slopes = (within / (within @ within)).astype(np.float32)

    flat = standardize(filled(features, features))[0] if features.ndim == 2 else features.reshape(len(features), -1)
    rest = flat - np.outer(values.astype(np.float32), slopes @ flat)
    distances = euclidean_distances(rest[upper[:_PAIRED]], rest[lower[:_PAIRED]])
    distances += (distances.max() + 1) * (classes[upper[:_PAIRED], None] != classes[lower[:_PAIRED]])
    pairs = []
    for _ in range(count):
        one, other = np.unravel_index(distances.argmin(), distances.shape)
        pairs.append((upper[one], lower[other]))
        distances[one], distances[:, other] = np.inf, np.inf

    examples = flat if examples.ndim == 2 else examples
    levels = np.array([values[upper].mean(), values[lower].mean()]) - values.mean()
    means = examples.mean(0, dtype=np.float32) + np.multiply.outer(levels, np.tensordot(slopes, examples, 1))
    grids = examples[np.stack([upper[:count], lower[:count]])], examples[np.transpose(pairs)], means[:, None]
    return Portrait(*map(thinned, grids))


def filled(inputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`inputs` with each missing feature at its mean in `reference`, which is how the models read it."""
    if inputs.ndim != 2 or not (gaps := np.isnan(inputs)).any():
        return inputs
    return np.where(gaps, np.ma.masked_invalid(reference).mean(0).filled(0).astype(inputs.dtype), inputs)


def thinned(grid: np.ndarray) -> np.ndarray:
    """A (rows, columns, *shape) grid of examples, small enough to save and draw."""
    if longest := _LONGEST_SIDE.get(grid.ndim - 2):
        step = -(-max(grid.shape[2:-1]) // longest)
        grid = grid[:, :, *[slice(None, None, step)] * (grid.ndim - 3)]
    return np.array(grid, np.float32)
