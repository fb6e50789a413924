"""Differentiable correlation, over the whole batch however it is split over devices."""

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import across_devices, batch_mean

# Added to each variance: a constant column then has correlation 0 and a finite gradient.
_TINY_VARIANCE = 1e-10


def centre(values: Array, weights: Array, strata: Array | None = None, axis_name: str | None = None) -> Array:
    """(rows, k) `values` less their weighted mean in each row's stratum. `strata` is one-hot, (rows, strata).

    >>> centre(jnp.array([[1.0], [3], [8]]), jnp.ones((3, 1)), jnp.eye(2)[jnp.array([0, 0, 1])]).ravel().tolist()
    [-1.0, 1.0, 0.0]
    """
    if strata is None:
        total, mass = across_devices(((weights * values).mean(0), weights.mean(0)), axis_name)
        return values - total / jnp.where(mass > 0, mass, 1)
    exact = jax.lax.Precision.HIGHEST
    sums = jnp.matmul(strata.T, jnp.stack([weights * values, weights]), precision=exact)
    total, mass = across_devices(sums, axis_name)
    return values - jnp.matmul(strata, total / jnp.where(mass > 0, mass, 1), precision=exact)


def correlation(
    a: Array,
    b: Array,
    weights: Array | None = None,
    strata: Array | None = None,
    axis_name: str | None = None,
    floor: float = 0.0,
) -> Array:
    """Pearson's correlation of each column of `a` with the same column of `b`.

    Args:
        a, b: (rows, k), or shapes that broadcast to it.
        weights: Broadcasts to (rows, k). An entry of weight 0 is ignored, which is how missing values are left out.
        strata: One-hot (rows, strata). If given, the result is the partial correlation given the stratum.
        axis_name: The batch axis, if the rows are split over devices.
        floor: This share of the variance of `b` is added to that of `a`. It damps the result, and its gradient, where
            `a` is a guess at `b` that hardly varies.

    Returns:
        (k,) float32; 0 for a column that is constant or has no weight.

    >>> correlation(jnp.array([[1.0], [2.0], [3.0]]), jnp.array([[6.0], [4.0], [2.0]])).round(4)
    Array([-1.], dtype=float32)
    """
    a, b, weights = (v.astype(jnp.float32) for v in jnp.broadcast_arrays(a, b, 1.0 if weights is None else weights))
    a, b = centre(a, weights, strata, axis_name), centre(b, weights, strata, axis_name)
    moments = batch_mean(weights[:, None] * jnp.stack([a * b, a * a, b * b, jnp.ones_like(a)], 1), axis_name)
    covariance, variance_a, variance_b = moments[:3] / jnp.where(moments[3] > 0, moments[3], 1)
    variance_a += floor * variance_b
    return covariance * jax.lax.rsqrt(variance_a + _TINY_VARIANCE) * jax.lax.rsqrt(variance_b + _TINY_VARIANCE)


def squared_correlation(
    a: Array,
    b: Array,
    weights: Array | None = None,
    strata: Array | None = None,
    axis_name: str | None = None,
    floor: float = 0.0,
) -> Array:
    """The square of `correlation`, for each column."""
    return correlation(a, b, weights, strata, axis_name, floor) ** 2
