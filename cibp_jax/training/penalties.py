"""Penalties on dependence between the network and the confounders, among rows of the same label."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.core.batch_axis import whole_batch
from cibp_jax.core.dependence import centre, correlation
from cibp_jax.core.distance import distance_correlation, distances
from cibp_jax.protocol import Batch, Held, Prepared, Problem
from cibp_jax.training.cohort import Cohort, cohort_features, column_shares, ramped_strength
from cibp_jax.training.pieces import Forward, Penalty, Terms
from cibp_jax.training.propensity import balanced_weights, training_propensity

_PAIRED_ROWS = 256  # Distances cost the square of this.
_KNOTS = (-0.8, 0.0, 0.8)  # Where the relation to a continuous label may bend, in its standard deviations.


def dependence_penalty(problem: Problem) -> Penalty:
    """λ times `dependence`, scaled to stay in proportion to a task loss from which the confounding is adjusted out."""

    def prepare(held: Held) -> Prepared:
        weights = balanced_weights(held.train, problem, training_propensity(held, problem))
        return Prepared(context={"effective_share": np.float32(1 / np.mean(weights**2))})  # Kish's.

    def terms(forward: Forward) -> Terms:
        local = forward.scores, forward.features, forward.batch._replace(x=None)
        return dependence(*whole_batch(local, forward.step.axis_name), problem)

    return Penalty(terms, lambda step: step.tuning["lam"] * step.context["effective_share"], prepare)


def cohort_correlation(settings: Settings, problem: Problem, cohort: Cohort) -> Penalty:
    """λ·|corr(score, c)| in the cohort's batch."""

    def terms(forward: Forward) -> Terms:
        network, batch, step = forward.network, forward.batches["cohort"], forward.step
        scores = network.scores(forward.model, cohort_features(network, forward.model, batch, step))
        if problem.classes:
            scores -= scores.mean(1, keepdims=True)  # What all logits share does not reach the prediction.
        strata = cohort.stratify(batch.y, step.context)
        by_score = jax.vmap(
            lambda score: correlation(score[:, None], batch.c, batch.c_known, strata, step.axis_name), 1
        )
        return {"correlation": (column_shares(problem) * jnp.abs(by_score(scores)).mean(0)).sum()}

    return Penalty(terms, lambda step: ramped_strength(settings, step))


def dependence(scores: Array, features: Array, batch: Batch, problem: Problem) -> dict[str, Array]:
    """corr² of the scores and dcor² of the features, each summed over the confounders. Give it the whole batch.

    Both leave out each row's product with itself. That term would make a small batch look dependent, and reward
    the network for fitting the batch's chance correlations.
    """
    c, known = batch.c, batch.c_known
    if problem.classes:
        strata, scores = batch.y, scores - scores.mean(1, keepdims=True)  # What all logits share predicts nothing.
    else:
        strata, ones = jnp.zeros(len(c), int), jnp.ones((len(c), 1))
        scores, features = (_detrended(each, batch.y, ones) for each in (scores, features))
        c = _detrended(c, batch.y, known)
    members = jax.nn.one_hot(strata, problem.outputs)
    scores, c = centre(scores, jnp.ones_like(scores), members), centre(c, known, members) * known
    some = slice(_PAIRED_ROWS)
    apart = distances(features[some])
    squared = distance = jnp.zeros(())
    for confounder in problem.confounders:
        own, recorded = c[:, confounder.start : confounder.stop], known[some, confounder.start]
        products = jnp.sum((scores.T @ own) ** 2) - (scores**2).sum(1) @ (own**2).sum(1)
        squared += products / (jnp.linalg.norm(scores.T @ scores + 1e-6) * jnp.linalg.norm(own.T @ own) + 1e-3)
        distance += distance_correlation(apart, distances(own[some]), strata[some], recorded)
    return {"correlation": squared, "distance_correlation": distance}


def _detrended(values: Array, y: Array, weights: Array) -> Array:
    """Each column less its weighted regression on a spline of `y`, so that a bend in its relation to `y` goes too."""
    design = jnp.column_stack([jnp.ones_like(y), y, y**2, jnp.maximum(y[:, None] - np.array(_KNOTS), 0)])
    with jax.default_matmul_precision("highest"):
        grams = jnp.einsum("rc,ri,rj->cij", weights, design, design) + 1e-2 * jnp.eye(design.shape[1])
        slopes = jnp.linalg.solve(grams, ((weights * values).T @ design)[..., None])[..., 0]
        return values - design @ slopes.T
