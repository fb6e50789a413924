"""A convolutional decoder for inputs of any shape."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.nn import identity
from jax.typing import DTypeLike

from cibp_jax.nets.conv import Block, ConvBlock, use_native
from cibp_jax.nets.convolution import Sizes, swap_ends
from cibp_jax.nets.mlp import MLP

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
        x = x.T.reshape(-1, *grid, len(x))
        ones = (1,) * len(sizes)
        window = ({1: 5, 2: 3}.get(len(sizes), 2),) * len(sizes)
        for stage, factor in reversed(list(enumerate(factors))):
            width = channels if stage == 0 else 32 if len(sizes) == 1 else min(32, 4 * 2**stage)
            block = Block(width * math.prod(factor), window, ones, ones, ones)
            x = _depth_to_space(ConvBlock(block, identity, native=use_native(32))(nn.relu(x)), factor)
        return swap_ends(x[(slice(None), *map(slice, sizes))]).astype(jnp.float32)


def _depth_to_space(x: Array, factor: Sizes) -> Array:
    _, *sizes, rows = x.shape
    axes = len(sizes)
    order = [0, *(1 + axis + part * axes for axis in range(axes) for part in (1, 0)), 2 * axes + 1]
    x = x.reshape(-1, *factor, *sizes, rows).transpose(order)
    return x.reshape(-1, *(n * f for n, f in zip(sizes, factor, strict=True)), rows)
