"""What the backbone families have in common."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

SIDE = 224  # Every picture is resized to SIDE × SIDE.
BANDS = 4  # Features are pooled over this many horizontal bands, which keeps coarse position.

Layer = Mapping[str, Any]  # One stem's or block's arrays, by name.


class Architecture(Hashable, Protocol):
    """A stem and a chain of blocks. The outputs of some blocks, the taps, are pooled into features.

    `dtype` is that of the products' operands. Sums, and the activations between blocks, are float32.
    """

    @property
    def depth(self) -> int: ...

    @property
    def taps(self) -> tuple[int, ...]: ...  # Blocks, counted from 0. The last block is one.

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, Layer]:
        """A checkpoint's tensors as "stem", "read_out", and each block under its index."""

    def stem(self, layer: Layer, pixels: Array, dtype: DTypeLike) -> Array:
        """Normalised pictures (rows, SIDE, SIDE, 3) to the first block's input."""

    def stride(self, index: int) -> int: ...

    def block(self, layer: Layer, x: Array, stride: int, dtype: DTypeLike) -> Array: ...

    def read_out(self, layer: Layer, x: Array) -> tuple[Array, Array]:
        """A tap's output as summary tokens (rows, 0 or 1, channels) and a grid (rows, height, width, channels)."""


def features(architecture: Architecture, layer: Layer, x: Array, last: bool) -> Array:
    """A tap's output as (rows, width). `last` says whether it is the network's last block."""
    return pool(*architecture.read_out(layer, x), last)


def pool(summary: Array, grid: Array, last: bool) -> Array:
    """The last block says what a picture shows: its summary token and its mean. Earlier ones say what lies where.

    For those, each band from the top gives the mean of its middle half, the mean of its two outer quarters, and its
    standard deviation.
    """
    if last:
        return jnp.concatenate([summary, grid.mean((1, 2))[:, None]], axis=1).reshape(len(grid), -1)
    lines, quarters = band_shares(grid.shape[1])[..., None], band_shares(grid.shape[2])[..., None]
    middle, outer = (((grid * quarters[pair].mean(0)).sum(2)[:, None] * lines).sum(2) for pair in ([1, 2], [0, 3]))
    squares = jnp.square(grid[:, None] - ((middle + outer) / 2)[:, :, None, None]).mean(3)
    spread = jnp.sqrt((squares * lines).sum(2) + 1e-10)  # The floor keeps the slope finite.
    return jnp.stack([middle, outer, spread], axis=2).reshape(len(grid), -1)


def band_shares(height: int) -> np.ndarray:
    """(BANDS, height): each line's weight in each band's mean. A line on a border is shared.

    >>> (3 * band_shares(6)[:2]).round().tolist()
    [[2.0, 1.0, 0.0, 0.0, 0.0, 0.0], [0.0, 1.0, 2.0, 0.0, 0.0, 0.0]]
    """
    return np.eye(height, dtype=np.float32).repeat(BANDS, axis=0).reshape(BANDS, height, height).mean(1)
