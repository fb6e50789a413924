"""The unbiased squared distance correlation (Székely and Rizzo, 2014) within strata, as a differentiable penalty."""

import jax
import jax.numpy as jnp
from jax import Array

_TINY = 1e-8


def distances(points: Array) -> Array:
    """Euclidean distances between the rows, with a finite gradient where two rows coincide.

    `points` is (rows, width), and the result (rows, rows).

    >>> round(float(distances(jnp.array([[0.0, 0], [3, 4]]))[0, 1]), 4)
    5.0
    """
    points = points - points.mean(0)
    products = jnp.matmul(points, points.T, precision=jax.lax.Precision.HIGHEST)
    squares = jnp.diag(products)
    # The floor grows with the points, so that it stays above the rounding error of the subtraction.
    return jnp.sqrt(jnp.maximum(squares[:, None] + squares - 2 * products, 1e-6 * squares.mean() + _TINY**2))


def distance_correlation(a: Array, b: Array, strata: Array, known: Array) -> Array:
    """dcor² from two matrices of `distances`, comparing only `known` rows of the same stratum.

    Each stratum's distance covariance and variances count by its rows. One of under four rows counts for nothing.
    The result averages about 0 under independence whatever the batch size, so it can be negative.

    Args:
        a, b: (rows, rows).
        strata: (rows,) integers.
        known: (rows,), 0 for a row to leave out.

    >>> line = jnp.arange(8.0)[:, None]
    >>> round(float(distance_correlation(distances(line), distances(1 - 2 * line), jnp.zeros(8), jnp.ones(8))), 3)
    1.0
    """
    pairs = (strata[:, None] == strata) * known[:, None] * known
    size = pairs.sum(1, keepdims=True)
    pairs = pairs * (size >= 4) * (1 - jnp.eye(len(known)))
    size = jnp.maximum(size, 4)

    def u_centred(matrix: Array) -> Array:
        sums = (pairs * matrix).sum(1, keepdims=True)
        total = sums + (pairs * sums.T).sum(1, keepdims=True)
        return pairs * (matrix - (sums + sums.T) / (size - 2) + total / ((size - 1) * (size - 2)))

    def inner(first: Array, second: Array) -> Array:
        return (first * second / (size - 3)).sum()

    # The floors also keep rounding error, where a side is constant, from passing for a perfect correlation.
    floor_a, floor_b = (1e-6 * inner(pairs * matrix, matrix) + _TINY for matrix in (a, b))
    a, b = u_centred(a), u_centred(b)
    return inner(a, b) * jax.lax.rsqrt(inner(a, a) + floor_a) * jax.lax.rsqrt(inner(b, b) + floor_b)
