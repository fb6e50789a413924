"""Ways to draw the task batch."""

from cibp_jax.protocol import Held, Prepared, Problem
from cibp_jax.training.pieces import Sampler
from cibp_jax.training.propensity import balanced_weights, training_propensity


def balanced_sampler(problem: Problem) -> Sampler:
    """Batches in which the label is independent of the confounders."""

    def prepare(held: Held) -> Prepared:
        weights = balanced_weights(held.train, problem, training_propensity(held, problem))
        return Prepared({"task": weights / weights.sum()})

    return Sampler("task", None, prepare)
