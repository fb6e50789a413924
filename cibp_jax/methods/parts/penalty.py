"""How much a batch's scores and features depend on the confounders, among rows of the same label."""

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.dependence import centre
from cibp_jax.core.distance import distance_correlation, distances
from cibp_jax.protocol import Batch, Problem

_PAIRED_ROWS = 256  # Distances cost the square of this.


def dependence(scores: Array, features: Array, batch: Batch, problem: Problem) -> dict[str, Array]:
    """corr² of the scores and dcor² of the features, each summed over the confounders. Give it the whole batch.

    Both leave out each row's product with itself. That term would make a small batch look dependent, and reward
    the network for fitting the batch's chance correlations.
    """
    c, known = batch.c, batch.c_known
    if problem.classes:
        strata, scores = batch.y, scores - scores.mean(1, keepdims=True)  # What all logits share predicts nothing.
    else:
        strata = jnp.zeros(len(c), int)
        scores, features, c = (_detrended(each, batch.y, w) for each, w in ((scores, 1.0), (features, 1.0), (c, known)))
    members = jax.nn.one_hot(strata, problem.outputs)
    scores, c = centre(scores, jnp.ones_like(scores), members), centre(c, known, members) * known
    some = slice(_PAIRED_ROWS)
    apart = distances(features[some])
    correlation = distance = jnp.zeros(())
    for confounder in problem.confounders:
        own, recorded = c[:, confounder.start : confounder.stop], known[some, confounder.start]
        products = jnp.sum((scores.T @ own) ** 2) - (scores**2).sum(1) @ (own**2).sum(1)
        correlation += products / (jnp.linalg.norm(scores.T @ scores + 1e-6) * jnp.linalg.norm(own.T @ own) + 1e-3)
        distance += distance_correlation(apart, distances(own[some]), strata[some], recorded)
    return {"correlation": correlation, "distance_correlation": distance}


def _detrended(values: Array, y: Array, weights: Array | float) -> Array:
    """Each column less its weighted regression on `y`."""
    values, y, weights = jnp.broadcast_arrays(values, y[:, None], weights)
    values, y = centre(values, weights), centre(y, weights)
    return values - y * (weights * values * y).sum(0) / ((weights * y * y).sum(0) + 1e-6)
