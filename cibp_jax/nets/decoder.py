"""A convolutional decoder for inputs of any shape."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.nn import identity
from jax.typing import DTypeLike

from cibp_jax.nets.conv import Block, ConvBlock
from cibp_jax.nets.mlp import MLP
from cibp_jax.nets.planar import Sizes

_SEED_POSITIONS = 64


class ConvDecoder(nn.Module):
    """A code to (rows, *shape), with no final activation.

    A dense layer fills a coarse grid. Each stage then convolves at the coarse resolution and unfolds channels into
    space (sub-pixel convolution), so that no product runs at the full resolution.
    """

    shape: Sizes
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, code: Array) -> Array:
        *sizes, channels = self.shape
        grid, factors = tuple(sizes), []
        while math.prod(grid) > _SEED_POSITIONS:
            factors.append(tuple(2 if n > 1 else 1 for n in grid))
            grid = tuple(-(-n // 2) for n in grid)
        x = MLP((256,), dtype=self.dtype)(code)
        x = nn.Dense(math.prod(grid) * (32 if factors else channels), dtype=self.dtype)(x)
        x = jnp.moveaxis(x.reshape(len(x), -1, *grid), 1, -1)
        ones = (1,) * len(sizes)
        window = ({1: 5, 2: 3}.get(len(sizes), 2),) * len(sizes)
        for stage, factor in reversed(list(enumerate(factors))):
            width = channels if stage == 0 else 32 if len(sizes) == 1 else min(32, 4 * 2**stage)
            block = Block(width * math.prod(factor), window, ones, ones, ones)
            x = _depth_to_space(ConvBlock(block, identity)(nn.relu(x)), factor)
        return x[(slice(None), *map(slice, sizes))].astype(jnp.float32)


def _depth_to_space(x: Array, factor: Sizes) -> Array:
    rows, *sizes, _ = x.shape
    axes = len(sizes)
    order = [0, *(1 + axis + part * (axes + 1) for axis in range(axes) for part in (0, 1)), axes + 1]
    x = x.reshape(rows, *sizes, -1, *factor).transpose(order)
    return x.reshape(rows, *(n * f for n, f in zip(sizes, factor, strict=True)), -1)
