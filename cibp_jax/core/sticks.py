"""The stick-breaking construction of the Indian buffet process, and the gates that it opens.

Probabilities stay in log or logit space: a product of a thousand sticks underflows in any float type.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

# A log probability is taken to be at most this. It caps logits at 27.6, and keeps their gradients finite.
_ALMOST_SURE = -1e-12


def log_complement(log_p: ArrayLike) -> Array:
    """log(1 − p) from log p, accurate for p near 0 and near 1. Values of p above 1 − 1e-12 count as that.

    >>> round(float(jnp.exp(log_complement(jnp.log(0.9)))), 4)
    0.1
    """
    log_p = jnp.minimum(log_p, _ALMOST_SURE)
    likely = log_p > -math.log(2)
    # The branch that is not taken gets a harmless argument, or its infinite slope would make the gradient NaN.
    return jnp.where(likely, jnp.log(-jnp.expm1(log_p)), jnp.log1p(-jnp.exp(jnp.where(likely, -1.0, log_p))))


def logit_from_log(log_p: ArrayLike) -> Array:
    """log p − log(1 − p), from log p.

    >>> round(float(jnp.exp(logit_from_log(jnp.log(0.75)))), 4)
    3.0
    """
    return jnp.subtract(log_p, log_complement(log_p))


def kumaraswamy_log_sample(uniform: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    """log ν for ν = (1 − u^(1/b))^(1/a) ~ Kumaraswamy(a, b), differentiable in a and b (Eq. 8).

    `uniform` is u ~ Uniform(0, 1). Both ends of that range are allowed.

    >>> round(float(jnp.exp(kumaraswamy_log_sample(0.75, 2.0, 1.0))), 4)
    0.5
    """
    uniform = jnp.asarray(uniform, jnp.result_type(uniform, float))
    return log_complement(jnp.log(jnp.maximum(uniform, jnp.finfo(uniform.dtype).tiny)) / b) / a


def kumaraswamy_log_moment(order: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    """log E[ν^order] = log b + log B(1 + order/a, b), for ν ~ Kumaraswamy(a, b).

    >>> round(float(jnp.exp(kumaraswamy_log_moment(1, 3.0, 1.0))), 4)  # The mean of Beta(3, 1).
    0.75
    """
    return jnp.log(b) + jax.scipy.special.betaln(1 + jnp.divide(order, a), b)


def stick_breaking(log_nu: ArrayLike) -> Array:
    """log π along the last axis, where π_k = ν_1 ⋯ ν_k is the prior chance that feature k is on.

    >>> jnp.exp(stick_breaking(jnp.log(jnp.full(3, 0.5)))).round(3).tolist()
    [0.5, 0.25, 0.125]
    """
    return jnp.cumsum(jnp.asarray(log_nu), axis=-1)


def relaxed_gate(logits: ArrayLike, logistic_noise: ArrayLike, temperature: ArrayLike, hard: bool = False) -> Array:
    """A Gumbel-sigmoid draw, sigmoid((logits + noise) / temperature): Eq. 7, corrected.

    With standard logistic noise it exceeds ½ with probability sigmoid(logits), at any temperature. With `hard`, the
    value is that 0/1 event and the gradient is the relaxed draw's (the straight-through estimator).

    >>> relaxed_gate(jnp.array([-1.0, 1.0]), 0.5, temperature=0.5, hard=True).tolist()
    [0.0, 1.0]
    """
    noisy = jnp.add(logits, logistic_noise)
    soft = jax.nn.sigmoid(noisy / temperature)
    return (noisy > 0) + (soft - jax.lax.stop_gradient(soft)) if hard else soft
