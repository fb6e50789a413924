"""Random flips, shifts and rotations, on the device."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from cibp_jax.core.batch_axis import own_rows


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Each row gets its own draw. Values beyond the edge repeat the edge."""

    flip: tuple[int, ...] = ()  # Spatial axes.
    shift: float = 0.0  # Samples, along each axis.
    rotate: float = 0.0  # Degrees, in each plane of two axes.

    def __bool__(self) -> bool:
        return bool(self.flip or self.shift or self.rotate)

    def __call__(self, x: Array, key: Array, axis_name: str | None = None) -> Array:
        axes = x.ndim - 2
        uniform = functools.partial(jax.random.uniform, key, minval=-1.0, maxval=1.0)
        coins, shifts, angles = jnp.unstack(own_rows(uniform, (len(x), 3, axes), axis_name), axis=1)
        for axis in sorted(set(self.flip)):
            mirrored = jnp.expand_dims(coins[:, axis] > 0, range(1, x.ndim))
            x = jnp.where(mirrored, jnp.flip(x, axis + 1), x)
        if self.shift or self.rotate:
            x = jax.vmap(move)(x, self.shift * shifts, jnp.deg2rad(self.rotate) * angles)
        return x


def move(example: Array, shift: Array, angles: Array) -> Array:
    """Turns one (*spatial, channels) example about its centre and shifts it, with linear interpolation."""
    sizes = example.shape[:-1]
    centres = [(n - 1) / 2 for n in sizes]
    grid = [index - centres[a] - shift[a] for a, index in enumerate(jnp.indices(sizes, jnp.float32, sparse=True))]
    for plane, (a, b) in enumerate(itertools.combinations(range(len(sizes)), 2)):
        cos, sin = jnp.cos(angles[plane]), jnp.sin(angles[plane])
        grid[a], grid[b] = cos * grid[a] + sin * grid[b], cos * grid[b] - sin * grid[a]
    source = [jnp.broadcast_to(place + centre, sizes) for place, centre in zip(grid, centres, strict=True)]
    return jax.vmap(lambda channel: map_coordinates(channel, source, order=1, mode="nearest"), -1, -1)(example)
