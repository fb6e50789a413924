"""Which rows each step sees. That depends on the seed, fold, step and batch name, and on nothing else."""

import functools
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_WEIGHTED_POOL = 2**16


class Pool(NamedTuple):
    """Row indices to draw from evenly. A row that should come up more often stands several times, side by side."""

    rows: np.ndarray  # Padded, so that folds of different sizes stack.
    size: np.ndarray


def run_key(seed: int, fold: int) -> np.ndarray:
    return np.random.SeedSequence([seed, fold]).generate_state(2)


def key_for(key: Array | np.ndarray, purpose: str) -> Array:
    typed = jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32")
    return jax.random.fold_in(typed, zlib.crc32(purpose.encode()))


def make_pool(train: np.ndarray, weights: np.ndarray | None, seed: int, longest_fold: int) -> Pool:
    order = np.random.default_rng(seed).permutation(len(train))
    if weights is not None:
        size = max(_WEIGHTED_POOL, 4 * len(train))
        cumulative = np.cumsum(weights[order], dtype=np.float64)
        order = order[np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])]
    padded = longest_fold if weights is None else max(_WEIGHTED_POOL, 4 * longest_fold)
    return Pool(np.resize(train[order], padded).astype(np.int32), np.asarray(len(order), np.uint32))


def stack_pools(pools: list[Pool]) -> Pool:
    longest = max(len(pool.rows) for pool in pools)
    return Pool(np.stack([np.resize(pool.rows, longest) for pool in pools]), np.stack([pool.size for pool in pools]))


def draw(key: Array, pool: Pool, count: int) -> Array:
    """One row from each of `count` equal stretches of the pool.

    Every entry has the same chance, as in plain sampling, but a batch repeats a row only if it must. Repeats
    would bias the unbiased distance correlation, and add noise.
    """
    bits = jax.random.bits(key, (count + 1,), jnp.uint32)
    stretch = jnp.arange(count + 1, dtype=jnp.uint32)
    edges = stretch * (pool.size // count) + stretch * (pool.size % count) // count
    positions = edges[:-1] + bits[1:] % jnp.maximum(jnp.diff(edges), 1) + bits[0] % pool.size
    return jnp.asarray(pool.rows)[positions % pool.size]


@functools.partial(jax.jit, static_argnums=(3, 4))
def draw_chunk(
    keys: Array, pools: Mapping[str, Pool], start: int, steps: int, sizes: tuple[tuple[str, int], ...]
) -> dict[str, Array]:
    """For each batch name, row indices of shape (runs, steps, rows)."""

    def one(key: Array, pools: Mapping[str, Pool], step: Array) -> dict[str, Array]:
        return {name: draw(jax.random.fold_in(key_for(key, name), step), pools[name], size) for name, size in sizes}

    return jax.vmap(jax.vmap(one, (None, None, 0)), (0, 0, None))(keys, pools, start + jnp.arange(steps))
