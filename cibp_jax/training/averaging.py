"""Weights averaged over recent steps.

A few rare rows drive the updates and the criterion of a method that balances them. Without the mean, the step that is
kept would mostly be the one whose jitter happens to suit the rare validation rows.
"""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cibp_jax.protocol import Batch, Method, State, Step, Tree

_MEMORY = 0.2  # The average spans about this share of the steps so far.


def averaged(method: Method) -> Method:
    """`method`, with model["params"] a running mean of model["moving"], which the optimiser moves."""

    def init(key: Array, context: Tree) -> State:
        model, optimizer = method.init(key, context)
        return State({**model, "moving": model["params"]}, optimizer)

    def step(state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        moving = state._replace(model={**state.model, "params": state.model["moving"]})
        (model, optimizer), terms = method.step(moving, batches, step)
        # Running statistics, as of batch norm, are those of the moving weights, and would not fit a long average.
        longest = 5.0 if jax.tree.leaves(model["stats"]) else jnp.inf
        share = 1 / (1 + jnp.minimum(_MEMORY * step.number, longest))
        mean = optax.incremental_update(model["params"], state.model["params"], share)
        return State({**model, "params": mean, "moving": model["params"]}, optimizer), terms

    return dataclasses.replace(method, init=init, step=step)
