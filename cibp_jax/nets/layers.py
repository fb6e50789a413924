"""Batch norm and dropout whose results do not depend on how the batch is split over devices."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import own_rows


def batch_norm(x: Array, train: bool, axis_name: str | None) -> Array:
    """Normalises the last axis by the whole batch's statistics. Call it inside a compact module."""
    return nn.BatchNorm(not train, momentum=0.9, dtype=x.dtype, axis_name=axis_name)(x)


class Dropout(nn.Module):
    """Drops each value with probability `rate`, by a mask drawn for the whole batch."""

    rate: float

    def __call__(self, x: Array, train: bool, axis_name: str | None) -> Array:
        if not train or self.rate == 0:
            return x
        key = self.make_rng("dropout")
        # A byte for each value is a quarter of the random bits, which cost more than the layers around them.
        levels = own_rows(lambda shape: jax.random.bits(key, shape, jnp.uint8), x.shape, axis_name)
        dropped = round(256 * self.rate)
        return jnp.where(levels >= dropped, x * (256 / (256 - dropped)), 0)
