"""The baseline after Zafar et al. (2017): no adversary, and λ·|corr(score, c)| in the cohort added to the task loss."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.core.dependence import correlation
from cibp_jax.methods.parts.adversarial import WithCohort, with_cohort_defaults
from cibp_jax.protocol import Batch, Method, Problem, Step, Tree


class Zafar(WithCohort):
    def loss(self, params: Tree, model: Tree, batches: Mapping[str, Batch], step: Step) -> tuple[Array, Tree]:
        task, (stats, _) = super().loss(params, model, batches, step)
        model, batch = {**model, "params": params}, batches["cohort"]
        scores = self.scores(model, self.cohort_features(model, batch, step))
        if self.problem.classes:
            scores -= scores.mean(1, keepdims=True)  # What all logits share does not reach the prediction.
        strata = self.cohort.stratify(batch.y, step.context)
        by_score = jax.vmap(
            lambda score: correlation(score[:, None], batch.c, batch.c_known, strata, step.axis_name), 1
        )
        penalty = (self.shares * jnp.abs(by_score(scores)).mean(0)).sum()
        loss = task + self.strength(step) * penalty
        return loss, (stats, {"loss": loss, "task": task, "correlation": penalty})


def build(settings: Settings, problem: Problem) -> Method:
    return Zafar(with_cohort_defaults(settings, problem, "zafar"), problem).method()
