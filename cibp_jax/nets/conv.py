"""One stack of convolution blocks for signals, pictures and volumes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import identity
from jax.typing import DTypeLike

from cibp_jax.nets.convolution import CHANNELS_LAST, Layout, layout_for
from cibp_jax.nets.layers import Dropout, PooledNorm, batch_norm
from cibp_jax.nets.planar import Pads, Sizes
from cibp_jax.nets.pooling import cell_max, max_pool

Norm = Literal["before", "after"] | None  # Where batch norm stands, relative to the activation.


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

    def pads(self, sizes: Sizes) -> Pads:
        return tuple(jax.lax.padtype_to_pads(sizes, self.kernel, self.stride, "SAME" if self.padded else "VALID"))


def _kernel_init(key: Array, shape: Sizes) -> Array:
    """LeCun's, drawn as a matrix: XLA takes seconds to compile the same draw for each kernel of many axes."""
    return nn.initializers.lecun_normal()(key, (math.prod(shape[:-1]), shape[-1])).reshape(shape)


class ConvBlock(nn.Module):
    """One block, on arrays in `layout`."""

    block: Block
    activation: Callable[[Array], Array] = nn.relu
    norm: Norm = None
    layout: Layout = CHANNELS_LAST

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        block, layout, activation = self.block, self.layout, self.activation
        per_channel = functools.partial(layout.per_channel, axes=x.ndim - 2)
        kernel = self.param("kernel", _kernel_init, (*block.kernel, x.shape[layout.channel_axis], block.channels))
        bias = per_channel(self.param("bias", nn.initializers.zeros, (block.channels,)).astype(x.dtype))
        x = Dropout(block.dropout, layout.rows_axis)(x, train, axis_name)
        tiled = block.pool == block.pool_stride
        cell, pads = block.pool if tiled else (1,) * len(block.pool), block.pads(x.shape[1:-1])
        convolved = functools.partial(layout.convolve, x, kernel.astype(x.dtype), block.stride, pads, cell)
        # A rising function can wait for the smaller, pooled array.
        rising = activation in (nn.relu, nn.tanh)
        if self.norm is None and rising:
            x = convolved(lambda cells, axes: activation(cell_max(cells, axes) + bias))
        elif self.norm is None:
            x = convolved(lambda cells, axes: cell_max(activation(cells + bias), axes))
        elif self.norm == "before" and not rising:
            x = layout.convolve(x, kernel.astype(x.dtype), block.stride, pads, (1,) * len(cell), cell_max)
            x = max_pool(activation(batch_norm(x + bias, train, axis_name, layout.channel_axis)), cell, cell)
        else:
            early, late = (activation, identity) if self.norm == "after" else (identity, activation)
            norm = PooledNorm(block.channels, name="BatchNorm_0")
            signs = per_channel(norm.signs().astype(x.dtype))
            pooled, moments = convolved(lambda cells, axes: _pool_with_moments(early(cells + bias), axes, signs))
            mean, factor, shift = map(
                per_channel, norm([each.mean(layout.rows_axis) for each in moments], train, axis_name)
            )
            x = late(((pooled - mean) * factor + shift).astype(x.dtype))
        return x if tiled else max_pool(x, block.pool, block.pool_stride)


class ConvStack(nn.Module):
    """(rows, *spatial, channels) to the same form, smaller."""

    blocks: tuple[Block, ...]
    activation: Callable[[Array], Array] = nn.relu
    norm: Norm = None
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        layout = layout_for(max(block.channels for block in self.blocks))
        x = layout.enter(x.astype(self.dtype))
        for block in self.blocks:
            x = ConvBlock(block, self.activation, self.norm, layout)(x, train, axis_name)
        return layout.leave(x)


def _pool_with_moments(cells: Array, axes: Sizes, signs: Array) -> tuple[Array, tuple[Array, Array]]:
    """What `PooledNorm` needs: each cell's largest value, or its least, and each row's moments before pooling."""
    values, (_, *space, _) = cells.astype(jnp.float32), (axis for axis in range(cells.ndim) if axis not in axes)
    return signs * cell_max(signs * cells, axes), (values.mean((*axes, *space)), (values**2).mean((*axes, *space)))
