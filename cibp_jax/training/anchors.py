"""Anchors the first switches to two-valued factors found in the inputs, with no labels for them.

Left to the ELBO, a switch often dies: the slabs learn the factor first, and no gradient leads back. A switch may
also come to mean "unusual for this class", since the decoder knows the class. An anchored switch does neither.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.core.likelihoods import bernoulli_log_likelihood
from cibp_jax.protocol import Held, Problem
from cibp_jax.statistics.components import principal_components
from cibp_jax.statistics.factors import Factors, find_factors, rows_to_search

WEIGHT = 10.0  # Times the KL weight, against which it pulls.
AXES = 4
_OVERRULED = 0.3
_SUREST = 1e-3  # An anchor's probability stays this far from 0 and 1.
_SLABS_JOIN, _FREE_SWITCHES_JOIN = 0.05, 0.4  # Shares of the steps.


class Anchors(NamedTuple):
    """`Factors` in arrays of fixed shapes, so that they can be part of a model: the switches' places, then `AXES`."""

    directions: Any
    offsets: Any
    signs: Any
    overruled_by: Any
    stability: Any  # 0 in a place that no factor took.

    @property
    def anchored(self) -> Array:
        """Which switches have a factor."""
        return self.stability[:-AXES] > 0

    def read(self, x: Array) -> tuple[Array, Array]:
        """(rows, switches) probabilities that each switch should be on, and (rows, `AXES`) places along the axes.

        Of levels that exclude each other, such as colours, a later one is left to chance where an earlier one is on.
        The decoder then learns that the earlier overrules it, so flipping one switch always gives a real level.
        """
        scores = Factors(self.directions, self.offsets, self.signs, None, None, None).scores(x) * (self.stability > 0)
        on = jax.nn.sigmoid(scores[:, :-AXES])
        overruled = jnp.minimum(on @ self.overruled_by[:-AXES, :-AXES], 1)
        return on + overruled * (_OVERRULED - on), scores[:, -AXES:]

    def logits(self, x: Array) -> Array:
        """What the encoder adds its own gate logits to, so that a few hundred rows need not teach it the factors."""
        return jax.scipy.special.logit(self.read(x)[0].clip(_SUREST, 1 - _SUREST)) * self.anchored

    def losses(self, x: Array, gate_logits: Array) -> Array:
        """Each row's cross-entropy between the factors and their switches."""
        targets = self.read(x)[0]
        return -(bernoulli_log_likelihood(targets, gate_logits[:, : targets.shape[1]]) * self.anchored).sum(1)

    def audible(self, units: int, progress: Array) -> Array:
        """0/1 for each unit: whether the decoder hears it yet.

        Anchored switches come first, so that no other unit learns their factors. Slabs come next, so that free
        switches do not cut smooth variation into halves.
        """
        joins = _FREE_SWITCHES_JOIN * ~self.anchored
        joins = jnp.pad(joins, (0, units - len(joins)), constant_values=_SLABS_JOIN)
        return (progress >= joins * self.anchored.any()).astype(jnp.float32)


def find_anchors(held: Held, problem: Problem, switches: int) -> Anchors:
    """Searches the training rows. Each seed has its own guesses and resamples."""
    rows = held.train.sample(rows_to_search(math.prod(problem.spec.shape)))
    components = held.once("components", lambda: principal_components(rows.inputs().reshape(len(rows), -1)))
    found = find_factors(components, rows.y, rows.groups, switches=switches, axes=AXES, seed=held.seed)
    places = np.eye(switches + AXES)[[*range(found.is_switch.sum()), *switches + np.arange((~found.is_switch).sum())]]
    arrays = (
        found.directions @ places,
        found.offsets @ places,
        places.T @ found.signs @ places,
        places.T @ found.overruled_by @ places,
        found.stability @ places,
    )
    return Anchors(*(array.astype(np.float32) for array in arrays))
