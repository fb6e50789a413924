"""A feature network and a head, trained on the label: the base of every method that is not a VAE."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.core.batch_axis import across_devices
from cibp_jax.core.minmax import descend
from cibp_jax.errors import UserError
from cibp_jax.nets.features import default_network, feature_network, paper_network
from cibp_jax.nets.mlp import Head
from cibp_jax.protocol import Batch, Held, Method, Outputs, Problem, State, Step, Tree

# model, outputs on the task batch, every batch, step -> a loss to add, and terms to log.
Penalty = Callable[[Tree, Outputs, Mapping[str, Batch], Step], tuple[Array, dict[str, Array]]]

VALIDATION_ROWS = 5000  # More add time to every validation, and little precision.

_PAPER: dict[str, dict[str, Any]] = {
    "blob": {"head_widths": (16,), "batch_size": 96, "learning_rate": 1e-4, "max_steps": 15_000},
    "mri": {"head_widths": (64, 32), "batch_size": 64, "learning_rate": 2e-4, "max_steps": 1000},
    "ecg": {"head_widths": (), "batch_size": 64, "learning_rate": 1e-4, "max_steps": 15_000, "keep": "best"},
}


def with_supervised_defaults(settings: Settings, problem: Problem) -> Settings:
    """Fills in what is still unset. A method puts its own defaults in first."""
    paper = settings.recipe == "paper"
    settings = settings.with_defaults(network=(paper_network if paper else default_network)(problem.spec))
    preset = _PAPER.get(settings.network) if isinstance(settings.network, str) else None
    if paper:
        settings = settings.with_defaults(**(preset or _PAPER["blob"])).with_defaults(keep="last")
        return settings.with_defaults(validate_every=max(1, settings.total_steps // 30))
    small = problem.train_rows < 500
    settings = settings.with_defaults(
        head_widths=preset["head_widths"] if preset else (),
        batch_size=32 if small else 64,
        learning_rate=2e-3,
        max_steps=int(np.clip(round(problem.train_rows / 10, -2), 600, 6000)),
        keep="best",
        patience=12,
    )
    # In a short job, still train on about as many rows between validations as one of them reads.
    fewest = max(1, min(problem.train_rows // 5, VALIDATION_ROWS) // 64)
    every = min(int(np.clip(settings.total_steps // 30, fewest, 200)), settings.total_steps)
    return settings.with_defaults(validate_every=every)


def require_confounders(problem: Problem, method: str) -> None:
    if not problem.confounders:
        raise UserError(f"--method={method} removes confounders, so it needs --confounders: the columns to remove.")


def task_losses(scores: Array, y: Array) -> Array:
    """Each row's cross-entropy if `y` holds classes, and its squared error if it holds amounts."""
    if jnp.issubdtype(y.dtype, jnp.integer):
        return -(jax.nn.one_hot(y, scores.shape[1]) * jax.nn.log_softmax(scores)).sum(1)
    return (scores[:, 0] - y) ** 2


