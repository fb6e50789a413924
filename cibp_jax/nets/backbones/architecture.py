"""What the backbone families have in common."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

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
        """A checkpoint's tensors as "stem", "pool", and each block under its index."""

    def stem(self, layer: Layer, pixels: Array, dtype: DTypeLike) -> Array:
        """Normalised pictures (rows, SIDE, SIDE, 3) to the first block's input."""

    def stride(self, index: int) -> int: ...

    def block(self, layer: Layer, x: Array, stride: int, dtype: DTypeLike) -> Array: ...

    def pool(self, layer: Layer, x: Array) -> Array:
        """A tap's output to (rows, regions, channels)."""


def band_means(grid: Array) -> Array:
    """(rows, height, width, channels) to (rows, BANDS, channels). A row on a border is shared between two bands.

    >>> band_means(np.arange(6.0).reshape(1, 6, 1, 1)).ravel().round(2).tolist()
    [0.33, 1.67, 3.33, 4.67]
    """
    height = grid.shape[1]
    shares = np.eye(height, dtype=np.float32).repeat(BANDS, axis=0).reshape(BANDS, height, height).mean(1)
    return (grid.mean(2)[:, None] * shares[..., None]).sum(2)
