"""Metadata Normalization (Lu et al., 2021): a layer that regresses the confounders out of its activations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.backend import full_precision
from cibp_jax.core.batch_axis import across_devices, batch_mean
from cibp_jax.nets.conv import ConvBlock
from cibp_jax.nets.convolution import CHANNELS_LAST
from cibp_jax.nets.mlp import MLP

MOMENTUM = 0.9


@full_precision
def batch_slopes(activations: Array, unexplained: Array, precision: Array, axis_name: str | None) -> Array:
    """The confounders' coefficients in a regression of (rows, width) `activations` on the label and confounders.

    As in the paper, the design's inverse covariance is that of the training set, and only its product with the
    activations is the batch's. `unexplained` is what the label leaves of the confounders, and `precision` is its
    inverse covariance: by the Frisch-Waugh theorem that is the same as having the label's columns in the design.
    """
    centred = activations - batch_mean(activations, axis_name)
    return precision @ across_devices(unexplained.T @ centred / len(centred), axis_name)


@contextmanager
def after_each_layer(normalise: Callable[[str, Array], Array]) -> Iterator[None]:
    """Within this, the output of every convolution block and dense layer goes through `normalise(name, rows)`."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: nn.module.InterceptorContext) -> Any:
        output = call(*args, **kwargs)
        if context.method_name != "__call__" or not isinstance(context.module, ConvBlock | MLP):
            return output
        # Saved slopes list a block's values channel by channel.
        layout = context.module.layout if isinstance(context.module, ConvBlock) else CHANNELS_LAST
        ends = layout.rows_axis, layout.channel_axis
        rows = jnp.moveaxis(output, ends, (0, 1))
        changed = normalise(".".join(context.module.path), rows.reshape(len(rows), -1).astype(jnp.float32))
        return jnp.moveaxis(changed.reshape(rows.shape), (0, 1), ends).astype(output.dtype)

    with nn.intercept_methods(intercept):
        yield
