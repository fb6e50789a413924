"""Convolution of (rows, *spatial, channels), built from the one form that XLA runs fast on a CPU.

That form has two spatial axes, channels last, and no gaps in its input. XLA rewrites other convolutions into it only
outside loops, so inside the `scan` of steps they, and the gradients that JAX derives, run up to 100 times slower.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.backend import on_cpu

Sizes = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]


def convolve(x: Array, kernel: Array, stride: Sizes, pads: Pads) -> Array:
    """Cross-correlation with a kernel of (*window, in, out), over one, two or three spatial axes."""
    if not on_cpu():
        return _xla(x, kernel, stride, pads)
    if len(stride) == 1:
        return _planar(x[:, None], kernel[None], (1, *stride), ((0, 0), *pads))[:, 0]
    if len(stride) == 2:
        return _planar(x, kernel, stride, pads)
    x = jnp.pad(x, [(0, 0), pads[0], (0, 0), (0, 0), (0, 0)])

    def of_planes(x: Array, kernel: Array) -> Array:
        planes = _planar(x.reshape(-1, *x.shape[2:]), kernel, stride[1:], pads[1:])
        return planes.reshape(len(x), -1, *planes.shape[1:])

    if len(kernel) == 3 and stride[0] == 1 and x.shape[1] % 2 == 0:
        return _in_pairs(of_planes, x, kernel)
    # Depth joins the rows, and its taps join the channels.
    span = x.shape[1] - len(kernel) + 1
    taps = jnp.concatenate([jax.lax.slice_in_dim(x, at, at + span, stride[0], 1) for at in range(len(kernel))], -1)
    return of_planes(taps, jnp.moveaxis(kernel, 0, 2).reshape(*kernel.shape[1:3], taps.shape[-1], -1))


def _in_pairs(of_planes: Callable[[Array, Array], Array], x: Array, kernel: Array) -> Array:
    """Three taps along the depth by Winograd's F(2, 3): two planes of the result from four convolutions, not six."""
    a, b, c, d = (jax.lax.slice_in_dim(x, at, at + x.shape[1] - 3, 2, 1) for at in range(4))
    first, middle, last = jnp.unstack(kernel)
    even, odd = of_planes(b + c, (first + middle + last) / 2), of_planes(c - b, (first - middle + last) / 2)
    pairs = jnp.stack([even + odd + of_planes(a - c, first), even - odd + of_planes(d - b, last)], 2)
    return pairs.reshape(len(x), -1, *pairs.shape[3:])


def _xla(x: Array, kernel: Array, stride: Sizes, pads: Pads, dilation: Sizes | None = None) -> Array:
    spatial = "XYZ"[: len(stride)]
    layout = f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"
    return jax.lax.conv_general_dilated(x, kernel, stride, pads, None, dilation, layout)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _planar(x: Array, kernel: Array, stride: Sizes, pads: Pads) -> Array:
    return _xla(x, kernel, stride, pads)


def _planar_gradients(stride: Sizes, pads: Pads, saved: tuple[Array, Array], slopes: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return _input_gradient(x.shape, kernel, slopes, stride, pads), _kernel_gradient(
        x, kernel.shape, slopes, stride, pads
    )


_planar.defvjp(lambda x, kernel, stride, pads: (_xla(x, kernel, stride, pads), (x, kernel)), _planar_gradients)


def _kernel_gradient(x: Array, shape: Sizes, slopes: Array, stride: Sizes, pads: Pads) -> Array:
    """The slopes slide over the input, with rows and channels in each other's places."""
    axes = zip(x.shape[1:3], shape, slopes.shape[1:3], stride, pads, strict=False)
    pads = tuple((low, max(0, (count - 1) * s + k - n - low)) for n, k, count, s, (low, _) in axes)
    # Without the barrier, XLA would compute `x` again in the transposed order, missing the cache at every value.
    found = _xla(jax.lax.optimization_barrier(x).swapaxes(0, 3), slopes.transpose(1, 2, 0, 3), (1, 1), pads, stride)
    return found.transpose(1, 2, 0, 3)[: shape[0], : shape[1]]


def _input_gradient(shape: Sizes, kernel: Array, slopes: Array, stride: Sizes, pads: Pads) -> Array:
    """Each position within a stride meets its own few taps, so nothing is multiplied by the gaps between strides.

    Those down the picture get a convolution each. Those across it get channels of their own, which then unfold.
    """
    (rows, height, width, channels), (down, across), ((top, _), (left, _)) = shape, stride, pads
    kernel = jnp.pad(kernel, [(0, -len(kernel) % down), (0, -kernel.shape[1] % across), (0, 0), (0, 0)])
    phases = kernel.reshape(len(kernel) // down, down, -1, across * channels, kernel.shape[-1])[::-1, :, ::-1].mT
    sideways = phases.shape[2] - 1 - left // across, -(-(left + width) // across) - slopes.shape[2]
    lines, start = [], left % across * channels
    for skipped, phase in (divmod(top + line, down) for line in range(down)):
        upright = len(phases) - 1 - skipped, -(-height // down) + skipped - slopes.shape[1]
        found = _xla(slopes, phases[:, phase], (1, 1), (upright, sideways))
        lines.append(found.reshape(*found.shape[:2], -1)[..., start : start + width * channels])
    return jnp.concatenate(lines, -1).reshape(rows, -1, width, channels)[:, :height]
