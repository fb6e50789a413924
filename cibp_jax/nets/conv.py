"""One stack of convolution blocks for signals, pictures and volumes."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from cibp_jax.nets.convolution import Sizes, convolve, max_pool, pad_same
from cibp_jax.nets.layers import Dropout, batch_norm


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


class ConvStack(nn.Module):
    """(rows, *spatial, channels) to the same form, smaller."""

    blocks: tuple[Block, ...]
    activation: Callable[[Array], Array] = nn.relu
    norm: Literal["before", "after"] | None = None  # Where batch norm stands, relative to the activation.
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        x = x.astype(self.dtype)
        for index, block in enumerate(self.blocks):
            shape = (*block.kernel, x.shape[-1], block.channels)
            kernel = self.param(f"kernel_{index}", nn.initializers.lecun_normal(), shape).astype(self.dtype)
            bias = self.param(f"bias_{index}", nn.initializers.zeros, (block.channels,)).astype(self.dtype)
            x = Dropout(block.dropout)(x, train, axis_name)
            if block.padded:
                x = pad_same(x, block.kernel, block.stride)
            x = convolve(x, kernel, block.stride) + bias
            if self.norm == "before":
                x = batch_norm(x, train, axis_name)
            x = self.activation(x)
            if self.norm == "after":
                x = batch_norm(x, train, axis_name)
            x = max_pool(x, block.pool, block.pool_stride)
        return x
