import jax
import numpy as np
from scipy import special, stats

from cibp_jax.core.likelihoods import bernoulli_log_likelihood, gaussian_log_likelihood

LOGITS = np.array([-1e4, -40, -3, 0, 0.5, 40, 1e4], np.float32)


def test_bernoulli_matches_scipy_and_broadcasts():
    x = np.array([[0], [1]])
    expected = stats.bernoulli.logpmf(x, special.expit(LOGITS[2:5]))
    np.testing.assert_allclose(jax.jit(bernoulli_log_likelihood)(x, LOGITS[2:5]), expected, rtol=1e-5)


def test_bernoulli_values_and_two_derivatives_hold_at_saturated_logits():
    x, p = np.full(len(LOGITS), 0.3, np.float32), special.expit(LOGITS)
    value, (by_x, by_logits) = jax.jit(jax.vmap(jax.value_and_grad(bernoulli_log_likelihood, (0, 1))))(x, LOGITS)
    curvature = jax.jit(jax.vmap(jax.hessian(bernoulli_log_likelihood, 1)))(x, LOGITS)
    np.testing.assert_allclose(value, 0.3 * special.log_expit(LOGITS) + 0.7 * special.log_expit(-LOGITS), rtol=1e-5)
    np.testing.assert_allclose(by_x, LOGITS)
    np.testing.assert_allclose(by_logits, x - p, atol=1e-6)
    np.testing.assert_allclose(curvature, -p * (1 - p), atol=1e-6)


def test_bernoulli_gradient_sums_over_broadcast_axes():
    x = np.array([[0.0], [1.0], [1.0]], np.float32)
    gradient = jax.jit(jax.grad(lambda logits: bernoulli_log_likelihood(x, logits).sum()))(LOGITS)
    np.testing.assert_allclose(gradient, 2 - 3 * special.expit(LOGITS), atol=1e-6)


def test_gaussian_matches_scipy():
    x, mean, log_variance = np.random.default_rng(0).normal(0, 3, (3, 50))
    expected = stats.norm.logpdf(x, mean, np.exp(log_variance / 2))
    np.testing.assert_allclose(jax.jit(gaussian_log_likelihood)(x, mean, log_variance), expected, rtol=1e-4, atol=1e-5)
