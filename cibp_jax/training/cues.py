"""Cues: a few numbers from each input, which are too poor to show the task, and rich enough to show a shortcut."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.protocol import Held, Problem
from cibp_jax.statistics.factors import find_factors, rows_to_search

WIDTH = 24  # Every cue is cut or padded to this many numbers.
_MOST_VALUES = 2**16  # Of a larger input, linear cues read evenly spaced values.
_ORDERS = 4  # Of the differences that measure texture.
_NEAR_BEST = 0.8  # A value is telling if it separates the classes this well, as a share of the best value.


class Examples(NamedTuple):
    """What a linear cue is fitted to."""

    values: np.ndarray  # (rows, values), from `flat_values`.
    classes: np.ndarray  # (rows,)
    held: Held


class Cue(NamedTuple):
    """Has one of `statistics` and `directions`."""

    name: str  # In plain words.
    statistics: Callable[[Array], Array] | None = None  # Scaled inputs -> (rows, numbers).
    directions: Callable[[Examples], np.ndarray] | None = None  # -> (values, numbers), to project the values on.
    # Whether it is as likely to be evidence as a shortcut. It must then be wrong with confidence, as a shortcut is.
    must_be_abrupt: bool = False

    def read(self, x: Array, directions: Array | None) -> Array:
        """(rows, `WIDTH`)."""
        return padded(self.statistics(x) if self.statistics else flat_values(x) @ directions)


def cues(problem: Problem) -> dict[str, Cue]:
    """Those that suit these inputs, by the keys under which a model holds them."""
    found = {
        "values": Cue("the values that vary most with the label", directions=_telling_values, must_be_abrupt=True),
        "factor": Cue("a two-valued factor within the classes", directions=_switches),
    }
    if problem.outputs > 2:
        found["marks"] = Cue("the values that single out each class", directions=_marks, must_be_abrupt=True)
    if len(problem.spec.shape) > 1:
        found["channels"] = Cue("each channel's mean and spread (colour, gain)", _channel_statistics)
        found["texture"] = Cue("texture (sharpness, noise)", _texture)
    return found


def flat_values(x: Any) -> Any:
    return x.reshape(len(x), -1)[:, :: math.ceil(math.prod(x.shape[1:]) / _MOST_VALUES)]


def padded(columns: Any) -> Any:
    return columns.__array_namespace__().pad(columns[:, :WIDTH], ((0, 0), (0, max(WIDTH - columns.shape[1], 0))))


def _channel_statistics(x: Array) -> Array:
    x = x.reshape(len(x), -1, x.shape[-1]).mT
    return jnp.stack([x.mean(2), x.std(2)], 2).reshape(len(x), -1)


def _texture(x: Array) -> Array:
    """The logarithms of three norms of ever higher differences along the last spatial axis, over the spread."""
    x = x.mean(-1) if x.ndim > 3 else x.mT  # A signal's leads have signs of their own, and would cancel.
    spread, norms = x.reshape(len(x), -1).std(1, keepdims=True), []
    for _ in range(min(_ORDERS, x.shape[-1] - 1)):
        x = jnp.diff(x)
        sizes = jnp.abs(x).reshape(len(x), -1)
        norms += [sizes.mean(1), jnp.sqrt((sizes**2).mean(1)), sizes.max(1)]
    return jnp.log(jnp.column_stack([*norms, spread]) / (spread + 1e-6) + 1e-4)


def _telling_values(examples: Examples) -> np.ndarray:
    """Those with the largest share of their variance between the classes, such as a border's."""
    means, variances = _class_moments(examples)
    shares = means.var(0) / (means.var(0) + variances.mean(0) + 1e-6)
    return _main_directions(means, shares >= _NEAR_BEST * shares.max())


def _marks(examples: Examples) -> np.ndarray:
    """For each class, those with the highest Fisher ratio against the others."""
    means, variances = _class_moments(examples)
    others = [np.arange(len(means)) != index for index in range(len(means))] if len(means) > 1 else [[True]]
    gaps = means - [means[rest].mean(0) for rest in others]
    ratios = gaps**2 / (variances + [variances[rest].mean(0) + means[rest].var(0) for rest in others] + 1e-2)
    return _main_directions(means, (ratios >= _NEAR_BEST * ratios.max(1, keepdims=True)).any(0))


def _switches(examples: Examples) -> np.ndarray:
    """The search holds the label fixed, so it learns nothing of it, and may read every training row."""
    rows = examples.held.train.sample(rows_to_search(examples.values.shape[1]))
    return find_factors(rows.inputs(flat_values), rows.y, rows.groups, switches=4, axes=0).directions


def _class_moments(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    members = [examples.values[examples.classes == index] for index in np.unique(examples.classes)]
    return np.array([rows.mean(0) for rows in members]), np.array([rows.var(0) for rows in members])


def _main_directions(means: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Those in which the (classes, values) `means` differ, within the `chosen` values."""
    _, sizes, directions = np.linalg.svd((means - means.mean(0)) * chosen, full_matrices=False)
    return directions[sizes > 0.05 * sizes[0]].T
