"""Random convolutions: a fixed representation of signals, small pictures and volumes, for a linear head.

As in MiniRocket (Dempster et al., 2021), each filter reads a few channels, and its threshold is one of its own
responses to the training rows. Here filters run on a pyramid of ever coarser copies of the input, and what exceeds the
threshold is averaged over a coarse grid, so that features keep their rough position.

>>> signals = np.random.default_rng(0).normal(size=(5, 100, 12))
>>> apply(fit(signals, seed=0), signals).shape == (5, width((100, 12)))
True
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.core.backend import on_cpu

FIT_ROWS = 64  # `fit` reads no more.
_WIDTH = 4096  # Roughly: the levels share it equally.
_FILTER_CHANNELS = 9  # The most that one filter reads.
_CACHED_VALUES = 2**14  # Of inputs whose patches and responses stay in a CPU's cache.
_FLOOR = 1e-3  # Keeps the root's slope finite.


class _Design(NamedTuple):
    taps: int  # Of a filter, along each axis.
    cells: int  # Of the pooling grid, along each axis.
    longest: int  # Longer axes are shrunk first.
    shortest: int  # The pyramid ends before its longest axis is shorter.
    positions: int  # Filters stride so as to be read at no more places along an axis.


# By the number of spatial axes.
_DESIGNS = {1: _Design(9, 2, 8192, 12, 1024), 2: _Design(5, 4, 64, 7, 32), 3: _Design(3, 3, 64, 8, 16)}


def supports(shape: tuple[int, ...]) -> bool:
    """Whether examples of (spatial axes…, channels) have one, two or three spatial axes."""
    return len(shape) - 1 in _DESIGNS


def width(shape: tuple[int, ...]) -> int:
    """The number of features for examples of `shape`."""
    return sum(_filter_count(shape) * math.prod(_grid(sides)) for sides in _pyramid_sides(shape))


def fit(inputs: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Draws the filters, and sets their scales and thresholds on scaled `inputs` of (rows, spatial axes…, channels).

    The arrays' shapes depend only on the shape of one example.
    """
    rng, shape = np.random.default_rng(seed), inputs.shape[1:]
    count, channels, taps = _filter_count(shape), shape[-1], _DESIGNS[len(shape) - 1].taps ** (len(shape) - 1)
    rows = rng.permutation(len(inputs))[:FIT_ROWS]
    pyramids = [_pyramid(np.asarray(inputs[row : row + 1], np.float32)) for row in rows]
    filters, thresholds = [], []
    for level in zip(*pyramids, strict=True):
        pattern = rng.standard_normal((taps, 1, count))
        pattern[..., ::2] -= pattern[..., ::2].mean(0)  # Half of the filters ignore the baseline.
        read = (min(channels, _FILTER_CHANNELS) + 1) ** rng.random(count)
        chosen = rng.random((channels, count)).argsort(0) < read.astype(int)
        weights = (pattern * chosen * rng.choice([-1, 1], chosen.shape)).reshape(-1, count).astype(np.float32)
        responses = np.concatenate([rng.choice(_patches(x).reshape(-1, len(weights)), 64) @ weights for x in level])
        spread = responses.std(0, dtype=np.float64)
        spread = np.where(spread > 1e-5, spread, 1)
        filters.append(weights / spread)
        thresholds.append(responses[rng.integers(len(responses), size=count), np.arange(count)] / spread)
    return {"filters": np.array(filters, np.float32), "thresholds": np.array(thresholds, np.float32)}


def apply(arrays: dict[str, Array], x: Array) -> Array:
    """The features (rows, width) of scaled inputs. It is pure, and can be compiled and differentiated."""
    if not on_cpu():
        return _features(arrays, x)
    rows = 2 ** max(0, int(math.log2(_CACHED_VALUES / math.prod(x.shape[1:]))))
    return jax.lax.map(lambda example: _features(arrays, example[None])[0], x, batch_size=rows)


def _features(arrays: dict[str, Array], x: Array) -> Array:
    features = []
    for level, filters, thresholds in zip(_pyramid(x), arrays["filters"], arrays["thresholds"], strict=True):
        excess = jnp.maximum(_patches(level) @ filters - thresholds, 0)
        features.append(_shrink(excess, _grid(level.shape[1:-1])).reshape(len(x), -1))
    return jnp.sqrt(jnp.concatenate(features, axis=1) + _FLOOR)


def _grid(sides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(min(side, _DESIGNS[len(sides)].cells) for side in sides)


def _filter_count(shape: tuple[int, ...]) -> int:
    return _WIDTH // sum(math.prod(_grid(sides)) for sides in _pyramid_sides(shape))


def _pyramid_sides(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    design = _DESIGNS[len(shape) - 1]
    levels = [tuple(min(side, design.longest) for side in shape[:-1])]
    while max(halved := tuple(-(-side // 2) for side in levels[-1])) >= design.shortest:
        levels.append(halved)
    return levels


def _pyramid[T: (np.ndarray, Array)](x: T) -> list[T]:
    return list(itertools.accumulate(_pyramid_sides(x.shape[1:]), _shrink, initial=x))[1:]


def _shrink[T: (np.ndarray, Array)](x: T, sides: tuple[int, ...]) -> T:
    """Means over windows that are spread evenly along each spatial axis. They overlap where sizes do not divide."""
    for axis, side in enumerate(sides, 1):
        length = x.shape[axis]
        window = -(-length // side)
        if length % side:
            starts = np.linspace(0, length - window, side).round().astype(int)
            x = x.take((starts[:, None] + np.arange(window)).ravel(), axis, mode="clip")
        x = x.reshape(*x.shape[:axis], side, window, *x.shape[axis + 1 :]).mean(axis + 1)
    return x


def _patches[T: (np.ndarray, Array)](x: T) -> T:
    """(rows, positions…, taps × channels). A product with these is faster on a CPU than XLA's convolution."""
    design, xp = _DESIGNS[x.ndim - 2], x.__array_namespace__()
    for axis, side in enumerate(x.shape[1:-1], 1):
        centres = np.arange(0, side, -(-side // design.positions))
        taps = [(centres + offset - design.taps // 2).clip(0, side - 1) for offset in range(design.taps)]
        x = xp.concat([x.take(tap, axis, mode="clip") for tap in taps], axis=-1)
    return x
