"""Batch norm and dropout whose results do not depend on how the batch is split over devices."""

import functools
from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import across_devices, own_rows

_MOMENTUM, _EPSILON = 0.9, 1e-5


def batch_norm(x: Array, train: bool, axis_name: str | None, axis: int = -1) -> Array:
    """Normalises each channel along `axis` by the whole batch's statistics. Call it inside a compact module."""
    return nn.BatchNorm(not train, axis, _MOMENTUM, _EPSILON, dtype=x.dtype, axis_name=axis_name)(x)


class PooledNorm(nn.Module):
    """`batch_norm` and then max-pooling, done in the other order so that the large array is never normalised.

    The norm rises or falls in each channel, as `signs` says, so the pooling must keep the largest value or the least.
    """

    channels: int

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, (self.channels,))
        self.bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, self.channels)
        self.var = self.variable("batch_stats", "var", jnp.ones, self.channels)

    def signs(self) -> Array:
        return jnp.where(self.scale < 0, -1.0, 1.0)

    def __call__(self, moments: Sequence[Array], train: bool, axis_name: str | None) -> tuple[Array, Array, Array]:
        """Each channel's mean, factor and bias, from this device's means of x and x² before pooling."""
        mean, var = self.mean.value, self.var.value
        if train:
            mean, square = across_devices(moments, axis_name)
            var = jnp.maximum(square - mean**2, 0)
            if not self.is_initializing():
                self.mean.value = _MOMENTUM * self.mean.value + (1 - _MOMENTUM) * mean
                self.var.value = _MOMENTUM * self.var.value + (1 - _MOMENTUM) * var
        return mean, self.scale * jax.lax.rsqrt(var + _EPSILON), self.bias


class Dropout(nn.Module):
    """Drops each value with probability `rate`, by a mask drawn for the whole batch."""

    rate: float
    rows_axis: Literal[0, -1] = 0

    def __call__(self, x: Array, train: bool, axis_name: str | None) -> Array:
        if not train or self.rate == 0:
            return x
        # Random words cost more than the layers around them, so each one serves four values, a byte for each.
        rows, size = x.shape[self.rows_axis], x.size // x.shape[self.rows_axis]
        words = own_rows(functools.partial(jax.random.bits, self.make_rng("dropout")), (rows, -(-size // 4)), axis_name)
        along = 1 if self.rows_axis == 0 else 0
        words = jnp.moveaxis(words, 1, along)
        levels = jnp.concatenate([(words >> shift) & 255 for shift in (0, 8, 16, 24)], along)
        dropped = round(256 * self.rate)
        kept = jax.lax.slice_in_dim(levels, 0, size, axis=along).reshape(x.shape) >= dropped
        return jnp.where(kept, x * (256 / (256 - dropped)), 0)
