"""CF-Net's game and its baselines': an adversary on the features of a batch from the cohort."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.core import minmax
from cibp_jax.core.batch_axis import batch_mean
from cibp_jax.core.dependence import centre
from cibp_jax.nets.mlp import Head
from cibp_jax.protocol import Batch, Method, Problem, State, Step, Tree
from cibp_jax.training.cohort import (
    COHORT_SETTINGS,
    Cohort,
    cohort_features,
    column_shares,
    ramped_strength,
    with_cohort_defaults,
)
from cibp_jax.training.pieces import Game, Learner, Terms, feature_width
from cibp_jax.training.supervised import learning_rate_decay, supervised

type Objective = Literal["correlation", "squared_error", "cross_entropy"]

_CLIMBS = 3  # The default recipe's updates of the adversary in each step. They cost little beside the features.
_FLOOR = 0.03  # Without it, a guess that explains nothing would still push the features at full strength.


def adversarial(settings: Settings, problem: Problem, name: str, objective: Objective) -> Method:
    """The method `name`, whose adversary guesses the confounders under this `objective`."""
    paper = settings.recipe == "paper"
    # On few rows the adversary always finds chance correlations, and a strong λ then stops the task from being learnt.
    lam = 1.0 if paper else round(float(np.clip(9 * problem.train_rows / 1000, 1, 9)), 1)
    settings = with_cohort_defaults(settings, problem, name, lam)
    settings = settings.with_defaults(adversary_learning_rate=2e-4 if paper else 1e-2)
    adversary = Adversary(settings, problem, Cohort.parse(settings.cohort, problem), objective)

    def slower_decay(step: Step) -> Array:
        # Convolutions that move fast outrun the adversary, and bend in ways that hold only where training rows lie.
        return learning_rate_decay(settings, step) / (1 + step.tuning["lam"] / 2)

    return supervised(
        settings,
        problem,
        samplers=[adversary.cohort.sampler(settings)],
        game=three_updates(adversary) if paper else joint_update(adversary),
        decay=None if paper or settings.network == "mlp" else slower_decay,
        reads=[*COHORT_SETTINGS, "adversary_learning_rate"],
    )


@dataclasses.dataclass(frozen=True)
class Adversary:
    """The confounder predictor."""

    settings: Settings
    problem: Problem
    cohort: Cohort
    objective: Objective

    @property
    def head(self) -> Head:
        return Head(self.settings.head_widths or (32,), self.cohort.strata * self.problem.confounder_columns)

    def init(self, learner: Learner, key: Array, model: Tree) -> minmax.Player:
        features = jnp.zeros((2, feature_width(learner.network, model, self.problem)))
        params = self.head.init(jax.random.fold_in(key, 2), features)
        return minmax.Player(params, learner.optimizer.init(params))

    def payoff(self, objective: Objective, batch: Batch, step: Step, params: Tree, features: Array) -> Array:
        guesses, shares = jnp.asarray(self.head.apply(params, features)), column_shares(self.problem)
        if (strata := self.cohort.stratify(batch.y, step.context)) is not None:
            # Each stratum has its own outputs, or opposite effects in two classes would cancel.
            guesses = (guesses.reshape(*strata.shape, -1) * strata[..., None]).sum(1)
        if objective == "correlation":
            floor = 0.0 if self.settings.recipe == "paper" else _FLOOR
            return minmax.correlation_payoff(guesses, batch.c, batch.c_known, shares, strata, step.axis_name, floor)
        if objective == "squared_error":
            return minmax.squared_error_payoff(guesses, batch.c, batch.c_known, shares, step.axis_name)
        spans = [(c.start, c.stop) for c in self.problem.confounders]
        return minmax.cross_entropy_payoff(guesses, batch.c, batch.c_known, spans, step.axis_name)


def three_updates(adversary: Adversary) -> Game:
    """The paper's step, with an Adam for each update: the adversary, the features against it, and the task."""

    def init(learner: Learner, key: Array, context: Tree) -> State:
        model, task = learner.init(key, context)
        extractor = learner.optimizer.init(model["params"]["features"])
        return State(model, {"task": task, "extractor": extractor, "adversary": adversary.init(learner, key, model)})

    def step(learner: Learner, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, Terms]:
        def with_extractor(params: Tree) -> Tree:
            return {**state.model, "params": {**state.model["params"], "features": params}}

        extractor, player, payoff = minmax.play_round(
            lambda params: cohort_features(learner.network, with_extractor(params), batches["cohort"], step),
            functools.partial(adversary.payoff, adversary.objective, batches["cohort"], step),
            minmax.Player(state.model["params"]["features"], state.optimizer["extractor"]),
            state.optimizer["adversary"],
            learner.optimizer,
            step.tuning["adversary_learning_rate"],
            step.tuning["lam"],
            step.axis_name,
        )
        pushed = State(with_extractor(extractor.params), state.optimizer["task"])
        (model, task), terms = learner.step(pushed, batches, step)
        optimizer = {"task": task, "extractor": extractor.optimizer, "adversary": player}
        return State(model, optimizer), {**terms, "adversary": jnp.abs(payoff)}

    return Game(init, step)


def joint_update(adversary: Adversary) -> Game:
    """The default step: a quick adversary, then one update on the task loss plus λ times its payoff."""
    fit: Objective = "squared_error" if adversary.objective == "correlation" else adversary.objective

    def init(learner: Learner, key: Array, context: Tree) -> State:
        model, task = learner.init(key, context)
        return State(model, {"task": task, "adversary": adversary.init(learner, key, model)})

    def step(learner: Learner, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, Terms]:
        model, batch = state.model, batches["cohort"]
        strata = adversary.cohort.stratify(batch.y, step.context)

        def extract(params: Tree) -> Array:
            # In standard units, or the features would win by growing until the adversary's tanh saturates.
            features = cohort_features(learner.network, {**model, "params": params}, batch, step)
            features = centre(features, jnp.ones_like(features), strata, step.axis_name)
            return features * jax.lax.rsqrt(batch_mean(features**2, step.axis_name).mean() + 1e-8)

        push, player, payoff = minmax.play_joint_round(
            extract,
            functools.partial(adversary.payoff, adversary.objective, batch, step),
            functools.partial(adversary.payoff, fit, batch, step),
            model["params"],
            state.optimizer["adversary"],
            learner.optimizer,
            step.tuning["adversary_learning_rate"],
            ramped_strength(adversary.settings, step),
            _CLIMBS,
            step.axis_name,
        )
        grads, stats, terms, _ = learner.gradients(model, batches, step)
        before = State(model, state.optimizer["task"])
        model, task = learner.update(before, jax.tree.map(jnp.add, grads, push), stats, step)
        return State(model, {"task": task, "adversary": player}), {**terms, "adversary": jnp.abs(payoff)}

    return Game(init, step)
