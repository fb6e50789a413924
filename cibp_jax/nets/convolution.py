"""Convolution and max-pooling over any number of spatial axes, on arrays of (channels, *spatial, rows).

XLA's CPU convolutions are 10 to 20 times slower inside `lax.scan` than outside it, and accelerators' are poor for a
few channels. There a convolution is one matrix product of the kernel with its input's patches. With rows as the last
axis, every copy that builds the patches moves whole vectors, however few the channels.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.backend import on_cpu

Sizes = tuple[int, ...]

_LANES = 8  # float32 values in a CPU vector.
_MAX_PATCH_VALUES = 2**25  # Beyond this, patches are built for a few rows at a time, and again for the gradient.


def rows_last(x: Array) -> Array:
    """(rows, *spatial, channels) to (channels, *spatial, rows)."""
    if on_cpu() and len(x) % _LANES == 0:
        # The loop keeps XLA from fusing the transposition into each of its readers, which would miss the cache.
        blocks = jax.lax.map(swap_ends, x.reshape(-1, _LANES, *x.shape[1:]))
        return _join_rows(blocks)
    return swap_ends(x)


def swap_ends(x: Array) -> Array:
    return x.swapaxes(0, -1)


def pad_same(x: Array, window: Sizes, stride: Sizes) -> Array:
    """Zeros around the spatial axes, so that `convolve` leaves ceil(size / stride) positions."""
    return jnp.pad(x, [(0, 0), *jax.lax.padtype_to_pads(x.shape[1:-1], window, stride, "SAME"), (0, 0)])


def convolve(
    x: Array,
    kernel: Array,
    stride: Sizes,
    cell: Sizes,
    native: bool,
    then: Callable[[Array], Any] = lambda cells: cells,
) -> Any:
    """Valid cross-correlation with a kernel of (*window, in, out), its positions grouped into cells for pooling.

    Returns (positions in a cell, out, *cells, rows), without the positions that fill no whole cell. `native` uses
    XLA's own convolution; the result is the same. `then` shrinks that to arrays that still have rows last, and may be
    given a few rows at a time, while they are in the cache.
    """
    axes = zip(x.shape[1:-1], kernel.shape[:-2], stride, cell, strict=True)
    cells = tuple(((n - k) // s + 1) // c for n, k, s, c in axes)
    if native:
        spatial = "XYZ"[: len(cell)]
        layout = (f"C{spatial}N", f"{spatial}IO", f"C{spatial}N")
        whole = jax.lax.conv_general_dilated(x, kernel, stride, "VALID", None, None, layout)
        return then(_space_to_depth(whole, cells, cell))
    # One wider kernel for each position in a cell: a quarter as many patches in 2-D, and four times the channels.
    shifted = [
        jnp.pad(
            kernel, [*((o * s, (c - 1 - o) * s) for o, s, c in zip(offset, stride, cell, strict=True)), (0, 0), (0, 0)]
        )
        for offset in itertools.product(*map(range, cell))
    ]
    kernels = jnp.stack(shifted, -2)
    product = functools.partial(_product, kernels, tuple(s * c for s, c in zip(stride, cell, strict=True)), cells)
    rows = x.shape[-1]
    if math.prod(kernels.shape[:-2]) * math.prod(cells) * rows <= _MAX_PATCH_VALUES or rows <= _LANES:
        return then(product(x))
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -rows % _LANES)])
    blocks = jnp.moveaxis(x.reshape(*x.shape[:-1], -1, _LANES), -2, 0)
    outputs = jax.lax.map(lambda block: then(jax.checkpoint(product)(block)), blocks)
    return jax.tree.map(lambda parts: _join_rows(parts)[..., :rows], outputs)


@jax.custom_jvp
def cell_max(cells: Array) -> Array:
    """The maximum over a short first axis. Its gradient goes to the first of equal values."""
    return functools.reduce(jnp.maximum, jnp.unstack(cells))


@cell_max.defjvp
def _cell_max_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The gradient is then one fused selection, where that of `jnp.max` counts ties in a separate pass.
    (cells,), (tangent,) = primals, tangents
    top = cell_max(cells)
    winner = jnp.full(top.shape, len(cells) - 1)
    for index in reversed(range(len(cells) - 1)):
        winner = jnp.where(cells[index] == top, index, winner)
    return top, _pick(winner, tangent)


@functools.partial(jax.checkpoint, prevent_cse=False)
def _pick(winner: Array, cells: Array) -> Array:
    """The checkpoint keeps `winner` for the gradient, and not the mask, which is as large as `cells`."""
    return jnp.where(jax.lax.broadcasted_iota(winner.dtype, cells.shape, 0) == winner, cells, 0).sum(0)


def max_pool(x: Array, window: Sizes, stride: Sizes) -> Array:
    """Max-pooling whose windows may overlap or leave gaps."""
    counts = [(n - w) // s + 1 for n, w, s in zip(x.shape[1:-1], window, stride, strict=True)]
    return cell_max(_shifts(x, window, stride, counts).reshape(-1, len(x), *counts, x.shape[-1]))


def _product(kernels: Array, stride: Sizes, counts: Sizes, x: Array) -> Array:
    """Convolves with (*window, in, positions, out), giving (positions, out, *counts, rows)."""
    axes, window = len(stride), kernels.shape[:-3]
    # Moving each stride's worth of space into channels leaves a convolution of stride 1 with few taps.
    taps = tuple(-(-w // s) for w, s in zip(window, stride, strict=True))
    x = _space_to_depth(x, tuple(n + t - 1 for n, t in zip(counts, taps, strict=True)), stride)
    patches = _shifts(x, taps, (1,) * axes, counts)
    kernels = jnp.pad(kernels, [*((0, -w % s) for w, s in zip(window, stride, strict=True)), (0, 0), (0, 0), (0, 0)])
    matrix = kernels.reshape(*_interleave(taps, stride), -1)
    matrix = matrix.transpose(*range(0, 2 * axes, 2), *range(1, 2 * axes, 2), 2 * axes)
    matrix = matrix.reshape(-1, math.prod(kernels.shape[-2:]))
    return (matrix.T @ patches.reshape(len(matrix), -1)).reshape(*kernels.shape[-2:], *counts, x.shape[-1])


def _space_to_depth(x: Array, counts: Sizes, cell: Sizes) -> Array:
    """To (positions in a cell, channels, *counts, rows), cropping or padding the far edges to fit."""
    edges = [(0, count * c - n, 0) for n, count, c in zip(x.shape[1:-1], counts, cell, strict=True)]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    x = x.reshape(len(x), *_interleave(counts, cell), -1)
    last = x.ndim - 1
    return x.transpose(*range(2, last, 2), 0, *range(1, last, 2), last).reshape(-1, len(x), *counts, x.shape[-1])


def _shifts(x: Array, taps: Sizes, stride: Sizes, counts: Sequence[int]) -> Array:
    """(*taps, …, *counts, rows): `x` seen from each tap. Axis by axis, it takes only sum(taps) slices."""
    for axis, (tap, step, count) in enumerate(reversed(list(zip(taps, stride, counts, strict=True))), 2):
        span = (count - 1) * step + 1
        x = jnp.stack([jax.lax.slice_in_dim(x, start, start + span, step, x.ndim - axis) for start in range(tap)])
    return x


def _join_rows(blocks: Array) -> Array:
    return jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)


def _interleave(first: Sizes, second: Sizes) -> list[int]:
    return [size for pair in zip(first, second, strict=True) for size in pair]
