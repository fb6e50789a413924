"""Batches drawn so that the label is independent of the confounders. λ is the power of the weights: 1 balances."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.core.batch_axis import batch_mean
from cibp_jax.methods.parts.averaged import Averaged
from cibp_jax.methods.parts.balance import Tie, balanced_weights, training_tie
from cibp_jax.methods.parts.supervised import require_confounders, task_losses, with_supervised_defaults
from cibp_jax.protocol import Batch, Held, Method, Prepared, Problem, Step, Tree


class Reweight(Averaged):
    def prepare(self, held: Held) -> Prepared:
        tie = training_tie(held, self.problem)
        weights = balanced_weights(held.train, self.problem, tie)
        return Prepared({"task": weights / weights.sum()}, tie._asdict())

    def loss(self, params: Tree, model: Tree, batches: Mapping[str, Batch], step: Step) -> tuple[Array, Tree]:
        model, batch = {**model, "params": params}, batches["task"]
        features, stats = self.features(model, batch, step)
        # The draw has applied the weights once already. The rest of the power is traced, so that it can be swept.
        rest = Tie(**step.context).weights(batch.y, batch.c, batch.c_known, self.problem) ** (step.tuning["lam"] - 1)
        loss = jnp.mean(rest * task_losses(self.scores(model, features), batch.y)) / batch_mean(rest, step.axis_name)
        return loss, (stats, {"loss": loss})


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "reweight")
    network = Reweight(with_supervised_defaults(settings, problem).with_defaults(lam=1.0), problem)
    return network.method(prepare=network.prepare, sweep={"lam": (1.0, 1.5, 2.0)})
