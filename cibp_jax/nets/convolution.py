"""Two layouts in which to convolve over any number of spatial axes. They give the same numbers."""

import abc
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from cibp_jax.core.backend import on_cpu
from cibp_jax.nets import planar
from cibp_jax.nets.planar import Pads, Sizes

_FEW_CHANNELS = 8
_LANES = 8  # float32 values in a CPU vector.
# A convolution with more patches or results than this is done a few rows at a time.
_MAX_PATCH_VALUES, _MAX_RESULT_VALUES = 2**25, 2**22
_BLOCK_VALUES = 2**19  # Of the result of those rows.
_KEPT = "convolved"


class Layout(abc.ABC):
    """Rows lie along one end of an array, channels along the other, and the spatial axes between."""

    rows_axis: Literal[0, -1]
    channel_axis: Literal[0, -1]

    def enter(self, x: Array) -> Array:
        """From (rows, *spatial, channels)."""
        return x

    def leave(self, x: Array) -> Array:
        return x

    def per_channel(self, values: Array, axes: int) -> Array:
        """(channels,), ready to broadcast against an array with this many spatial axes."""
        return values

    def convolve(
        self, x: Array, kernel: Array, stride: Sizes, pads: Pads, cell: Sizes, then: Callable[[Array, Sizes], Any]
    ) -> Any:
        """Cross-correlation with a kernel of (*window, in, out), its positions grouped into cells for pooling.

        `then` is given the result, without positions that fill no whole cell, and the extra axes that run within a
        cell. It returns arrays in this layout, and may be given a few rows at a time, while they are in the cache.
        """
        axes = zip(x.shape[1:-1], kernel.shape[:-2], stride, pads, cell, strict=True)
        counts = tuple(((n + sum(pad) - k) // s + 1) // c for n, k, s, pad, c in axes)

        def of_rows(x: Array) -> Any:
            return then(*self._cells(x, kernel, stride, pads, cell, counts))

        rows, size = x.shape[self.rows_axis], self._block_rows(x.shape[self.rows_axis], kernel.shape, cell, counts)
        if rows <= size:
            return of_rows(x)
        x = jnp.pad(x, [(0, -rows % size * (axis == self.rows_axis % x.ndim)) for axis in range(x.ndim)])
        again = jax.checkpoint(of_rows, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(_KEPT))
        outputs = jax.lax.map(again, self._split(x, size))
        return jax.tree.map(lambda parts: jax.lax.slice_in_dim(self._join(parts), 0, rows, 1, self.rows_axis), outputs)

    @abc.abstractmethod
    def _cells(
        self, x: Array, kernel: Array, stride: Sizes, pads: Pads, cell: Sizes, counts: Sizes
    ) -> tuple[Array, Sizes]: ...

    @abc.abstractmethod
    def _block_rows(self, rows: int, kernel: Sizes, cell: Sizes, counts: Sizes) -> int: ...

    def _split(self, x: Array, size: int) -> Array:
        return x.reshape(-1, size, *x.shape[1:])

    def _join(self, blocks: Array) -> Array:
        return blocks.reshape(-1, *blocks.shape[2:])


class _ChannelsLast(Layout):
    """(rows, *spatial, channels), with XLA's own convolutions."""

    rows_axis, channel_axis = 0, -1

    def _cells(
        self, x: Array, kernel: Array, stride: Sizes, pads: Pads, cell: Sizes, counts: Sizes
    ) -> tuple[Array, Sizes]:
        rows, axes = len(x), len(cell)
        if not on_cpu() or x.shape[-1] >= _FEW_CHANNELS:
            found = checkpoint_name(planar.convolve(x, kernel, stride, pads), _KEPT)
            return _tiles(found, [0] * axes, counts, cell), tuple(range(2, 2 * axes + 1, 2))
        # Too few channels for a CPU's vectors, so this is a product with patches. It is cheap, and is not kept.
        x, kernel = _on_tiles(x, kernel, stride, pads, cell, counts)
        x = x.transpose(0, *range(1, x.ndim - 1, 2), *range(2, x.ndim - 1, 2), -1)
        x = x.reshape(*x.shape[: axes + 1], -1)
        for axis in range(axes, 0, -1):
            starts = range(kernel.shape[axis - 1])
            x = jnp.concatenate([jax.lax.slice_in_dim(x, at, at + counts[axis - 1], 1, axis) for at in starts], -1)
        found = x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)
        return found.reshape(rows, *counts, math.prod(cell), -1), (axes + 1,)

    def _block_rows(self, rows: int, kernel: Sizes, cell: Sizes, counts: Sizes) -> int:
        values = kernel[-1] * math.prod(cell) * math.prod(counts)
        return max(1, _BLOCK_VALUES // values) if on_cpu() and rows * values > _MAX_RESULT_VALUES else rows


class _RowsLast(Layout):
    """(channels, *spatial, rows), in which a convolution is one product of the kernel with its input's patches.

    Every copy that builds the patches moves whole vectors, however few the channels.
    """

    rows_axis, channel_axis = -1, 0

    def enter(self, x: Array) -> Array:
        if on_cpu() and len(x) % _LANES == 0:
            # The loop keeps XLA from fusing the transposition into each of its readers, which would miss the cache.
            return self._join(jax.lax.map(self.leave, x.reshape(-1, _LANES, *x.shape[1:])))
        return self.leave(x)

    def leave(self, x: Array) -> Array:
        return x.swapaxes(0, -1)

    def per_channel(self, values: Array, axes: int) -> Array:
        return values.reshape(-1, *[1] * (axes + 1))

    def _cells(
        self, x: Array, kernel: Array, stride: Sizes, pads: Pads, cell: Sizes, counts: Sizes
    ) -> tuple[Array, Sizes]:
        x, kernel = _on_tiles(x, kernel, stride, pads, cell, counts)
        taps, rows = kernel.shape[:-2], x.shape[-1]
        x = x.transpose(*range(2, x.ndim - 1, 2), 0, *range(1, x.ndim - 1, 2), -1)
        for axis, (tap, count) in enumerate(zip(taps[::-1], counts[::-1], strict=True), 2):
            x = jnp.stack([jax.lax.slice_in_dim(x, start, start + count, 1, x.ndim - axis) for start in range(tap)])
        matrix = kernel.reshape(-1, kernel.shape[-1])
        return (matrix.T @ x.reshape(len(matrix), -1)).reshape(math.prod(cell), -1, *counts, rows), (0,)

    def _block_rows(self, rows: int, kernel: Sizes, cell: Sizes, counts: Sizes) -> int:
        patch = kernel[-2] * math.prod(k + c - 1 for k, c in zip(kernel, cell, strict=False))
        return _LANES if rows * patch * math.prod(counts) > _MAX_PATCH_VALUES else rows

    def _split(self, x: Array, size: int) -> Array:
        return jnp.moveaxis(x.reshape(*x.shape[:-1], -1, size), -2, 0)

    def _join(self, blocks: Array) -> Array:
        return jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)


CHANNELS_LAST, ROWS_LAST = _ChannelsLast(), _RowsLast()


def layout_for(channels: int) -> Layout:
    """The faster one for a stack whose widest block has this many. XLA's convolutions are poor for a few."""
    return CHANNELS_LAST if channels > _FEW_CHANNELS else ROWS_LAST


def _on_tiles(x: Array, kernel: Array, stride: Sizes, pads: Pads, cell: Sizes, counts: Sizes) -> tuple[Array, Array]:
    """The same convolution as one of stride 1 with few taps, which reads whole tiles of `x` and gives whole cells.

    Returns `_tiles` of `x`, and a kernel of (*taps, positions in a tile × in, positions in a cell × out).
    """
    axes, tile = len(cell), tuple(s * c for s, c in zip(stride, cell, strict=True))
    taps = tuple(-(-(k + t - s) // t) for k, t, s in zip(kernel.shape, tile, stride, strict=False))
    offsets = itertools.product(*(range(0, t, s) for t, s in zip(tile, stride, strict=True)))
    shifted = [_tiles(kernel.reshape(1, *kernel.shape[:-2], -1), offset, taps, tile) for offset in offsets]
    kernels = jnp.stack([each.reshape(*each.shape[1:-1], *kernel.shape[-2:]) for each in shifted], -2)
    kernels = kernels.transpose(*range(0, 2 * axes, 2), *range(1, 2 * axes, 2), -3, -2, -1)
    x = _tiles(x, [low for low, _ in pads], [n + t - 1 for n, t in zip(counts, taps, strict=True)], tile)
    return x, kernels.reshape(*taps, math.prod(tile) * kernel.shape[-2], -1)


def _tiles(x: Array, offset: Sequence[int], counts: Sequence[int], tile: Sizes) -> Array:
    """Splits each spatial axis into (count, tile), after `offset` zeros. Its end is cropped or padded to fit."""
    axes = zip(x.shape[1:-1], offset, counts, tile, strict=True)
    edges = [(low, count * t - n - low, 0) for n, low, count, t in axes]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    return x.reshape(len(x), *itertools.chain(*zip(counts, tile, strict=True)), -1)
