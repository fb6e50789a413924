"""Finds the factors along which some inputs vary, with no labels for them: switches first, then axes."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cibp_jax.statistics.axes import Axis, find_axes
from cibp_jax.statistics.components import Components, principal_components
from cibp_jax.statistics.switches import Split, find_splits

_MOST_ROWS, _MOST_VALUES = 2048, 2**26  # More rows cost time and memory, and find little more.
_FEWEST_GROUPS = 16
_CLEARLY_MORE = 1.5
_LABEL_BANDS = 8  # A continuous label is held fixed in this many bands.


class Factors(NamedTuple):
    """Linear readings of flattened inputs. They need no label, and work in NumPy and inside `jit`."""

    directions: Any  # (values, count)
    offsets: Any  # (count,)
    signs: Any  # (count, count). Column k has a 1 for its own reading, or −1 for each of the levels that it is not.
    is_switch: Any  # (count,) booleans. The others are axes.
    overruled_by: Any  # (count, count): 1 at [j, k] if j and the later k are levels of one thing, such as colours.
    stability: Any  # (count,) from 0 to 1: how well a fresh search of two thirds of the groups finds it again.

    def scores(self, x: Any) -> Any:
        """(rows, count): a switch's logit, or a row's place along an axis in standard deviations."""
        readings = x.reshape(len(x), -1) @ self.directions + self.offsets
        xp = readings.__array_namespace__()
        return xp.min(xp.where(self.signs != 0, readings[:, :, None] * self.signs, 1e9), axis=1, initial=1e9)

    def values(self, x: np.ndarray) -> np.ndarray:
        """(rows, count): `scores`, but 0 or 1 for a switch."""
        scores = self.scores(x)
        return np.where(self.is_switch, scores > 0, scores)


def find_factors(
    x: np.ndarray | Components,
    y: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    *,
    switches: int = 8,
    axes: int = 4,
    seed: int = 0,
) -> Factors:
    """The factors of `x` that come back when a third of the groups are left out. There may be none.

    The label is held fixed, so a factor that goes with it does not absorb it, and the label itself is no factor.

    Args:
        x: (rows, ...) inputs, or their `principal_components`. Standardise columns that have different units.
            Time grows with the rows: see `rows_to_search`.
        y: (rows,) integer classes or float amounts.
        groups: (rows,) integers, such as patients.
        switches: The most two-valued factors to return. "On" is the rarer side, or one of several levels.
        axes: The most continuous factors to return.
        seed: Seeds the guesses and the resamples.

    >>> rng = np.random.default_rng(0)
    >>> marked = rng.random(300) < 0.3
    >>> x = rng.normal(size=(300, 10)) + 3 * marked[:, None]
    >>> factors = find_factors(x, axes=0)
    >>> factors.is_switch.tolist(), bool(np.all(factors.values(x)[:, 0] == marked))
    ([True], True)
    """
    with threadpool_limits(1):  # On these small products, threads gain little, and lose tenfold on a busy machine.
        components = x if isinstance(x, Components) else principal_components(x.reshape(len(x), -1))
        rows, width = components.rows.shape
        classes = np.zeros(rows, int) if y is None else classes_of(y)
        groups = np.arange(rows) if groups is None else groups
        if len(np.unique(groups)) < _FEWEST_GROUPS <= rows:  # A few large groups, such as sites, may be the factor.
            groups = np.arange(rows)
        rng = np.random.default_rng(seed).spawn(1)[0]  # Simulated data may have drawn its factors from the plain seed.
        searchable = width > 0 and rows >= _FEWEST_GROUPS
        splits = find_splits(components, classes, groups, switches, rng) if searchable and switches else []
        known = np.array([split.on for split in splits]).reshape(len(splits), rows).T
        lines = find_axes(components, classes, groups, known, axes, rng) if searchable and axes else []

    count = len(splits) + len(lines)
    signs, overruled_by, start = np.eye(count), np.zeros((count, count)), 0
    for members in _exclusive_sets(splits):
        stop = start + len(members)
        signs[:, start:stop] = 0
        signs[members, start:stop] = _levels(components, known[:, members])
        overruled_by[start:stop, start:stop] = np.triu(np.ones((len(members),) * 2), 1)
        start = stop
    found: list[Split | Axis] = [*splits, *lines]
    weights = np.array([each.weights for each in found]).reshape(count, width).T
    directions, offsets = components.in_values(weights, np.array([split.offset for split in splits] + [0] * len(lines)))
    own = np.array([each.stability for each in found])
    return Factors(
        directions.astype(np.float32),
        offsets.astype(np.float32),
        signs.astype(np.float32),
        np.arange(count) < len(splits),
        overruled_by.astype(np.float32),
        np.array([own[column != 0].min() for column in signs.T]),
    )


def rows_to_search(values: int) -> int:
    """How many rows are worth searching, if each has this many `values`."""
    return int(np.clip(_MOST_VALUES // values, 64, _MOST_ROWS))


def classes_of(y: np.ndarray) -> np.ndarray:
    """Integers from 0, with none left out: the classes, or the bands of a float amount."""
    if np.issubdtype(y.dtype, np.floating) and len(np.unique(y)) > _LABEL_BANDS:
        y = np.searchsorted(np.quantile(y, np.arange(1, _LABEL_BANDS) / _LABEL_BANDS), y)
    return np.unique(y, return_inverse=True)[1]


def _exclusive_sets(splits: list[Split]) -> list[list[int]]:
    """Splits that are never on together, such as red, green and blue, are levels of one thing."""
    sets: list[list[int]] = []

    def apart(first: np.ndarray, second: np.ndarray) -> bool:
        return bool(np.mean(first & second) < 0.1 * first.mean() * second.mean())

    for index, split in enumerate(splits):
        if home := next((members for members in sets if all(apart(split.on, splits[k].on) for k in members)), None):
            home.append(index)
        else:
            sets.append([index])
    return sets


def _levels(components: Components, on: np.ndarray) -> np.ndarray:
    """The `Factors.signs` of n exclusive splits, which make n + 1 levels.

    A level that adds clearly the most to the inputs comes first, as white does among colours. The last needs no switch.
    """
    count, levels = on.shape[1], np.column_stack([on, ~on.any(1)])
    if count == 1:
        return np.eye(1)
    sizes = levels.sum(0)
    means = components.mean @ components.axes + levels.T @ components.rows * components.spread / (sizes[:, None] + 1e-9)
    added = (means**2).sum(1) * sizes / (len(on) - sizes)
    first = int(added.argmax()) if added.max() > _CLEARLY_MORE * np.sort(added)[-2] else 0
    order = [first, *np.delete(np.arange(count + 1), first)][:count]
    return np.column_stack([np.eye(count), -np.ones(count)])[:, order]
