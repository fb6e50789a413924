"""What CF-Net and its baselines share: a cohort batch beside the task batch, and an adversary on its features."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.core import minmax
from cibp_jax.methods.parts.cohort import Cohort
from cibp_jax.methods.parts.supervised import Supervised, require_confounders, with_supervised_defaults
from cibp_jax.nets.mlp import Head
from cibp_jax.protocol import Batch, Method, Problem, State, Step, Tree

Objective = Literal["correlation", "squared_error", "cross_entropy"]


def with_cohort_defaults(settings: Settings, problem: Problem, method: str) -> Settings:
    """The defaults of `plain`, so that λ = 0 is `plain`, and those of the cohort."""
    require_confounders(problem, method)
    settings = with_supervised_defaults(settings, problem)
    assert settings.batch_size is not None
    cohort = "each" if settings.recipe == "default" else problem.classes[0] if problem.classes else ":"
    return settings.with_defaults(lam=1.0, cohort=cohort, cohort_batch_size=min(2 * settings.batch_size, 2**16))


@dataclasses.dataclass(frozen=True, eq=False)
class WithCohort(Supervised):
    """A supervised network whose steps also see a batch from the cohort."""

    @functools.cached_property
    def cohort(self) -> Cohort:
        assert self.settings.cohort is not None
        return Cohort.parse(self.settings.cohort, self.problem)

    @functools.cached_property
    def shares(self) -> np.ndarray:
        """A weight for each confounder column, so that a confounder counts once however many levels it has."""
        widths = np.array([c.stop - c.start for c in self.problem.confounders])
        return np.repeat(1 / widths, widths).astype(np.float32)

    def cohort_features(self, model: Tree, batch: Batch, step: Step) -> Array:
        # The running statistics of batch norm are left to the task batch, which is like the rows to be predicted.
        return self.features(model, batch, step._replace(key=jax.random.fold_in(step.key, 1)))[0]

    def method(self, **changes: Any) -> Method:
        batches = {"task": self.settings.batch_size, "cohort": self.settings.cohort_batch_size}
        return super().method(**{"batches": batches, "prepare": self.cohort.prepare, **changes})


@dataclasses.dataclass(frozen=True, eq=False)
class Adversarial(WithCohort):
    """Three updates in a step, each with its own Adam: the adversary, the features against it, and the task."""

    objective: Objective = "correlation"

    @functools.cached_property
    def adversary(self) -> Head:
        return Head(self.settings.head_widths or (32,), self.cohort.strata * self.problem.confounder_columns)

    def init(self, key: Array, context: Tree = None) -> State:
        model, task = super().init(key, context)
        blank = Batch(jnp.zeros((2, *self.problem.spec.shape)), None, None, None)
        features = jax.eval_shape(self.features, model, blank)[0]
        params = self.adversary.init(jax.random.fold_in(key, 2), jnp.zeros(features.shape))
        extractor = self.optimizer.init(model["params"]["features"])
        adversary = minmax.Player(params, self.optimizer.init(params))
        return State(model, {"task": task, "extractor": extractor, "adversary": adversary})

    def payoff(self, batch: Batch, step: Step, params: Tree, features: Array) -> Array:
        guesses = jnp.asarray(self.adversary.apply(params, features))
        if (strata := self.cohort.stratify(batch.y, step.context)) is not None:
            # Each stratum has its own outputs, or opposite effects in two classes would cancel.
            guesses = (guesses.reshape(*strata.shape, -1) * strata[..., None]).sum(1)
        if self.objective == "correlation":
            return minmax.correlation_payoff(guesses, batch.c, batch.c_known, self.shares, strata, step.axis_name)
        if self.objective == "squared_error":
            return minmax.squared_error_payoff(guesses, batch.c, batch.c_known, self.shares, step.axis_name)
        spans = [(c.start, c.stop) for c in self.problem.confounders]
        return minmax.cross_entropy_payoff(guesses, batch.c, batch.c_known, spans, step.axis_name)

    def step(self, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        def with_extractor(params: Tree) -> Tree:
            return {**state.model, "params": {**state.model["params"], "features": params}}

        extractor, adversary, payoff = minmax.play_round(
            lambda params: self.cohort_features(with_extractor(params), batches["cohort"], step),
            functools.partial(self.payoff, batches["cohort"], step),
            minmax.Player(state.model["params"]["features"], state.optimizer["extractor"]),
            state.optimizer["adversary"],
            self.optimizer,
            step.tuning["adversary_learning_rate"] * self.decay(step),
            step.tuning["lam"],
            step.axis_name,
        )
        (model, task), terms = super().step(
            State(with_extractor(extractor.params), state.optimizer["task"]), batches, step
        )
        optimizer = {"task": task, "extractor": extractor.optimizer, "adversary": adversary}
        return State(model, optimizer), {**terms, "adversary": payoff if self.objective == "correlation" else -payoff}


def adversarial_method(settings: Settings, problem: Problem, name: str, objective: Objective) -> Method:
    settings = with_cohort_defaults(settings, problem, name)
    settings = settings.with_defaults(adversary_learning_rate=2e-4 if settings.recipe == "paper" else 2e-3)
    return Adversarial(settings, problem, objective=objective).method()
