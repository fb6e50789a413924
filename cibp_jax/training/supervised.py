"""Puts pieces together into a `Method`: a feature network and a head, trained on the label."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from cibp_jax.config.settings import TRAINING_SETTINGS, Settings, SupervisedSettings
from cibp_jax.errors import UserError
from cibp_jax.nets.features import feature_network, network_settings
from cibp_jax.nets.instance_norm import TAPS
from cibp_jax.nets.mlp import Head
from cibp_jax.protocol import Batch, Held, Method, Prepared, Problem, Step, Tree
from cibp_jax.statistics.linear_fit import row_losses
from cibp_jax.training.averaging import averaged
from cibp_jax.training.criteria import CRITERIA, validation_rows
from cibp_jax.training.defaults import with_supervised_defaults
from cibp_jax.training.losses import TASK_LOSS
from cibp_jax.training.pieces import ClosedFormHead, Game, Learner, Loss, Network, Penalty, Sampler, Transform


def supervised(
    settings: Settings,
    problem: Problem,
    *,
    samplers: Sequence[Sampler] = (),
    transforms: Sequence[Transform] = (),
    loss: Loss = TASK_LOSS,
    penalties: Sequence[Penalty] = (),
    game: Game | None = None,
    head: ClosedFormHead | None = None,
    criterion: str = "plain",
    average: bool = False,
    body: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    decay: Callable[[Step], Array] | None = None,
    reads: Iterable[str] = (),
    sweep: Mapping[str, tuple[float, ...]] | None = None,
    needs_confounders: bool = False,
) -> Method:
    """The method made of these pieces. With none, it is `plain`.

    Args:
        settings, problem: As given to `build`, with the method's own defaults filled in.
        samplers: Change how the "task" batch is drawn, or add batches.
        transforms: Wrap the network, the first innermost.
        loss, penalties: What a step descends.
        game: An adversary to train against.
        head: A closed-form stage after training.
        criterion, average: The defaults of --criterion and --average.
        body, optimizer, decay: In place of the feature network, optimiser and schedule that the settings name.
        reads: The settings that the pieces read, besides those of training and of the network.
        sweep: Settings to sweep even if the user does not.
        needs_confounders: Whether prediction needs them.
    """
    settings = with_supervised_defaults(settings.with_defaults(criterion=criterion, average=average), problem)
    if settings.criterion == "balanced" and not problem.confounders:
        raise UserError("--criterion=balanced balances over the confounders, so it needs --confounders.")
    network = _network(body or feature_network(settings, problem.spec), settings, problem)
    for transform in transforms:
        network = transform.wrap(network)
    decay = decay or functools.partial(learning_rate_decay, settings)
    learner = Learner(network, optimizer or _optimizer(settings), decay, loss, tuple(penalties), tuple(samplers))

    def prepare(held: Held) -> Prepared:
        pieces: list[Sampler | Transform | Loss | Penalty] = [*samplers, *transforms, loss, *penalties]
        parts = [piece.prepare(held) for piece in pieces]
        weights = {name: chances for part in parts for name, chances in part.weights.items()}
        return Prepared(weights, {name: value for part in parts for name, value in (part.context or {}).items()})

    def finalize(model: Tree, held: Held, tuning: Mapping[str, float]) -> Tree:
        return head.fit(network, model, held, tuning) if head else model

    def validate(model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
        rows = validation_rows(held)
        if head and head.held_out_scores:
            scores = head.held_out_scores(network, model, held, tuning)
            outputs = {"scores": scores, "loss": row_losses(scores, rows.y)}
        else:
            outputs = rows.map(network.evaluate, finalize(model, held, tuning))
        return CRITERIA[str(settings.criterion)](outputs, held, problem)

    assert settings.batch_size is not None
    always = (*TRAINING_SETTINGS, *SupervisedSettings.names(), "head_widths")
    method = Method(
        settings,
        batches={"task": settings.batch_size} | {each.name: each.size for each in samplers if each.size},
        init=functools.partial(game.init, learner) if game else learner.init,
        step=functools.partial(game.step, learner) if game else learner.step,
        apply=network.apply,
        validate=validate,
        prepare=prepare,
        finalize=finalize,
        sweep=sweep or {},
        reads=frozenset((*always, *reads, *(() if body else network_settings(settings)))),
        needs_confounders=needs_confounders,
    )
    if head and head.held_out_scores:
        method = dataclasses.replace(
            method,
            fits_on_validation=True,
            without_validation=lambda model, held: finalize(model, held._replace(val=held.train), settings.tuning()),
        )
    return averaged(method) if settings.average else method


def learning_rate_decay(settings: Settings, step: Step) -> Array:
    """The factor on the learning rate: 1 in the papers, and otherwise a half cosine down to a twentieth."""
    if settings.recipe == "paper":
        return jnp.ones(())
    return jnp.asarray(optax.cosine_decay_schedule(1.0, settings.total_steps, 0.05)(step.number))


def _optimizer(settings: Settings) -> optax.GradientTransformation:
    if settings.recipe == "paper" and settings.network == "ecg":
        return optax.chain(optax.add_decayed_weights(1e-4), optax.trace(0.9))
    return optax.scale_by_adam()


def _network(body: nn.Module, settings: Settings, problem: Problem) -> Network:
    head = Head(settings.head_widths or (), problem.outputs)

    def init(key: Array, context: Tree) -> Tree:
        body_key, head_key = jax.random.split(key)
        features, variables = body.init_with_output(body_key, jnp.zeros((2, *problem.spec.shape)))
        stats = dict(variables)
        params = {"features": stats.pop("params", {}), "head": head.init(head_key, features)["params"]}
        return {"params": params, "stats": stats}

    def features(model: Tree, batch: Batch, step: Step | None) -> tuple[Tree, Tree]:
        variables = {"params": model["params"]["features"], **model["stats"]}
        if step is None:
            return body.apply(variables, batch.x), model["stats"]
        rngs, mutable = {"dropout": step.key}, [*model["stats"], TAPS]
        found, stats = body.apply(variables, batch.x, True, step.axis_name, rngs=rngs, mutable=mutable)
        return found, dict(stats)

    def scores(model: Tree, found: Array) -> Tree:
        return head.apply({"params": model["params"]["head"]}, found)

    return Network(init, features, scores)
