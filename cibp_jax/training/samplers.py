"""Ways to draw the task batch."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import own_rows
from cibp_jax.protocol import Batch, Held, Prepared, Problem, Step
from cibp_jax.training.pieces import Sampler
from cibp_jax.training.propensity import balanced_weights, overlap_weights, training_propensity


def balanced_sampler(problem: Problem) -> Sampler:
    """Batches in which the label is independent of the confounders."""

    def prepare(held: Held) -> Prepared:
        weights = balanced_weights(held.train, problem, training_propensity(held, problem))
        return Prepared({"task": weights / weights.sum()})

    return Sampler("task", None, prepare)


def partly_balanced_sampler(problem: Problem, size: int | None, share: Callable[[Step], Array]) -> Sampler:
    """This `share` of the task batch, which may be traced, comes from a second batch drawn under overlap weights."""

    def prepare(held: Held) -> Prepared:
        weights = overlap_weights(held, problem)
        return Prepared({"balanced": weights / weights.sum()})

    def task_batch(batches: Mapping[str, Batch], step: Step) -> Batch:
        rows = len(batches["task"].y)
        taken = own_rows(lambda shape: jnp.arange(*shape) < share(step) * shape[0], (rows,), step.axis_name)

        def mixed(balanced: Array, plain: Array) -> Array:
            return jnp.where(jnp.expand_dims(taken, range(1, plain.ndim)), balanced, plain)

        return jax.tree.map(mixed, batches["balanced"], batches["task"])

    return Sampler("balanced", size, prepare, task_batch)
