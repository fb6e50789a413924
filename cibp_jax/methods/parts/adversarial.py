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
from cibp_jax.core.batch_axis import across_devices, batch_mean
from cibp_jax.core.dependence import centre
from cibp_jax.methods.parts.balance import validate_balanced
from cibp_jax.methods.parts.cohort import Cohort
from cibp_jax.methods.parts.supervised import Supervised, require_confounders, with_supervised_defaults
from cibp_jax.nets.mlp import Head
from cibp_jax.protocol import Batch, Held, Method, Problem, State, Step, Tree

Objective = Literal["correlation", "squared_error", "cross_entropy"]

_CLIMBS = 3  # The default recipe's updates of the adversary in each step. They cost little beside the features.
_FLOOR = 0.03  # Without it, a guess that explains nothing would still push the features at full strength.
_RAMP = 1 / 3  # The share of the steps over which a λ in the loss rises from 0.


def with_cohort_defaults(settings: Settings, problem: Problem, method: str, lam: float = 1.0) -> Settings:
    """The defaults of `plain`, so that λ = 0 is `plain`, and those of the cohort."""
    require_confounders(problem, method)
    if settings.recipe == "default" and settings.lam != 0:
        # The game takes longer than the task, and the criterion may worsen while λ rises.
        settings = settings.with_defaults(
            max_steps=2 * with_supervised_defaults(settings, problem).total_steps, patience=15
        )
    settings = with_supervised_defaults(settings, problem)
    assert settings.batch_size is not None
    cohort = "each" if settings.recipe == "default" else problem.classes[0] if problem.classes else ":"
    rows = 192 if (settings.recipe, settings.network) == ("paper", "blob") else max(settings.batch_size, 32)
    return settings.with_defaults(lam=lam, cohort=cohort, cohort_batch_size=rows)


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

    def strength(self, step: Step) -> Array:
        """λ. At full strength from the start, the gradient of a correlation can drown that of the task for good."""
        # In the paper recipe, a job cut short by --steps is the start of the whole one.
        whole = self.settings.max_steps if self.settings.recipe == "paper" else None
        return step.tuning["lam"] * jnp.minimum(1, (step.number + 1) / (_RAMP * (whole or self.settings.total_steps)))

    def validate(self, model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
        if self.settings.lam == 0:  # Then this is `plain`, down to the step that is kept.
            return super().validate(model, held, tuning)
        return validate_balanced(self, model, held, tuning)

    def method(self, **changes: Any) -> Method:
        batches = {"task": self.settings.batch_size, "cohort": self.settings.cohort_batch_size}
        return super().method(**{"batches": batches, "prepare": self.cohort.prepare, **changes})


@dataclasses.dataclass(frozen=True, eq=False)
class Adversarial(WithCohort):
    """The paper's three updates, each with its own Adam: the adversary, the features against it, and the task."""

    objective: Objective = "correlation"

    @functools.cached_property
    def adversary(self) -> Head:
        return Head(self.settings.head_widths or (32,), self.cohort.strata * self.problem.confounder_columns)

    def init_adversary(self, key: Array, model: Tree) -> minmax.Player:
        blank = Batch(jnp.zeros((2, *self.problem.spec.shape)), None, None, None)
        features = jax.eval_shape(self.features, model, blank)[0]
        params = self.adversary.init(jax.random.fold_in(key, 2), jnp.zeros(features.shape))
        return minmax.Player(params, self.optimizer.init(params))

    def init(self, key: Array, context: Tree = None) -> State:
        model, task = super().init(key, context)
        extractor = self.optimizer.init(model["params"]["features"])
        return State(model, {"task": task, "extractor": extractor, "adversary": self.init_adversary(key, model)})

    def payoff(self, objective: Objective, batch: Batch, step: Step, params: Tree, features: Array) -> Array:
        guesses = jnp.asarray(self.adversary.apply(params, features))
        if (strata := self.cohort.stratify(batch.y, step.context)) is not None:
            # Each stratum has its own outputs, or opposite effects in two classes would cancel.
            guesses = (guesses.reshape(*strata.shape, -1) * strata[..., None]).sum(1)
        if objective == "correlation":
            floor = 0.0 if self.settings.recipe == "paper" else _FLOOR
            return minmax.correlation_payoff(
                guesses, batch.c, batch.c_known, self.shares, strata, step.axis_name, floor
            )
        if objective == "squared_error":
            return minmax.squared_error_payoff(guesses, batch.c, batch.c_known, self.shares, step.axis_name)
        spans = [(c.start, c.stop) for c in self.problem.confounders]
        return minmax.cross_entropy_payoff(guesses, batch.c, batch.c_known, spans, step.axis_name)

    def step(self, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        extractor, adversary, payoff = minmax.play_round(
            lambda params: self.cohort_features(_with_extractor(state.model, params), batches["cohort"], step),
            functools.partial(self.payoff, self.objective, batches["cohort"], step),
            minmax.Player(state.model["params"]["features"], state.optimizer["extractor"]),
            state.optimizer["adversary"],
            self.optimizer,
            step.tuning["adversary_learning_rate"],
            step.tuning["lam"],
            step.axis_name,
        )
        pushed = State(_with_extractor(state.model, extractor.params), state.optimizer["task"])
        (model, task), terms = super().step(pushed, batches, step)
        optimizer = {"task": task, "extractor": extractor.optimizer, "adversary": adversary}
        return State(model, optimizer), {**terms, "adversary": jnp.abs(payoff)}


class JointAdversarial(Adversarial):
    """The same game in far fewer steps: a quick adversary, then one update on the task loss plus λ times its payoff."""

    def decay(self, step: Step) -> Array:
        if self.settings.network == "mlp":
            return super().decay(step)
        # Convolutions that move fast outrun the adversary, and bend in ways that hold only where training rows lie.
        return super().decay(step) / (1 + step.tuning["lam"] / 2)

    def init(self, key: Array, context: Tree = None) -> State:
        model, task = Supervised.init(self, key, context)
        return State(model, {"task": task, "adversary": self.init_adversary(key, model)})

    def step(self, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        model, batch = state.model, batches["cohort"]
        strata = self.cohort.stratify(batch.y, step.context)

        def extract(params: Tree) -> Array:
            # In standard units, or the features would win by growing until the adversary's tanh saturates.
            features = self.cohort_features({**model, "params": params}, batch, step)
            features = centre(features, jnp.ones_like(features), strata, step.axis_name)
            return features * jax.lax.rsqrt(batch_mean(features**2, step.axis_name).mean() + 1e-8)

        features, pull_back = jax.vjp(extract, model["params"])
        # The features face the adversary before it has seen this batch, whose chance correlations it would learn.
        adversary, rate = state.optimizer["adversary"], step.tuning["adversary_learning_rate"]
        game = functools.partial(self.payoff, self.objective, batch, step, adversary.params)
        payoff, feature_grads = jax.value_and_grad(game)(features)
        (push,) = pull_back(self.strength(step) * feature_grads)
        # Least squares finds the best-correlated guess too, and its gradient does not vanish where corr² does.
        fit = "squared_error" if self.objective == "correlation" else self.objective
        climb = functools.partial(minmax.climb, functools.partial(self.payoff, fit, batch, step))
        adversary = jax.lax.fori_loop(
            0, _CLIMBS, lambda _, player: climb(player, features, self.optimizer, rate, step.axis_name), adversary
        )
        grads, (stats, terms) = jax.grad(self.loss, has_aux=True)(model["params"], model, batches, step)
        model, task = self.update(
            State(model, state.optimizer["task"]), jax.tree.map(jnp.add, grads, push), stats, step
        )
        terms = {**across_devices(terms, step.axis_name), "adversary": jnp.abs(payoff)}
        return State(model, {"task": task, "adversary": adversary}), terms


def adversarial_method(settings: Settings, problem: Problem, name: str, objective: Objective) -> Method:
    paper = settings.recipe == "paper"
    # On few rows the adversary always finds chance correlations, and a strong λ then stops the task from being learnt.
    lam = 1.0 if paper else round(float(np.clip(7 * problem.train_rows / 1000, 1, 7)), 1)
    settings = with_cohort_defaults(settings, problem, name, lam)
    settings = settings.with_defaults(adversary_learning_rate=2e-4 if paper else 1e-2)
    return (Adversarial if paper else JointAdversarial)(settings, problem, objective=objective).method()


def _with_extractor(model: Tree, params: Tree) -> Tree:
    return {**model, "params": {**model["params"], "features": params}}
