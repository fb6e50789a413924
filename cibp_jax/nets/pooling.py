"""Max-pooling over any number of axes, with a gradient that XLA fuses into one pass."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.nets.planar import Sizes


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def cell_max(cells: Array, axes: Sizes) -> Array:
    """The maximum over a few short `axes`. Its gradient goes to the first of equal values."""
    return functools.reduce(jnp.maximum, _positions(cells, axes))


@cell_max.defjvp
def _cell_max_jvp(axes: Sizes, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The gradient is then one fused selection, where that of `jnp.max` counts ties in a separate pass.
    (cells,), (tangent,) = primals, tangents
    top, (*others, _) = cell_max(cells, axes), _positions(cells, axes)
    if not others:
        return top, tangent.reshape(top.shape)
    winner = jnp.full(top.shape, len(others))
    for index, values in reversed(list(enumerate(others))):
        winner = jnp.where(values == top, index, winner)
    # Without the barrier, XLA would find the winner again for each position in the cell.
    return top, _pick(jax.lax.optimization_barrier(winner), tangent, axes)


def max_pool(x: Array, window: Sizes, stride: Sizes) -> Array:
    """Over all axes but the first and the last, with windows that may overlap or leave gaps."""
    spans = [(n - w) // s * s + 1 for n, w, s in zip(x.shape[1:-1], window, stride, strict=True)]
    views = [
        jax.lax.slice(x, (0, *at, 0), (len(x), *map(sum, zip(at, spans, strict=True)), x.shape[-1]), (1, *stride, 1))
        for at in itertools.product(*map(range, window))
    ]
    return cell_max(jnp.stack(views), (0,))


def _positions(cells: Array, axes: Sizes) -> list[Array]:
    parts = [cells]
    for done, axis in enumerate(axes):
        parts = [each for part in parts for each in jnp.unstack(part, axis=axis - done)]
    return parts


@functools.partial(jax.checkpoint, prevent_cse=False, static_argnums=2)
def _pick(winner: Array, cells: Array, axes: Sizes) -> Array:
    """The checkpoint keeps `winner` for the gradient, and not the mask, which is as large as `cells`."""
    sizes = [n if axis in axes else 1 for axis, n in enumerate(cells.shape)]
    position = jnp.arange(math.prod(sizes), dtype=winner.dtype).reshape(sizes)
    return jnp.where(position == jnp.expand_dims(winner, axes), cells, 0).sum(axes)
