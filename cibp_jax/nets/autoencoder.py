"""The encoder and decoder of cIBP-VAE and c-VAE."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from cibp_jax.nets.decoder import ConvDecoder
from cibp_jax.nets.layers import batch_norm
from cibp_jax.nets.mlp import MLP


class Encoder(nn.Module):
    """Inputs to the trunk's features, and one product that holds every head.

    `chroma` below 1 damps the differences between channels. A dense layer then learns each shape once, and not
    once for each colour.
    """

    trunk: nn.Module
    outputs: int
    chroma: float = 1.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> tuple[Array, Array]:
        if self.chroma != 1:
            x = jax.lax.optimization_barrier(x)  # Fused with the scaling before it, this is five times slower.
            grey = functools.reduce(jnp.add, jnp.unstack(x, axis=-1))[..., None] / x.shape[-1]
            x = grey + self.chroma * (x - grey)
        features = self.trunk(x, train, axis_name)
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")  # So that codes start near their prior.
        return features, nn.Dense(self.outputs, dtype=self.dtype, kernel_init=small)(features).astype(jnp.float32)


class Decoder(nn.Module):
    """Both codes to (rows, values): logits or means. With no `widths` it is convolutional."""

    shape: tuple[int, ...]
    widths: tuple[int, ...] | None
    normalise_codes: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, codes: Array, train: bool = False, axis_name: str | None = None) -> Array:
        if self.normalise_codes:
            codes = batch_norm(codes, train, axis_name)
        if self.widths is None:
            return ConvDecoder(self.shape, self.dtype)(codes).reshape(len(codes), -1)
        hidden = MLP(self.widths, dtype=self.dtype)(codes)
        return nn.Dense(math.prod(self.shape), dtype=self.dtype)(hidden).astype(jnp.float32)
