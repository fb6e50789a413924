"""Anchors the first switches to two-valued factors found in the inputs, with no labels for them.

Left to the ELBO, a switch often dies: the slabs learn the factor first, and no gradient leads back. A switch may
also come to mean "unusual for this class", since the decoder knows the class. An anchored switch does neither.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from threadpoolctl import threadpool_limits

from cibp_jax.core.likelihoods import bernoulli_log_likelihood
from cibp_jax.protocol import Held, Problem
from cibp_jax.statistics.two_valued import Factors, find_factors, whiten

WEIGHT = 10.0  # Times the KL weight, against which it pulls.
_ROWS, _VALUES = 4096, 2**26
_OVERRULED = 0.3
_SLABS_JOIN, _FREE_SWITCHES_JOIN = 0.05, 0.4  # Shares of the steps.


def find(held: Held, problem: Problem, switches: int) -> Factors:
    rows = held.train.sample(int(np.clip(_VALUES // math.prod(problem.spec.shape), 64, _ROWS)))
    classes = rows.y if problem.classes else np.searchsorted(np.quantile(rows.y, np.arange(1, 8) / 8), rows.y)
    with threadpool_limits(1):  # On these small products, threads gain little, and lose tenfold on a busy machine.
        if "whitened" not in held.memo:
            held.memo["whitened"] = whiten(rows.inputs().reshape(len(rows), -1))
        return find_factors(held.memo["whitened"], classes, rows.groups, switches, held.seed)


def losses(factors: Factors, x: Array, gate_logits: Array) -> Array:
    """Each row's cross-entropy between the factors and their switches.

    Of levels that exclude each other, such as colours, a later one is left to chance where an earlier one is on.
    The decoder then learns that the earlier overrules it, so flipping one switch always gives a real level.
    """
    splits = jax.nn.sigmoid(x.reshape(len(x), -1) @ factors.directions + factors.offsets)
    on = jnp.clip(splits @ factors.mixing + factors.rest, 0, 1)
    overruled = jnp.minimum(on @ factors.overruled_by, 1)
    targets = on + overruled * (_OVERRULED - on)
    return -(bernoulli_log_likelihood(targets, gate_logits[:, : len(factors.found)]) * factors.found).sum(1)


def audible(factors: Factors, units: int, progress: Array) -> Array:
    """0/1 for each unit: whether the decoder hears it yet.

    Anchored switches come first, so that no other unit learns their factors. Slabs come next, so that free switches
    do not cut smooth variation into halves.
    """
    joins = jnp.pad(
        _FREE_SWITCHES_JOIN * (1 - factors.found), (0, units - len(factors.found)), constant_values=_SLABS_JOIN
    )
    return (progress >= joins * factors.found.any()).astype(jnp.float32)
