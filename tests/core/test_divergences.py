import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from cibp_jax.core.divergences import bernoulli_kl, concrete_kl, gaussian_kl, kumaraswamy_beta_kl

VALUE_AND_GRADIENT = jax.jit(jax.vmap(jax.value_and_grad(kumaraswamy_beta_kl, (0, 1, 2, 3))))


def kl_by_quadrature(a, b, alpha, beta):
    """E[log q − log p] in float64, over t = −log(1 − ν^a), which is exponential with rate b."""

    def integrand(t):
        log_nu = (np.log(-np.expm1(-t)) if t < 1 else np.log1p(-np.exp(-t))) / a
        log_q = np.log(a * b) + (a - 1) * log_nu - (b - 1) * t
        log_p = (alpha - 1) * log_nu + (beta - 1) * np.log(-np.expm1(log_nu)) - special.betaln(alpha, beta)
        return b * np.exp(-b * t) * (log_q - log_p)

    return sum(integrate.quad(integrand, low / b, high / b)[0] for low, high in [(0, 1), (1, 40)])


def test_kumaraswamy_beta_kl_matches_quadrature_over_the_stated_range():
    corners = list(itertools.product([0.5, 5, 50], [0.5, 2, 10], [0.5, 50], [0.5, 1, 10]))
    inside = np.exp(np.random.default_rng(0).uniform(np.log(0.5), np.log([50, 10, 50, 10]), (150, 4)))
    matched = inside[:50, [0, 1, 0, 1]]  # The KL is small here, so the tolerance is absolute.
    cases = np.concatenate([corners, inside, matched]).astype(np.float32)
    expected = np.array([kl_by_quadrature(*case) for case in cases.astype(float)])
    found = jax.jit(kumaraswamy_beta_kl)(*cases.T)
    assert found.dtype == np.float32
    assert np.max(np.abs(found - expected) / np.maximum(expected, 1)) < 1e-4


def test_kumaraswamy_beta_kl_is_the_limit_of_the_series():
    a, b, alpha, beta = 2, 3, 2, 3
    m = np.arange(1, 100_000)
    series = (beta - 1) * b * np.sum(special.beta(m / a, b) / (m + a * b))
    expected = np.log(a * b) + special.betaln(alpha, beta) - (b - 1) / b + series
    assert jax.jit(kumaraswamy_beta_kl)(a, b, alpha, beta) == pytest.approx(expected, abs=1e-5)


def test_kumaraswamy_beta_kl_has_the_gradient_of_the_integral():
    cases = np.array([(30, 1, 30, 2), (10, 0.5, 5, 3), (0.6, 8, 20, 0.5)])
    expected = [
        [(kl_by_quadrature(*(case + step)) - kl_by_quadrature(*(case - step))) / 2e-4 for case in cases]
        for step in 1e-4 * np.eye(4)
    ]
    np.testing.assert_allclose(VALUE_AND_GRADIENT(*cases.T)[1], expected, rtol=2e-3, atol=2e-4)


def test_kumaraswamy_beta_kl_is_finite_far_outside_that_range():
    cases = np.array(list(itertools.product([1e-3, 1.0, 1e4], repeat=4)), np.float32)
    results = [VALUE_AND_GRADIENT(*three.T) for three in cases.reshape(-1, 3, 4)]
    assert np.isfinite(jax.tree.leaves(results)).all()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(-30, 30, width=32), st.floats(-30, 30, width=32))
def test_bernoulli_kl_and_its_gradient_match_the_definition(q, p):
    expected = special.rel_entr(special.expit([q, -q]), special.expit([p, -p])).sum()
    slopes = special.expit(q) * special.expit(-q) * (q - p), special.expit(p) - special.expit(q)
    value, gradient = jax.value_and_grad(bernoulli_kl, (0, 1))(q, p)
    np.testing.assert_allclose([value, *gradient], [expected, *slopes], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("q", "p"), [(0, 0), (0.1, 0), (0.29, 0), (0.31, 0), (-2, 1), (12, -5)])
def test_concrete_kl_matches_quadrature(q, p):
    first, second = (stats.logistic(logit / 0.4, 1 / 0.4) for logit in (q, p))
    grid = np.linspace(-150, 150, 20_001)
    expected = integrate.trapezoid(first.pdf(grid) * (first.logpdf(grid) - second.logpdf(grid)), grid)
    assert concrete_kl(q, p) == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert concrete_kl(q, p) >= bernoulli_kl(q, p)


@pytest.mark.parametrize("kl", [bernoulli_kl, concrete_kl])
def test_gate_kls_survive_saturated_logits(kl):
    q, p = np.array(list(itertools.product([-1e6, -100, 0, 100, 1e6], repeat=2)), np.float32).T
    value, gradients = jax.jit(jax.vmap(jax.value_and_grad(kl, (0, 1))))(q, p)
    assert np.isfinite([value, *gradients]).all()
    assert (value >= 0).all()
    np.testing.assert_allclose(value[q == p], 0, atol=1e-7)


@pytest.mark.parametrize(("mean", "log_variance"), [(0, 0), (1.5, -3), (-2, 2)])
def test_gaussian_kl_matches_scipy(mean, log_variance):
    q = stats.norm(mean, np.exp(log_variance / 2))
    assert gaussian_kl(mean, log_variance) == pytest.approx(-q.entropy() - q.expect(stats.norm.logpdf), abs=1e-5)
