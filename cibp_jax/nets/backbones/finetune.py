"""A backbone's last blocks, as the network that a method trains."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.nets.backbones.architecture import Layer, features
from cibp_jax.nets.backbones.checkpoint import Backbone
from cibp_jax.nets.layers import batch_norm

# Adam moves every parameter by about the learning rate, which suits new layers and would wreck pretrained ones. So each
# tensor is stored in units of this share of its size, and the rate becomes a relative one.
_UNIT = 0.3


class LastBlocks(nn.Module):
    """Reads an `Extractor`'s rows, and gives their features with those of the last `count` blocks computed anew."""

    backbone: Backbone
    count: int
    precision: str = "float32"

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        backbone, architecture = self.backbone, self.backbone.architecture
        first = architecture.depth - self.count
        kept = sum(width for tap, width in zip(architecture.taps, backbone.widths, strict=True) if tap < first)
        hidden, tuned = x[:, sum(backbone.widths) :].reshape(len(x), *backbone.shapes[first]), []
        for index in range(first, architecture.depth):
            hidden = architecture.block(self._trainable(str(index)), hidden, architecture.stride(index), self.precision)
            if index in architecture.taps:
                tuned.append(
                    features(architecture, backbone.layers["read_out"], hidden, index == architecture.depth - 1)
                )
        return jnp.concatenate([x[:, :kept], batch_norm(jnp.concatenate(tuned, axis=1), train, axis_name)], axis=1)

    def _trainable(self, block: str) -> Layer:
        layer = {}
        for name, array in self.backbone.layers[block].items():
            unit = _UNIT * max(float(np.sqrt(np.square(array).mean())), 1e-6)
            layer[name] = unit * self.param(f"{block}_{name}", lambda _, start=array / unit: jnp.asarray(start))
        return layer
