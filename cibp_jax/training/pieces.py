"""The kinds of piece that a supervised method lists. Each is a bundle of pure functions."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from cibp_jax.core.batch_axis import across_devices
from cibp_jax.core.minmax import descend
from cibp_jax.nets.instance_norm import TAPS
from cibp_jax.protocol import Batch, Held, Outputs, Prepared, Problem, State, Step, Tree

type Terms = dict[str, Array]
# Runs on the host before training. The contexts of all pieces are merged into `Step.context`.
type Prepare = Callable[[Held], Prepared]


def nothing(held: Held) -> Prepared:
    return Prepared()


def task_losses(scores: Array, y: Array) -> Array:
    """Each row's cross-entropy if `y` holds classes, and its squared error if it holds amounts.

    >>> task_losses(jnp.array([[1.0], [3.0]]), jnp.array([1.0, 1.0])).tolist()
    [0.0, 4.0]
    """
    if jnp.issubdtype(y.dtype, jnp.integer):
        return -(jax.nn.one_hot(y, scores.shape[1]) * jax.nn.log_softmax(scores)).sum(1)
    return (scores[:, 0] - y) ** 2


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """A feature network and its head.

    A model is {"params": {"features": …, "head": …}, "stats": the feature network's other collections}. Keys that a
    piece adds are carried along untouched. The head's last layer is params["head"]["output"].
    """

    init: Callable[[Array, Tree], Tree]  # key, context -> model
    # model, batch, step -> (rows, width) features and the new "stats". With a step, it runs as in training.
    features: Callable[[Tree, Batch, Step | None], tuple[Array, Tree]]
    scores: Callable[[Tree, Array], Array]  # model, features -> (rows, outputs)

    def apply(self, model: Tree, batch: Batch) -> Outputs:
        features, _ = self.features(model, batch, None)
        return {"scores": self.scores(model, features), "features": features}

    def evaluate(self, model: Tree, batch: Batch) -> Outputs:
        """`apply`, with each row's task "loss"."""
        outputs = self.apply(model, batch)
        return {**outputs, "loss": task_losses(outputs["scores"], batch.y)}


class Forward(NamedTuple):
    """One training step's pass over the task batch, as losses and penalties see it."""

    batch: Batch
    features: Array  # (rows, width)
    scores: Array  # (rows, outputs)
    step: Step
    batches: Mapping[str, Batch]  # Every batch of the step, with `network` and `model` to run on them.
    network: Network
    model: Tree
    taps: Tree  # What the network's layers have left for penalties to read.


class Sampler(NamedTuple):
    """Draws one named batch. Its `prepare` gives each training row's chance under that name."""

    name: str
    size: int | None  # None for --batch_size.
    prepare: Prepare
    task_batch: Callable[[Mapping[str, Batch], Step], Batch] | None = None  # Takes the place of the "task" batch.


class Transform(NamedTuple):
    """Changes what the network does to its inputs or activations."""

    wrap: Callable[[Network], Network]
    prepare: Prepare = nothing


class Loss(NamedTuple):
    """The task's loss on this device's rows."""

    value: Callable[[Forward], Array]
    prepare: Prepare = nothing


class Penalty(NamedTuple):
    """Named terms, which are logged. Their sum times `weight`, by default λ, is added to the loss."""

    terms: Callable[[Forward], Terms]
    weight: Callable[[Step], Array] = lambda step: step.tuning["lam"]
    prepare: Prepare = nothing


class ClosedFormHead(NamedTuple):
    """A stage on the host that refits the end of a trained model, and keeps the model's shapes."""

    fit: Callable[[Network, Tree, Held, Mapping[str, float]], Tree]  # network, model, held, tuning
    # If `fit` reads the validation rows: their scores, each from a fit that left the row out.
    held_out_scores: Callable[[Network, Tree, Held, Mapping[str, float]], np.ndarray] | None = None


class Gradients(NamedTuple):
    """What one pass over the task batch finds."""

    grads: Tree  # This device's.
    stats: Tree  # The model's new "stats".
    terms: Terms  # Of the whole batch, to log.
    scores: Array  # Of this device's rows.


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """Gradient descent on a network's loss and penalties. A `Game` builds its own step from these parts."""

    network: Network
    optimizer: optax.GradientTransformation  # Gives directions, with no learning rate.
    decay: Callable[[Step], Array]  # The factor on the learning rate.
    loss: Loss
    penalties: tuple[Penalty, ...]
    samplers: tuple[Sampler, ...] = ()

    def init(self, key: Array, context: Tree) -> State:
        model = self.network.init(key, context)
        return State(model, self.optimizer.init(model["params"]))

    def step(self, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, Terms]:
        found = self.gradients(state.model, batches, step)
        return self.update(state, found.grads, found.stats, step), found.terms

    def gradients(self, model: Tree, batches: Mapping[str, Batch], step: Step) -> Gradients:
        for sampler in self.samplers:
            if sampler.task_batch:
                batches = {**batches, "task": sampler.task_batch(batches, step)}

        def objective(params: Tree) -> tuple[Array, Tree]:
            moved = {**model, "params": params}
            features, stats = self.network.features(moved, batches["task"], step)
            scores = self.network.scores(moved, features)
            forward = Forward(
                batches["task"], features, scores, step, batches, self.network, moved, stats.pop(TAPS, {})
            )
            total = task = self.loss.value(forward)
            logged = {"task": task} if self.penalties else {}
            for penalty in self.penalties:
                terms = penalty.terms(forward)
                total, logged = total + penalty.weight(step) * sum(terms.values()), logged | terms
            return total, (stats, {"loss": total, **logged}, scores)

        grads, (stats, terms, scores) = jax.grad(objective, has_aux=True)(model["params"])
        return Gradients(grads, stats, across_devices(terms, step.axis_name), scores)

    def update(self, state: State, grads: Tree, stats: Tree, step: Step) -> State:
        rate = step.tuning["learning_rate"] * self.decay(step)
        params, optimizer = descend(self.optimizer, state.model["params"], grads, state.optimizer, rate, step.axis_name)
        return State({**state.model, "params": params, "stats": stats}, optimizer)


class Game(NamedTuple):
    """Takes the place of the learner's own `init` and `step`, to train against an adversary."""

    init: Callable[[Learner, Array, Tree], State]
    step: Callable[[Learner, State, Mapping[str, Batch], Step], tuple[State, Terms]]


def blank_batch(problem: Problem) -> Batch:
    """Two rows of zeros, from which to learn a network's shapes."""
    c = jnp.zeros((2, problem.confounder_columns))
    return Batch(jnp.zeros((2, *problem.spec.shape)), None, c, c)


def feature_width(network: Network, model: Tree, problem: Problem) -> int:
    return jax.eval_shape(network.apply, model, blank_batch(problem))["features"].shape[1]
