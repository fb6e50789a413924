"""A convolution stack whose first block normalises half of its channels in each example (IBN-Net; Pan et al., 2018).

That half sees shapes whatever their brightness or contrast, and the other half sees both. Training chooses.
"""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import own_rows
from cibp_jax.nets.conv import ConvBlock, ConvStack

TAPS = "taps"  # The collection in which a training pass leaves "first_block": (rows, 2 · channels) `_style`.
_EPSILON = 1e-4
_NOISE = 0.5  # In training, of the first block's spread. It drowns faint traces, which later blocks would amplify.


class HalfNormalisedStack(ConvStack):
    """`ConvStack`, with instance norm on half of the first block's channels, and no other norm in that block."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        first, space, x = self.blocks[0], tuple(range(1, x.ndim - 1)), x.astype(self.dtype)
        x = jnp.pad(x, [(0, 0), *first.pads(x.shape[1:-1]), (0, 0)], "edge")  # Zeros would tell the brightness.
        x = ConvBlock(dataclasses.replace(first, padded=False), jax.nn.identity)(x, train, axis_name)
        x = x.astype(jnp.float32)
        normed = jax.nn.standardize(x, space, epsilon=_EPSILON, algorithm="stable")  # type: ignore[call-arg]
        x = jnp.where(jnp.arange(first.channels) < first.channels // 2, normed, x)
        shape = (first.channels, *[1] * (x.ndim - 1))
        scale, bias = self.param("scale", nn.initializers.ones, shape), self.param("bias", nn.initializers.zeros, shape)
        x = self.activation(x * scale.ravel() + bias.ravel())
        if train:
            self.put_variable(TAPS, "first_block", _style(x))
            x += _NOISE * jnp.sqrt(x.var((*space, -1), keepdims=True) + _EPSILON) * self._streaks(x.shape, axis_name)
        x = x.astype(self.dtype)
        for block in self.blocks[1:]:
            x = ConvBlock(block, self.activation, self.norm)(x, train, axis_name)
        return x

    def _streaks(self, shape: tuple[int, ...], axis_name: str | None) -> Array:
        """Noise of variance 1 that is a sum over the spatial axes, which takes few random numbers."""
        rows, *sizes, channels = shape
        noise = jnp.zeros(())
        for axis, size in enumerate(sizes, 1):
            draw = functools.partial(jax.random.uniform, self.make_rng("dropout"), minval=-1.0)
            line = own_rows(draw, (rows, size, channels), axis_name)
            noise += jnp.expand_dims(line, [other for other in range(1, len(shape) - 1) if other != axis])
        return noise * (3 / len(sizes)) ** 0.5


def _style(x: Array) -> Array:
    """Each channel's mean and standard deviation over space."""
    x = x.reshape(len(x), -1, x.shape[-1])
    return jnp.hstack([x.mean(1), jnp.sqrt(x.var(1) + _EPSILON**2)])
