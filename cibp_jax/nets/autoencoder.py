"""The encoder and decoder of cIBP-VAE and c-VAE."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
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
        if self.chroma != 1 and x.shape[-1] > 1:
            x = _damp_colour(x, self.chroma)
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


def _damp_colour(x: Array, chroma: float) -> Array:
    """grey + chroma·(x − grey), as a product over several pixels at once: a loop over three channels is slow."""
    channels = x.shape[-1]
    pixels = math.gcd(math.prod(x.shape[1:-1]), 8 if channels <= 4 else 1)
    mixing = np.kron(np.eye(pixels), chroma * np.eye(channels) + (1 - chroma) / channels).astype(np.float32)
    return (x.reshape(-1, len(mixing)) @ mixing).reshape(x.shape)
