"""Batch norm and dropout whose results do not depend on how the batch is split over devices."""

import functools
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import own_rows


def batch_norm(x: Array, train: bool, axis_name: str | None, axis: int = -1) -> Array:
    """Normalises each channel along `axis` by the whole batch's statistics. Call it inside a compact module."""
    return nn.BatchNorm(not train, axis, momentum=0.9, dtype=x.dtype, axis_name=axis_name)(x)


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