@dataclasses.dataclass(frozen=True, eq=False)
class Supervised:
    """The pure functions of a supervised network. Subclass it to change one, and bundle them with `method`.

    A model is {"params": {"features": …, "head": …}, "stats": the feature network's other collections}. Keys that a
    subclass adds are carried along untouched. The head's last layer is params["head"]["output"].
    """

    settings: Settings  # From `with_supervised_defaults`.
    problem: Problem
    penalty: Penalty | None = None

    @functools.cached_property
    def network(self) -> nn.Module:
        return feature_network(self.settings, self.problem.spec)

    @functools.cached_property
    def head(self) -> nn.Module:
        return Head(self.settings.head_widths or (), self.problem.outputs)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        if self.settings.recipe == "paper" and self.settings.network == "ecg":
            return optax.chain(optax.add_decayed_weights(1e-4), optax.trace(0.9))
        return optax.scale_by_adam()

    def decay(self, step: Step) -> Array:
        """The factor on every learning rate: 1 in the papers, and otherwise a half cosine down to a twentieth."""
        if self.settings.recipe == "paper":
            return jnp.ones(())
        return jnp.asarray(optax.cosine_decay_schedule(1.0, self.settings.total_steps, 0.05)(step.number))

    def init_model(self, key: Array) -> Tree:
        network_key, head_key = jax.random.split(key)
        features, variables = self.network.init_with_output(network_key, jnp.zeros((2, *self.problem.spec.shape)))
        stats = dict(variables)
        head = self.head.init(head_key, features)["params"]
        return {"params": {"features": stats.pop("params", {}), "head": head}, "stats": stats}

    def init(self, key: Array, context: Tree = None) -> State:
        model = self.init_model(key)
        return State(model, self.optimizer.init(model["params"]))

    def features(self, model: Tree, batch: Batch, step: Step | None = None) -> tuple[Array, Tree]:
        """The features and the new "stats". With a `step`, the network runs as in training."""
        variables = {"params": model["params"]["features"], **model["stats"]}
        if step is None:
            return self.network.apply(variables, batch.x), model["stats"]  # type: ignore[return-value]
        features, stats = self.network.apply(
            variables, batch.x, True, step.axis_name, rngs={"dropout": step.key}, mutable=list(model["stats"])
        )
        return features, dict(stats)

    def scores(self, model: Tree, features: Array) -> Array:
        return self.head.apply({"params": model["params"]["head"]}, features)  # type: ignore[return-value]

    def apply(self, model: Tree, batch: Batch) -> Outputs:
        features, _ = self.features(model, batch)
        return {"scores": self.scores(model, features), "features": features}

    def loss(self, params: Tree, model: Tree, batches: Mapping[str, Batch], step: Step) -> tuple[Array, Tree]:
        """This device's loss, with the new "stats" and the terms to log."""
        model = {**model, "params": params}
        features, stats = self.features(model, batches["task"], step)
        scores = self.scores(model, features)
        task = task_losses(scores, batches["task"].y).mean()
        if self.penalty is None:
            return task, (stats, {"loss": task})
        extra, terms = self.penalty(model, {"scores": scores, "features": features}, batches, step)
        return task + extra, (stats, {"loss": task + extra, "task": task, **terms})

    def step(self, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, dict[str, Array]]:
        grads, (stats, terms) = jax.grad(self.loss, has_aux=True)(state.model["params"], state.model, batches, step)
        return self.update(state, grads, stats, step), across_devices(terms, step.axis_name)

    def update(self, state: State, grads: Tree, stats: Tree, step: Step) -> State:
        rate = step.tuning["learning_rate"] * self.decay(step)
        params, optimizer = descend(self.optimizer, state.model["params"], grads, state.optimizer, rate, step.axis_name)
        return State({**state.model, "params": params, "stats": stats}, optimizer)

    def judge(self, model: Tree, batch: Batch) -> Outputs:
        """`apply`, with each row's task "loss": a function for `Rows.map`."""
        outputs = self.apply(model, batch)
        return {**outputs, "loss": task_losses(outputs["scores"], batch.y)}

    def summarise(self, judged: Outputs, y: np.ndarray) -> dict[str, float]:
        """The mean task loss of `judge`'s outputs, and the accuracy if the label has classes."""
        figures = {"loss": float(np.mean(judged["loss"]))}
        if self.problem.classes:
            figures["accuracy"] = float(np.mean(np.argmax(judged["scores"], 1) == y))
        return figures

    def validate(self, model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
        rows = held.val.sample(VALIDATION_ROWS)
        figures = self.summarise(rows.map(self.judge, model), rows.y)
        return {"criterion": figures["loss"], **figures}

    def method(self, **changes: Any) -> Method:
        """The bundle for the engine. `changes` replace its fields: `validate`, `prepare`, `finalize` and so on."""
        _ = self.network  # Refuses an unfit network now, before anything is compiled.
        assert self.settings.batch_size is not None
        batches = {"task": self.settings.batch_size}
        bundle = Method(self.settings, batches, self.init, self.step, self.apply, self.validate)
        return dataclasses.replace(bundle, **changes)
