"""A network that is trained against the confounders with no adversary. It predicts without them.

1. The patterns that the confounders add are erased from the inputs.
2. In training, the logits are given what the confounders say of the label, so the network gains nothing by learning
   it (logit adjustment; Menon et al., 2021). A continuous label gets balancing weights instead. With many rows, an
   eighth of each batch is drawn under those weights, since the rows that go against the confounding may be very rare.
3. A penalty pushes the scores and features towards independence of the confounders, given the label.

Many small pictures get, in place of step 1, a first block that can ignore contrast, small moves, and penalties on
pairs of rows that share a label. Their colours are swapped between rows where held-out rows show that to be safe.

λ scales the penalties, and up to λ = 1 also step 2. It is swept, and chosen by the balanced criterion.
"""

import dataclasses
import math
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.errors import UserError
from cibp_jax.nets.conv import ConvStack
from cibp_jax.nets.features import feature_network, network_settings
from cibp_jax.nets.instance_norm import HalfNormalisedStack
from cibp_jax.protocol import Held, Method, Problem, Step, Tree
from cibp_jax.training.checks import MANY_ROWS, many_small_pictures
from cibp_jax.training.criteria import balanced_loss
from cibp_jax.training.defaults import with_supervised_defaults
from cibp_jax.training.heads import feature_eraser
from cibp_jax.training.input_transforms import input_eraser
from cibp_jax.training.losses import adjusted_loss
from cibp_jax.training.pair_penalties import contrastive_penalty, style_penalty
from cibp_jax.training.penalties import dependence_penalty
from cibp_jax.training.picture_transforms import color_swap, colors_are_confounded, small_moves
from cibp_jax.training.samplers import partly_balanced_sampler
from cibp_jax.training.supervised import supervised

_BALANCED_SHARE = 1 / 8  # Of a batch.
_FEWEST_STEPS = 1000


def robust_network(settings: Settings, problem: Problem) -> Method:
    settings = with_robust_defaults(settings, problem)
    many, pictures, colored = problem.train_rows >= MANY_ROWS, many_small_pictures(problem), _colored(problem)
    swaps = bool(settings.color_swap and colored)
    if settings.augment and len(problem.spec.shape) < 3:
        raise UserError(f"--augment turns pictures and volumes, but these inputs have shape {problem.spec.shape}.")

    def drawn(step: Step) -> Array:
        return many * _BALANCED_SHARE * _up_to_one(step)

    method = supervised(
        settings,
        problem,
        samplers=[partly_balanced_sampler(problem, settings.batch_size, drawn)] if many else [],
        transforms=[
            feature_eraser(problem),  # The identity, except in models of workdir format 1.
            *([small_moves(problem)] if settings.augment else []),
            *([input_eraser(problem, swaps)] if settings.erase else []),
            *([color_swap(problem)] if swaps else []),
        ],
        loss=adjusted_loss(problem, _up_to_one, drawn),
        penalties=[
            dependence_penalty(problem),
            *([contrastive_penalty()] if pictures and problem.classes else []),
            *([style_penalty()] if settings.instance_norm else []),
        ],
        criterion="balanced",
        average=True,
        body=_half_normalised(settings, problem) if settings.instance_norm else None,
        optimizer=_picture_optimizer() if settings.instance_norm else None,
        reads=["lam", "erase", "instance_norm", "augment", *network_settings(settings), *["color_swap"] * colored],
        sweep={"lam": (0.0, 1.0) if pictures else (0.0, 1.0, 3.0)},
    )
    return _trusting_the_swap(method, problem) if swaps else method


def with_robust_defaults(settings: Settings, problem: Problem) -> Settings:
    """A network that is named, as it is in saved settings, is left as it is."""
    pictures = many_small_pictures(problem) and settings.network is None
    if pictures:
        # The rare validation rows are too few to pick a step, and the moves keep the last one from overfitting.
        steps = picture_steps(with_supervised_defaults(settings, problem).total_steps)
        settings = settings.with_defaults(max_steps=steps, keep="last")
        settings = settings.with_defaults(validate_every=math.ceil(settings.total_steps / 5))
    augment = pictures and bool(problem.classes)  # An amount may be a place or an angle.
    settings = settings.with_defaults(lam=1.0, erase=not pictures, instance_norm=pictures, augment=augment)
    return with_supervised_defaults(settings.with_defaults(color_swap=_colored(problem) or None), problem)


def picture_steps(plain_steps: int) -> int:
    """A step on many small pictures costs twice that of the plain network, and half as many are enough."""
    return min(plain_steps, max(plain_steps // 2, _FEWEST_STEPS))


def _colored(problem: Problem) -> bool:
    return len(problem.spec.shape) == 3 and problem.spec.shape[-1] == 3


def _up_to_one(step: Step) -> Array:
    return jnp.minimum(step.tuning["lam"], 1)


def _picture_optimizer() -> optax.GradientTransformation:
    """AdamW with long steps. The strong decay wears away whatever serves only a few rows."""
    return optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(0.3), optax.scale(2.5))


def _half_normalised(settings: Settings, problem: Problem) -> nn.Module:
    features = feature_network(settings, problem.spec)
    if not isinstance(stack := features.body, ConvStack):
        raise UserError("--instance_norm changes the first convolution, so it needs a network such as --network=conv.")
    return features.clone(body=HalfNormalisedStack(stack.blocks, stack.activation, stack.norm, stack.dtype))


def _trusting_the_swap(method: Method, problem: Problem) -> Method:
    """Once colours are swapped, every row teaches the task, and λ > 0 wastes that. So it must win beyond chance."""

    def validate(model: Tree, held: Held, tuning: Mapping[str, float]) -> dict[str, float]:
        figures, swapped = method.validate(model, held, tuning), colors_are_confounded(held, problem)
        chance = balanced_loss(held, problem).effective_rows ** -0.5  # The standard error of losses that vary by 1.
        criterion = figures["criterion"] + swapped * min(tuning["lam"], 1) * chance
        return figures | {"criterion": criterion, "colors_swapped": float(swapped)}

    return dataclasses.replace(method, validate=validate)
