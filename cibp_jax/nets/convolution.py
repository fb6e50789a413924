"""Convolution and max-pooling over any number of spatial axes."""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

Sizes = tuple[int, ...]


def convolve(x: Array, kernel: Array, stride: Sizes) -> Array:
    """Valid cross-correlation of (rows, *spatial, in) with (*window, in, out)."""
    patches = jnp.concatenate(list(_windows(x, kernel.shape[:-2], stride)), -1)
    return patches @ kernel.reshape(-1, kernel.shape[-1])


def max_pool(x: Array, window: Sizes, stride: Sizes) -> Array:
    return functools.reduce(jnp.maximum, _windows(x, window, stride))


def pad_same(x: Array, window: Sizes, stride: Sizes) -> Array:
    """Zeros around the spatial axes, so that a valid convolution leaves ceil(size / stride) positions."""
    return jnp.pad(x, [(0, 0), *jax.lax.padtype_to_pads(x.shape[1:-1], window, stride, "SAME"), (0, 0)])


def _windows(x: Array, window: Sizes, stride: Sizes) -> Iterator[Array]:
    for offset in itertools.product(*map(range, window)):
        stop = [n - w + o + 1 for n, w, o in zip(x.shape[1:-1], window, offset, strict=True)]
        yield jax.lax.slice(x, (0, *offset, 0), (len(x), *stop, x.shape[-1]), (1, *stride, 1))
