"""Which rows each step sees. That depends on the seed, fold, step and batch name, and on nothing else."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_WEIGHTED_POOL = 2**16


def run_key(seed: int, fold: int) -> np.ndarray:
    return np.random.SeedSequence([seed, fold]).generate_state(2)


def key_for(key: Array | np.ndarray, purpose: str) -> Array:
    """Of a generator that compiles to one kernel for each draw, where JAX's default takes ten."""
    typed = jax.random.wrap_key_data(jnp.asarray(key), impl="philox4x32")
    return jax.random.fold_in(typed, zlib.crc32(purpose.encode()))


def make_pool(train: np.ndarray, weights: np.ndarray | None, seed: int) -> np.ndarray:
    """Row indices to draw from evenly. A row that should come up more often stands several times, side by side."""
    order = np.random.default_rng(seed).permutation(len(train))
    if weights is not None:
        size = max(_WEIGHTED_POOL, 4 * len(train))
        cumulative = np.cumsum(weights[order], dtype=np.float64)
        order = order[np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])]
    return train[order].astype(np.int32)


def draw_batches(key: np.ndarray, name: str, pool: np.ndarray, count: int, steps: range) -> np.ndarray:
    """(steps, count) row indices: for each step, one from each of `count` equal stretches of the pool.

    Every entry has the same chance, as in plain sampling, but a batch repeats a row only if it must. Repeats
    would bias the unbiased distance correlation, and add noise.
    """
    stream = np.random.PCG64([*key.tolist(), zlib.crc32(name.encode())]).advance(steps.start * (count + 1))
    chances = np.random.Generator(stream).random((len(steps), count + 1))
    edges = np.arange(count + 1) * len(pool) // count
    places = (chances * [len(pool), *np.diff(edges)]).astype(np.int64)
    return pool.take(places[:, :1] + edges[:-1] + places[:, 1:], mode="wrap")
