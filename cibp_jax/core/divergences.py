"""Kullback–Leibler divergences KL(q ‖ p) in nats. All are elementwise, and broadcast their arguments."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from cibp_jax.core.sticks import log_complement


def _tanh_sinh_rule(nodes: int, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """log u and weights for an integral over 0 < u < 1. The nodes crowd at both ends, where the integrand is rough."""
    t = np.linspace(-reach, reach, nodes)
    logit = np.pi * np.sinh(t)
    weights = np.cosh(t) / np.cosh(logit / 2) ** 2
    return -np.logaddexp(0, -logit), weights / weights.sum()


_LOG_NODES, _WEIGHTS = _tanh_sinh_rule(nodes=17, reach=2.4)


def _digamma(x: Array) -> Array:
    """Of positive `x`, by its recurrence and asymptotic series. The slope of JAX's own takes seconds to compile."""
    far = x + 8
    series = (1 / 12 - (1 / 120 - far**-2 / 252) * far**-2) * far**-2
    return jnp.log(far) - 0.5 / far - series - (1 / (x[..., None] + np.arange(8))).sum(-1)


def _mean_log_complement(a: Array, b: Array) -> Array:
    """E[log(1 − ν)] for ν ~ Kumaraswamy(a, b): the series in Eq. 9 is −1/b times this.

    1 − ν^a is u^(1/b) for a uniform u, so its log has mean −1/b. What is left, the log of (1 − ν) / (1 − ν^a), lies
    between 0 and −log a, and a short fixed rule integrates it.
    """
    # Below −15 the ratio has reached its limit of 1/a, and going further would round ν to 1.
    log_rest = jnp.maximum(_LOG_NODES / b[..., None], -15.0)
    log_nu = log_complement(log_rest) / a[..., None]
    return (_WEIGHTS * (jnp.log(-jnp.expm1(log_nu)) - log_rest)).sum(-1) - 1 / b


def kumaraswamy_beta_kl(a: ArrayLike, b: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> Array:
    """KL(Kumaraswamy(a, b) ‖ Beta(α, β)), Eq. 9, for any β.

    The terms of that equation's series fall only as m^−(1+b), so it is summed as the integral that it expands. In
    float32 the error is under 1e-3 (relative, above 1) for a and α in [0.5, 50] and b and β in [0.5, 10].

    >>> round(float(kumaraswamy_beta_kl(2, 3, 2, 3)), 3)
    0.04
    """
    a, b = jnp.multiply(a, 1.0), jnp.multiply(b, 1.0)
    mean_log = -(np.euler_gamma + _digamma(b) + 1 / b) / a
    return (
        (a - alpha) * mean_log
        + jnp.log(a * b)
        + (gammaln(alpha) + gammaln(beta) - gammaln(jnp.add(alpha, beta)))
        - (b - 1) / b
        - jnp.subtract(beta, 1) * _mean_log_complement(a, b)
    )


def bernoulli_kl(q_logits: ArrayLike, p_logits: ArrayLike) -> Array:
    """KL between two Bernoulli distributions, given as logits. Exact when either is saturated.

    >>> round(float(bernoulli_kl(30.0, 0.0)), 4)  # Certainty against a coin: log 2.
    0.6931
    """
    # Written in terms of q's rarer outcome, so that no two large numbers cancel.
    mostly_on = jnp.greater(q_logits, 0)
    sign = jnp.where(mostly_on, -1.0, 1.0)
    rare_odds = jnp.exp(sign * q_logits)
    usual_cost = jnp.where(mostly_on, jax.nn.softplus(jnp.negative(p_logits)), jax.nn.softplus(p_logits))
    return rare_odds / (1 + rare_odds) * sign * jnp.subtract(q_logits, p_logits) - jnp.log1p(rare_odds) + usual_cost


def concrete_kl(q_logits: ArrayLike, p_logits: ArrayLike) -> Array:
    """KL between two relaxed Bernoulli (binary Concrete) distributions of one temperature, whatever it is.

    Both are the same monotone map of a logistic variable, so this is the KL between two logistics whose centres are
    d apart: d·coth(d/2) − 2. It is never less than `bernoulli_kl`. For two temperatures, average the difference of
    `RelaxedBernoulli.log_prob_of_logit` over draws.

    >>> round(float(concrete_kl(2.0, 0.0)), 3)
    0.626
    """
    gap = jnp.subtract(q_logits, p_logits)
    close = jnp.abs(gap) < 0.3  # The closed form is 0/0 at no gap, and its Taylor series is exact enough nearby.
    near, far = jnp.where(close, gap, 0.0), jnp.where(close, 1.0, gap)
    return jnp.where(close, near**2 / 6 - near**4 / 360, far / jnp.tanh(far / 2) - 2)


def gaussian_kl(mean: ArrayLike, log_variance: ArrayLike) -> Array:
    """KL(N(mean, exp(log_variance)) ‖ N(0, 1)).

    >>> float(gaussian_kl(2.0, 0.0))
    2.0
    """
    return 0.5 * (jnp.square(mean) + jnp.expm1(log_variance) - log_variance)
