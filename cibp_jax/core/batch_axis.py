"""Operations on the whole batch, when each device holds a share of it. `axis_name=None` means one device.

Differentiate each device's own loss, then take `across_devices` of the gradients. That is right under `jax.pmap`,
and under `shard_map` with `check_vma=False`.
"""

from collections.abc import Callable

import jax
from jax import Array


def across_devices[T](tree: T, axis_name: str | None) -> T:
    """The mean over devices of each array in `tree`."""
    return tree if axis_name is None else jax.lax.pmean(tree, axis_name)


def batch_mean(values: Array, axis_name: str | None) -> Array:
    """The mean over axis 0 of the whole batch.

    >>> shares = jax.numpy.arange(4.0).reshape(2, 2)
    >>> jax.vmap(lambda share: batch_mean(share, "rows"), axis_name="rows")(shares).tolist()
    [1.5, 1.5]
    """
    return across_devices(values.mean(0), axis_name)


def whole_batch[T](tree: T, axis_name: str | None) -> T:
    """Every device's rows, in order."""
    return tree if axis_name is None else jax.lax.all_gather(tree, axis_name, tiled=True)


def own_rows(draw: Callable[[tuple[int, ...]], Array], shape: tuple[int, ...], axis_name: str | None) -> Array:
    """This device's share of noise drawn for the whole batch, so that results do not depend on the device count.

    Args:
        draw: A shape to noise of that shape, the same on every device.
        shape: Of this device's share, with rows first.

    >>> count = lambda shape: jax.numpy.arange(shape[0])
    >>> jax.vmap(lambda: own_rows(count, (2,), "rows"), axis_name="rows", axis_size=2)().tolist()
    [[0, 1], [2, 3]]
    """
    if axis_name is None:
        return draw(shape)
    whole = draw((shape[0] * jax.lax.axis_size(axis_name), *shape[1:]))
    return jax.lax.dynamic_slice_in_dim(whole, shape[0] * jax.lax.axis_index(axis_name), shape[0])
