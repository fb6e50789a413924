"""Task losses, plain and adjusted for what the confounders say of the label."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import batch_mean
from cibp_jax.protocol import Held, Prepared, Problem, Step
from cibp_jax.training.pieces import Forward, Loss, task_losses
from cibp_jax.training.propensity import training_propensity

TASK_LOSS = Loss(lambda forward: task_losses(forward.scores, forward.batch.y).mean())


def weighted_loss(problem: Problem, power: Callable[[Step], Array]) -> Loss:
    """Each row counts by its balancing weight to this `power`, which may be traced."""

    def value(forward: Forward) -> Array:
        batch, step = forward.batch, forward.step
        weights = step.context["propensity"].weights(batch.y, batch.c, batch.c_known, problem) ** power(step)
        return jnp.mean(weights * task_losses(forward.scores, batch.y)) / batch_mean(weights, step.axis_name)

    return Loss(value, functools.partial(_with_propensity, problem))


def adjusted_loss(problem: Problem, share: Callable[[Step], Array]) -> Loss:
    """Logit adjustment (Menon et al., 2021): the network gains nothing by learning what the confounders say.

    This `share` of log p(y | c) / p(y) is added to the logits. A continuous label gets `weighted_loss` instead.
    """
    if not problem.classes:
        return weighted_loss(problem, share)

    def value(forward: Forward) -> Array:
        batch, step = forward.batch, forward.step
        log_ratios = step.context["propensity"].log_ratios(batch.c, batch.c_known, problem)
        return task_losses(forward.scores + share(step) * log_ratios, batch.y).mean()

    return Loss(value, functools.partial(_with_propensity, problem))


def _with_propensity(problem: Problem, held: Held) -> Prepared:
    return Prepared(context={"propensity": training_propensity(held, problem)})
