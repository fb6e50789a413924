"""Dense layers."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


class MLP(nn.Module):
    """Flattens each row, then applies dense layers with an activation after every one."""

    widths: Sequence[int]
    activation: Callable[[Array], Array] = nn.relu
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        for width in self.widths:
            x = self.activation(nn.Dense(width, dtype=self.dtype)(x))
        return x


class Head(nn.Module):
    """Hidden layers with tanh, then a linear one. It is small, so it stays in float32."""

    widths: Sequence[int]
    outputs: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return nn.Dense(self.outputs, name="output")(MLP(self.widths, nn.tanh, name="hidden")(features))
