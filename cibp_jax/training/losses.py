"""Task losses, plain and adjusted for what the confounders say of the label."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.core.batch_axis import batch_mean
from cibp_jax.protocol import Held, Prepared, Problem, Step
from cibp_jax.training.pieces import Forward, Loss, task_losses
from cibp_jax.training.propensity import overlap_weights, training_propensity, unfloored_propensity

TASK_LOSS = Loss(lambda forward: task_losses(forward.scores, forward.batch.y).mean())


def weighted_loss(problem: Problem, power: Callable[[Step], Array]) -> Loss:
    """Each row counts by its balancing weight to this `power`, which may be traced."""

    def value(forward: Forward) -> Array:
        batch, step = forward.batch, forward.step
        weights = step.context["propensity"].weights(batch.y, batch.c, batch.c_known, problem) ** power(step)
        return _weighted_mean(forward, weights)

    return Loss(value, lambda held: Prepared(context={"propensity": training_propensity(held, problem)}))


def adjusted_loss(problem: Problem, share: Callable[[Step], Array], drawn: Callable[[Step], Array]) -> Loss:
    """Logit adjustment (Menon et al., 2021): the network gains nothing by learning what the confounders say.

    This `share` of log p(y | c) / p(y) is added to the logits. A continuous label gets balancing weights to that
    power instead. Both allow for the share of the batch that `partly_balanced_sampler` has `drawn`.
    """

    def value(forward: Forward) -> Array:
        batch, step = forward.batch, forward.step
        propensity = step.context["propensity"]
        log_ratios = step.context["unfloored"].log_ratios(batch.c, batch.c_known, problem)
        inverse = jnp.exp(-log_ratios)
        balanced = inverse / (inverse @ propensity.shares)[:, None] / step.context["mean_weight"]
        chances = 1 + drawn(step) * (balanced - 1)  # (rows, classes): of being drawn, had the row that class.
        if problem.classes:
            return task_losses(forward.scores + share(step) * log_ratios + jnp.log(chances), batch.y).mean()
        own = chances[jnp.arange(len(chances)), propensity.classes(batch.y)]
        weights = propensity.weights(batch.y, batch.c, batch.c_known, problem) ** share(step) / own
        return _weighted_mean(forward, weights)

    def prepare(held: Held) -> Prepared:
        context = {"propensity": training_propensity(held, problem), "unfloored": unfloored_propensity(held, problem)}
        return Prepared(context=context | {"mean_weight": np.float32(overlap_weights(held, problem).mean())})

    return Loss(value, prepare)


def _weighted_mean(forward: Forward, weights: Array) -> Array:
    losses = task_losses(forward.scores, forward.batch.y)
    return jnp.mean(weights * losses) / batch_mean(weights, forward.step.axis_name)
