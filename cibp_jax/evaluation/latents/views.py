"""Fixed summaries of examples, from which a small model can read a column. Each maps inputs to (rows, features)."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

_CELLS = {1: 12, 2: 7, 3: 4}  # Along each spatial axis, by the number of axes.
_BLOCK_VALUES = 2**19  # Small enough to stay in the processor's cache.


def views_for(shape: tuple[int, ...]) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """The views that make sense for examples of this shape."""
    if len(shape) - 1 not in _CELLS:
        return {"values": values}
    return {"channel balance": channel_balance, "values": values, "edges": edges}


def values(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1).astype(np.float32)


def channel_balance(inputs: np.ndarray) -> np.ndarray:
    """Each channel's part of the example's whole amplitude: colour, whatever the brightness."""
    flat = inputs.reshape(len(inputs), -1, inputs.shape[-1])
    channels = (flat[..., channel].astype(np.float32) for channel in range(flat.shape[-1]))
    energy = np.stack([np.einsum("ij,ij->i", channel, channel) for channel in channels], axis=1)
    return np.sqrt(energy / np.maximum(energy.sum(1, keepdims=True), 1e-30))


def edges(inputs: np.ndarray) -> np.ndarray:
    """How much the example rises and falls in each direction, on a coarse grid: shape, whatever the colour."""
    rows = max(_BLOCK_VALUES // inputs[0].size, 1)
    return np.concatenate([_edges(inputs[start : start + rows]) for start in range(0, len(inputs), rows)])


def _edges(inputs: np.ndarray) -> np.ndarray:
    sizes = inputs.shape[1:-1]
    channels = np.moveaxis(inputs, -1, 0)
    # The leads of a signal are different things. The channels of a picture show the same thing.
    planes = inputs.swapaxes(1, 2) if len(sizes) == 1 else functools.reduce(np.maximum, channels)[:, None]
    padded = np.pad(planes.astype(np.float32), [(0, 0), (0, 0), *[(1, 1)] * len(sizes)], mode="edge")

    def shifted(offsets: tuple[int, ...]) -> np.ndarray:
        window = [slice(1 + step, 1 + step + size) for step, size in zip(offsets, sizes, strict=True)]
        return padded[tuple([slice(None)] * 2 + window)]

    directions = [offsets for offsets in itertools.product((-1, 0, 1), repeat=len(sizes)) if any(offsets)]
    pooled = []
    for offsets in directions:
        rise = np.maximum(shifted(offsets) - shifted(tuple(-step for step in offsets)), 0)
        for size in reversed(sizes):
            rise = np.moveaxis(np.tensordot(rise, _soft_cells(size, _CELLS[len(sizes)]), 1), -1, 2)
        pooled.append(rise.reshape(len(inputs), -1))
    return np.sqrt(np.concatenate(pooled, axis=1))


@functools.cache
def _soft_cells(size: int, cells: int) -> np.ndarray:
    """(size, cells) overlapping triangular weights, so that a small shift changes the sums only a little."""
    cells = min(cells, size)
    position = (np.arange(size) + 0.5) * cells / size - 0.5
    return np.maximum(1 - np.abs(position[:, None] - np.arange(cells)), 0).astype(np.float32)
