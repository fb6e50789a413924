"""CF-Net's adversarial game (Zhao, Adeli and Pohl, 2020), for any feature extractor and any adversary.

    min over the extractor, max over the adversary, of  Σ_k corr²(c_k, ĉ_k),  where ĉ = adversary(extractor(x))

A payoff is what the adversary maximises. Each takes its guesses, the confounders and their `weights`, all of shape
(rows, columns). A weight of 0 marks a missing value. `shares` of shape (columns,) weigh the columns.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from cibp_jax.core.batch_axis import across_devices, batch_mean
from cibp_jax.core.dependence import squared_correlation


class Player(NamedTuple):
    """One side of the game."""

    params: Any
    optimizer: Any  # The optimiser's state.


def correlation_payoff(
    guesses: Array,
    c: Array,
    weights: Array | None = None,
    shares: ArrayLike = 1.0,
    strata: Array | None = None,
    axis_name: str | None = None,
    floor: float = 0.0,
) -> Array:
    """CF-Net's: Σ_k corr²(c_k, ĉ_k), within the one-hot `strata` if there are any. It is 0 at independence.

    >>> c = jnp.array([[1.0], [2], [4]])
    >>> round(float(correlation_payoff(5 - 3 * c, c)), 4)
    1.0
    """
    return jnp.sum(shares * squared_correlation(guesses, c, weights, strata, axis_name, floor))


def squared_error_payoff(
    guesses: Array, c: Array, weights: Array, shares: ArrayLike = 1.0, axis_name: str | None = None
) -> Array:
    """Sadeghi et al.'s: minus the mean squared error.

    >>> float(squared_error_payoff(jnp.zeros((2, 1)), jnp.array([[2.0], [9]]), weights=jnp.array([[1.0], [0]])))
    -4.0
    """
    return -jnp.sum(shares * _weighted_mean((guesses - c) ** 2, weights, axis_name))


def cross_entropy_payoff(
    logits: Array, c: Array, weights: Array, spans: Sequence[tuple[int, int]], axis_name: str | None = None
) -> Array:
    """Xie et al.'s: minus the cross-entropy, summed over confounders.

    Each (start, stop) in `spans` is a one-hot confounder. A span of one column has two classes: above 0, or not.

    >>> round(float(cross_entropy_payoff(jnp.zeros((2, 2)), jnp.eye(2), jnp.ones((2, 2)), [(0, 2)])), 4)
    -0.6931
    """
    losses = [
        optax.softmax_cross_entropy(logits[:, start:stop], c[:, start:stop])
        if stop - start > 1
        else optax.sigmoid_binary_cross_entropy(logits[:, start], (c[:, start] > 0).astype(logits.dtype))
        for start, stop in spans
    ]
    return -_weighted_mean(jnp.stack(losses, 1), weights[:, [start for start, _ in spans]], axis_name).sum()


def descend(
    optimizer: optax.GradientTransformation, params: Any, grads: Any, state: Any, rate: Array, axis_name: str | None
) -> tuple[Any, Any]:
    """One update from this device's gradients. `optimizer` gives a direction, and the traced `rate` its length.

    >>> float(descend(optax.identity(), jnp.ones(()), 4.0, (), 0.5, None)[0])
    -1.0
    """
    directions, state = optimizer.update(across_devices(grads, axis_name), state, params)
    return jax.tree.map(lambda param, direction: param - rate * direction, params, directions), state


def climb(
    payoff: Callable[[Any, Array], Array],
    adversary: Player,
    features: Array,
    optimizer: optax.GradientTransformation,
    rate: Array,
    axis_name: str | None = None,
) -> Player:
    """One update of the adversary up `payoff(its parameters, features)`, with the features frozen."""
    grads = jax.grad(lambda params: -payoff(params, jax.lax.stop_gradient(features)))(adversary.params)
    return Player(*descend(optimizer, adversary.params, grads, adversary.optimizer, rate, axis_name))


def play_round(
    extract: Callable[[Any], Array],
    payoff: Callable[[Any, Array], Array],
    extractor: Player,
    adversary: Player,
    optimizer: optax.GradientTransformation,
    rate: Array,
    lam: Array,
    axis_name: str | None = None,
) -> tuple[Player, Player, Array]:
    """Two updates on one batch: the adversary climbs the payoff, then the extractor descends it.

    Args:
        extract: The extractor's parameters to the batch's features. It is run once, for both updates.
        payoff: The adversary's parameters and the features to a scalar.
        extractor, adversary: The players.
        optimizer: Gives directions with no learning rate, as `optax.scale_by_adam()` does.
        rate: The learning rate of both.
        lam: λ. It scales the extractor's update, because Adam would cancel a factor on the loss.
        axis_name: The batch axis, if the batch is split over devices.

    Returns:
        Both players, and the payoff between the two updates.

    >>> one = jnp.ones(())
    >>> players = Player(one, ()), Player(2 * one, ())
    >>> extractor, adversary, value = play_round(lambda w: 3 * w, jnp.multiply, *players, optax.identity(), one, 0.5)
    >>> float(adversary.params), float(value), float(extractor.params)
    (5.0, 15.0, -6.5)
    """
    features, pull_back = jax.vjp(extract, extractor.params)
    adversary = climb(payoff, adversary, features, optimizer, rate, axis_name)
    value, feature_grads = jax.value_and_grad(payoff, argnums=1)(adversary.params, features)
    (grads,) = pull_back(feature_grads)
    extractor = Player(*descend(optimizer, extractor.params, grads, extractor.optimizer, lam * rate, axis_name))
    return extractor, adversary, value


def play_joint_round(
    extract: Callable[[Any], Array],
    payoff: Callable[[Any, Array], Array],
    fit: Callable[[Any, Array], Array],
    extractor_params: Any,
    adversary: Player,
    optimizer: optax.GradientTransformation,
    rate: Array,
    lam: Array,
    climbs: int,
    axis_name: str | None = None,
) -> tuple[Any, Player, Array]:
    """The same game in far fewer steps: the extractor's move is a gradient, to be added to that of the task.

    The features face the adversary before it has seen this batch, whose chance correlations it would learn.

    Args:
        extract, payoff, optimizer, axis_name: As in `play_round`.
        fit: Like `payoff`, but what the adversary climbs. Least squares finds the best-correlated guess too, and its
            gradient does not vanish where corr² does.
        extractor_params, adversary: The players.
        rate: The adversary's learning rate.
        lam: λ, the factor on the extractor's gradient.
        climbs: How many updates the adversary gets.

    Returns:
        This device's gradient of λ·payoff for the extractor, the adversary, and the payoff before it climbed.

    >>> one = jnp.ones(())
    >>> game = lambda guess, features: guess * features
    >>> push, adversary, value = play_joint_round(
    ...     lambda w: 3 * w, game, game, one, Player(2 * one, ()), optax.identity(), 0.5 * one, 10 * one, climbs=2
    ... )
    >>> float(push), float(adversary.params), float(value)
    (60.0, 5.0, 6.0)
    """
    features, pull_back = jax.vjp(extract, extractor_params)
    value, feature_grads = jax.value_and_grad(payoff, argnums=1)(adversary.params, features)
    (push,) = pull_back(lam * feature_grads)
    adversary = jax.lax.fori_loop(
        0, climbs, lambda _, player: climb(fit, player, features, optimizer, rate, axis_name), adversary
    )
    return push, adversary, value


def _weighted_mean(values: Array, weights: Array, axis_name: str | None) -> Array:
    mass = batch_mean(weights, axis_name)
    return batch_mean(weights * values, axis_name) / jnp.where(mass > 0, mass, 1)
