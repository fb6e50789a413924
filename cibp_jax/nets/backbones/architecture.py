"""What the backbone families have in common."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

SIDE = 224  # Every picture is resized to SIDE × SIDE.
BANDS = 4  # Features are averaged over this many horizontal bands, which keeps coarse position.

Layer = Mapping[str, Any]  # One stem's or block's arrays, by name.


class Architecture(Hashable, Protocol):
    """A stem and a chain of blocks. The outputs of some blocks, the taps, are pooled into features.

    `dtype` is that of the products' operands. Sums, and the activations between blocks, are float32.
    """

    @property
    def depth(self) -> int: ...

    @property
    def taps(self) -> tuple[int, ...]: ...  # Blocks, counted from 0.

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, Layer]:
        """A checkpoint's tensors as "stem", "read_out", and each block under its index."""

    def stem(self, layer: Layer, pixels: Array, dtype: DTypeLike) -> Array:
        """Normalised pictures (rows, SIDE, SIDE, 3) to the first block's input."""

    def stride(self, index: int) -> int: ...

    def block(self, layer: Layer, x: Array, stride: int, dtype: DTypeLike) -> Array: ...

    def read_out(self, layer: Layer, x: Array) -> tuple[Array, Array]:
        """A tap's output as summary tokens (rows, 0 or 1, channels) and a grid (rows, height, width, channels)."""


def features(architecture: Architecture, layer: Layer, x: Array) -> Array:
    """A tap's output as (rows, width): any summary token, and then the mean of each band from the top."""
    summary, grid = architecture.read_out(layer, x)
    bands = (grid.mean(2)[:, None] * band_shares(grid.shape[1])[..., None]).sum(2)
    return jnp.concatenate([summary, bands], axis=1).reshape(len(x), -1)


def band_shares(height: int) -> np.ndarray:
    """(BANDS, height): each line's weight in each band's mean. A line on a border is shared.

    >>> (3 * band_shares(6)[:2]).round().tolist()
    [[2.0, 1.0, 0.0, 0.0, 0.0, 0.0], [0.0, 1.0, 2.0, 0.0, 0.0, 0.0]]
    """
    return np.eye(height, dtype=np.float32).repeat(BANDS, axis=0).reshape(BANDS, height, height).mean(1)
