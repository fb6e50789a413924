"""One stack of convolution blocks for signals, pictures and volumes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.nn import identity
from jax.typing import DTypeLike

from cibp_jax.core.backend import on_cpu
from cibp_jax.nets.convolution import Sizes, cell_max, convolve, max_pool, pad_same, rows_last, swap_ends
from cibp_jax.nets.layers import Dropout, PooledNorm, batch_norm

Norm = Literal["before", "after"] | None  # Where batch norm stands, relative to the activation.

# On an accelerator, a stack wider than this uses XLA's own convolutions.
_FEW_CHANNELS = 8


@dataclasses.dataclass(frozen=True)
class Block:
    """Dropout, convolution, activation and max-pooling. Each size has one entry for each spatial axis."""

    channels: int
    kernel: Sizes
    stride: Sizes
    pool: Sizes
    pool_stride: Sizes
    padded: bool = True
    dropout: float = 0.0

    def output_sizes(self, sizes: Sizes) -> Sizes:
        """Below 1 where the input is too small."""
        axes = zip(sizes, self.kernel, self.stride, self.pool, self.pool_stride, strict=True)
        return tuple(((n - (1 if self.padded else k)) // s + 1 - p) // q + 1 for n, k, s, p, q in axes)


def use_native(channels: int) -> bool:
    return not on_cpu() and channels > _FEW_CHANNELS


def _kernel_init(key: Array, shape: Sizes) -> Array:
    """LeCun's, drawn as a matrix: XLA takes seconds to compile the same draw for each kernel of many axes."""
    return nn.initializers.lecun_normal()(key, (math.prod(shape[:-1]), shape[-1])).reshape(shape)


def _pool_with_moments(signs: Array, cells: Array) -> tuple[Array, Array]:
    """What `PooledNorm` needs: each cell's largest value, or its least, and each row's moments before pooling."""
    signs = jnp.expand_dims(signs.astype(cells.dtype), range(1, cells.ndim - 1))
    values = cells.astype(jnp.float32).reshape(*cells.shape[:2], -1, cells.shape[-1])
    return signs * cell_max(signs * cells), jnp.stack([values.mean((0, 2)), (values**2).mean((0, 2))])


class ConvBlock(nn.Module):
    """One block, on arrays of (channels, *spatial, rows)."""

    block: Block
    activation: Callable[[Array], Array] = nn.relu
    norm: Norm = None
    native: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        block = self.block
        kernel = self.param("kernel", _kernel_init, (*block.kernel, len(x), block.channels))
        bias = self.param("bias", nn.initializers.zeros, (block.channels,))
        bias = jnp.expand_dims(bias.astype(x.dtype), range(1, x.ndim))
        x = Dropout(block.dropout, rows_axis=-1)(x, train, axis_name)
        if block.padded:
            x = pad_same(x, block.kernel, block.stride)
        tiled = block.pool == block.pool_stride
        cell = block.pool if tiled else (1,) * len(block.pool)
        convolved = functools.partial(convolve, x, kernel.astype(x.dtype), block.stride, cell, self.native)
        # A rising function can wait for the smaller, pooled array.
        rising = self.activation in (nn.relu, nn.tanh)
        if self.norm is None:
            x = self.activation(convolved(cell_max) + bias) if rising else cell_max(self.activation(convolved() + bias))
        elif self.norm == "before" and not rising:
            x = cell_max(self.activation(batch_norm(convolved() + bias, train, axis_name, axis=1)))
        else:
            early, late = (self.activation, identity) if self.norm == "after" else (identity, self.activation)
            norm = PooledNorm(block.channels, name="BatchNorm_0")
            pool = functools.partial(_pool_with_moments, norm.signs())
            pooled, moments = convolved(lambda cells: pool(early(cells + bias)))
            x = late(norm(pooled, moments, train, axis_name))
        return x if tiled else max_pool(x, block.pool, block.pool_stride)


class ConvStack(nn.Module):
    """(rows, *spatial, channels) to the same form, smaller."""

    blocks: tuple[Block, ...]
    activation: Callable[[Array], Array] = nn.relu
    norm: Norm = None
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        native = use_native(max(block.channels for block in self.blocks))
        x = rows_last(x.astype(self.dtype))
        for block in self.blocks:
            x = ConvBlock(block, self.activation, self.norm, native)(x, train, axis_name)
        return swap_ends(x)
