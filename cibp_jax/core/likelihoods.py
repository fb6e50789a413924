"""Log-likelihoods in nats. All are elementwise, and broadcast their arguments."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def _bernoulli_value_and_slope(x: Array, logits: Array) -> tuple[Array, Array]:
    """The log-likelihood and its derivative in the logits, from one exp and one log: this runs on every pixel."""
    mostly_on = logits >= 0
    rare_odds = jnp.exp(jnp.where(mostly_on, -logits, logits))
    value = jnp.where(mostly_on, x - 1, x) * logits - jnp.log(1 + rare_odds)
    return value, x - jnp.where(mostly_on, 1, rare_odds) / (1 + rare_odds)


@jax.custom_jvp
def _bernoulli(x: Array, logits: Array) -> Array:
    return _bernoulli_value_and_slope(x, logits)[0]


_bernoulli.defjvps(
    lambda tangent, _, x, logits: tangent * logits,
    lambda tangent, _, x, logits: tangent * _bernoulli_value_and_slope(x, logits)[1],
)


def bernoulli_log_likelihood(x: ArrayLike, logits: ArrayLike) -> Array:
    """x·log p + (1 − x)·log(1 − p), for p = sigmoid(logits). For grey values of x it is minus the cross-entropy.

    >>> round(float(bernoulli_log_likelihood(1, 0.0)), 4)
    -0.6931
    """
    dtype = jnp.result_type(x, logits, float)
    return _bernoulli(jnp.asarray(x, dtype), jnp.asarray(logits, dtype))


def gaussian_log_likelihood(x: ArrayLike, mean: ArrayLike, log_variance: ArrayLike) -> Array:
    """log N(x | mean, exp(log_variance)).

    >>> round(float(gaussian_log_likelihood(1.0, 1.0, 0.0)), 4)
    -0.9189
    """
    squared_error = jnp.square(jnp.subtract(x, mean))
    return -0.5 * (squared_error * jnp.exp(jnp.negative(log_variance)) + log_variance + math.log(2 * math.pi))
