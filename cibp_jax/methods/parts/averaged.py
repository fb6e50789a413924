"""The base of `deconfound` and its rivals: weights averaged over recent steps, and judged by the balanced criterion."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cibp_jax.methods.parts.balance import validate_balanced
from cibp_jax.methods.parts.supervised import Supervised
from cibp_jax.protocol import Batch, State, Step, Tree

_MEMORY = 0.2  # The average spans about this share of the steps so far.


class Averaged(Supervised):
    """model["params"] is a running mean of model["moving"], which the optimiser moves.

    A few rare rows drive these methods' updates and their criterion. Without the mean, the step that is kept would
    mostly be the one whose jitter happens to suit the rare validation rows.
    """

    validate = validate_balanced

    def init_model(self, key: Array) -> Tree:
        model = super().init_model(key)
        return {**model, "moving": model["params"]}

    def step(self, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        moving = state._replace(model={**state.model, "params": state.model["moving"]})
        (model, optimizer), terms = super().step(moving, batches, step)
        # Running statistics, as of batch norm, are those of the moving weights, and would not fit a long average.
        longest = 5.0 if jax.tree.leaves(model["stats"]) else jnp.inf
        share = 1 / (1 + jnp.minimum(_MEMORY * step.number, longest))
        mean = optax.incremental_update(model["params"], state.model["params"], share)
        return State({**model, "params": mean, "moving": model["params"]}, optimizer), terms
