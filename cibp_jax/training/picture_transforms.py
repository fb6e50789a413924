"""Changes to pictures in training only: small moves, and the colours of another row."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.core.batch_axis import own_rows, whole_batch
from cibp_jax.nets.augment import Augmentation
from cibp_jax.protocol import Batch, Held, Outputs, Prepared, Problem, Step, Tree
from cibp_jax.statistics.erasure import label_design
from cibp_jax.statistics.linear_fit import fit_linear
from cibp_jax.training.pieces import Network, Prepare, Transform, nothing
from cibp_jax.training.propensity import balanced_weights, unfloored_propensity

_SHIFT, _DEGREES = 1 / 14, 15.0  # The shift is a share of the shorter side.
_ROWS = 60_000
_LEAST_EXPLAINED = 0.02  # Of the label's variance. Colours that explain less are no shortcut.
_OWN_SHARE = 0.25  # Of what colours explain. If more is left once the confounders are balanced, colour is evidence.


def small_moves(problem: Problem) -> Transform:
    """Shifts and turns each picture a little, so that the few rare rows cannot be learnt by heart."""
    move = Augmentation(shift=_SHIFT * min(problem.spec.shape[:-1]), rotate=_DEGREES)
    return _in_training(lambda x, step: move(x, jax.random.fold_in(step.key, 3), step.axis_name))


def color_swap(problem: Problem) -> Transform:
    """Gives each picture its neighbour's colours, if `colors_are_confounded`."""

    def change(x: Array, step: Step) -> Array:
        return jnp.where(step.context["swaps_colors"], with_other_colors(x, step.axis_name), x)

    return _in_training(change, lambda held: Prepared(context={"swaps_colors": colors_are_confounded(held, problem)}))


def with_other_colors(x: Array, axis_name: str | None) -> Array:
    """Each of the (rows, height, width, channels) pictures, in the colours of the row before it.

    >>> stroke = jnp.array([0.0, 1, 0, 1]).reshape(1, 2, 2, 1)
    >>> red, blue = stroke * jnp.array([1, 0, 0]), stroke * jnp.array([0, 0, 1])
    >>> bool(jnp.allclose(with_other_colors(jnp.vstack([red, blue]), None), jnp.vstack([blue, red]), atol=1e-3))
    True
    """
    shade, own = _palettes(x)
    change = own_rows(lambda _: jnp.roll(whole_batch(own, axis_name), 1, 0), own.shape, axis_name) - own
    return x + (change[:, :1] + shade[..., None] * change[:, 1:]).reshape(x.shape)


def colors_are_confounded(held: Held, problem: Problem) -> np.bool_:
    """Whether colours predict the label of held-out groups, but hardly once the confounders are balanced."""

    def test() -> np.bool_:
        rows = held.train.sample(_ROWS)
        colors = rows.map(_colors, {})["colors"].astype(np.float64)
        targets = label_design(rows.y) if problem.classes else rows.y[:, None]
        half = np.unique(rows.groups, return_inverse=True)[1] % 2 == 0
        if half.all():
            return np.False_
        balanced = balanced_weights(rows, problem, unfloored_propensity(held, problem))
        whole, own = (_explained(colors, targets, weights, half) for weights in (np.ones(len(rows)), balanced))
        return np.bool_(whole > _LEAST_EXPLAINED and own < _OWN_SHARE * whole)

    return held.once("colors are confounded", test)


def _explained(x: np.ndarray, targets: np.ndarray, weights: np.ndarray, half: np.ndarray) -> float:
    """The weighted R² of `targets` on `x`, with each half of the rows predicted from the other."""
    errors = targets.astype(np.float64)
    for fit in (half, ~half):
        for column, target in enumerate(targets.T):
            kernel, bias = fit_linear(x[fit], target[fit], 1, weights[fit], 1e-6 * len(x))
            errors[~fit, column] -= (x[~fit] @ kernel + bias)[:, 0]
    total = weights @ ((targets - np.average(targets, 0, weights)) ** 2).sum(1)
    return float(1 - weights @ (errors**2).sum(1) / (total + 1e-12))


def _palettes(x: Array) -> tuple[Array, Array]:
    """Each pixel's standardised brightness, and (rows, 2, channels): each channel's mean, and its slope on that."""
    x = x.reshape(len(x), -1, x.shape[-1])
    shade = jax.nn.standardize(x.mean(2), 1, algorithm="stable")  # type: ignore[call-arg]
    return shade, jnp.stack([jnp.ones_like(shade), shade], 1) @ x / x.shape[1]


def _colors(model: Tree, batch: Batch) -> Outputs:
    return {"colors": _palettes(batch.x)[1].reshape(len(batch.x), -1)}


def _in_training(change: Callable[[Array, Step], Array], prepare: Prepare = nothing) -> Transform:
    def wrap(network: Network) -> Network:
        def features(model: Tree, batch: Batch, step: Step | None) -> tuple[Array, Tree]:
            return network.features(model, batch if step is None else batch._replace(x=change(batch.x, step)), step)

        return dataclasses.replace(network, features=features)

    return Transform(wrap, prepare)
