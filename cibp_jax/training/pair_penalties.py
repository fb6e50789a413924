"""Penalties on pairs of rows that share a label and differ in the confounders."""

import jax
import jax.numpy as jnp
from jax import Array

from cibp_jax.core.batch_axis import whole_batch
from cibp_jax.training.pieces import Forward, Penalty, Terms

_PAIRED_ROWS = 256  # Pairs cost the square of this.
_TEMPERATURE = 0.1
_CONTRASTIVE_WEIGHT, _STYLE_WEIGHT = 1.0, 10.0


def contrastive_penalty() -> Penalty:
    """Such a pair's features should be closer than other rows' (the bias-contrastive loss; Hong and Yang, 2021)."""

    def terms(forward: Forward) -> Terms:
        features, (unlike, _) = _paired(forward.features, forward), _pairs(forward)
        unit = features * jax.lax.rsqrt((features**2).sum(1, keepdims=True) + 1e-6)
        logs = jax.nn.log_softmax(unit @ unit.T / _TEMPERATURE - 1e9 * jnp.eye(len(unit)))
        return {"contrastive": -_mean(logs, unlike)}

    return Penalty(terms, lambda step: _CONTRASTIVE_WEIGHT * step.tuning["lam"])


def style_penalty() -> Penalty:
    """Such a pair should differ no more than a like pair in the mean and spread of the first block's channels.

    That block has too few weights to learn the rare rows by heart, so what it learns of them holds for all rows.
    """

    def terms(forward: Forward) -> Terms:
        style, (unlike, like) = _paired(forward.taps["body"]["first_block"], forward), _pairs(forward)
        means, spreads = jnp.split(style, 2, axis=1)
        style /= jnp.tile(jnp.sqrt(means.var(0) + (spreads**2).mean(0) + 1e-4), 2)  # Or it would only shrink.
        distances = ((style[:, None] - style) ** 2).mean(2) / 2
        return {"style": (_mean(distances, unlike) - _mean(distances, like)) * (unlike.sum() > 0)}

    return Penalty(terms, lambda step: _STYLE_WEIGHT * step.tuning["lam"])


def _paired[T](tree: T, forward: Forward) -> T:
    return jax.tree.map(lambda array: array[:_PAIRED_ROWS], whole_batch(tree, forward.step.axis_name))


def _pairs(forward: Forward) -> tuple[Array, Array]:
    """Two (rows, rows) weights on pairs of one class, or band: how far their confounders differ, and how far not."""
    batch = forward.batch
    classes, c, known = _paired((forward.step.context["propensity"].classes(batch.y), batch.c, batch.c_known), forward)
    both = known[:, None] * known
    same = (classes[:, None] == classes) * both.max(2) * (1 - jnp.eye(len(c)))
    differ = jnp.minimum((both * (c[:, None] - c) ** 2).sum(2) / 2, 1)
    return same * differ, same * (1 - differ)


def _mean(values: Array, weights: Array) -> Array:
    return (values * weights).sum() / (weights.sum() + 1e-6)
