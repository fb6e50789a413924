import distrax
import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from cibp_jax.core.distributions import Kumaraswamy, RelaxedBernoulli
from cibp_jax.core.divergences import concrete_kl

KEY = jax.random.key(0)
GRID = np.linspace(0.02, 0.98, 25)


def test_kumaraswamy_is_a_beta_when_either_parameter_is_one():
    @jax.jit
    def describe(a, b):
        ours = Kumaraswamy(a, b)
        return ours.log_prob(GRID), ours.cdf(GRID), ours.mean(), ours.variance(), ours.median(), ours.entropy()

    for a, b in [(1.0, 3.0), (4.0, 1.0), (0.5, 1.0)]:
        beta = stats.beta(a, b)
        expected = beta.logpdf(GRID), beta.cdf(GRID), beta.mean(), beta.var(), beta.median(), beta.entropy()
        np.testing.assert_allclose(np.hstack(describe(a, b)), np.hstack(expected), atol=1e-5)


@pytest.mark.parametrize("distribution", [Kumaraswamy(2.5, 4), RelaxedBernoulli(0.7, 1.5)])
def test_draws_density_and_cdf_agree(distribution):
    quantiles = jax.jit(lambda key: distribution.cdf(distribution.sample(seed=key, sample_shape=20_000)))(KEY)
    assert stats.kstest(np.asarray(quantiles), "uniform").pvalue > 0.001
    fine = np.linspace(-0.1, 1.1, 6001)
    density, cdf, half = jax.jit(lambda d, x: (d.prob(x), d.cdf(x), d.cdf(d.median())))(distribution, fine)
    np.testing.assert_allclose(integrate.cumulative_trapezoid(np.asarray(density), fine, initial=0), cdf, atol=1e-3)
    assert half == pytest.approx(0.5, abs=1e-5)


def test_kumaraswamy_kl_matches_monte_carlo():
    q = Kumaraswamy(3, 2)
    draws, log_q = jax.jit(lambda key: q.sample_and_log_prob(seed=key, sample_shape=200_000))(KEY)
    expected = float(np.mean(log_q - stats.beta(2, 4).logpdf(draws)))
    assert jax.jit(lambda: q.kl_divergence(distrax.Beta(2.0, 4.0)))() == pytest.approx(expected, abs=0.02)
    with pytest.raises(NotImplementedError, match="Beta"):
        q.kl_divergence(distrax.Normal(0.0, 1.0))


def test_kumaraswamy_draws_carry_the_gradient_of_the_mean():
    slope = jax.jit(jax.grad(lambda a: Kumaraswamy(a, 1.0).sample(seed=KEY, sample_shape=50_000).mean()))(2.0)
    assert slope == pytest.approx(1 / 9, abs=0.002)  # The mean is a / (a + 1).


def test_relaxed_bernoulli_has_the_concrete_density():
    odds, temperature = np.exp(0.7), 0.5
    expected = temperature * odds * (GRID * (1 - GRID)) ** (-temperature - 1)
    expected /= (odds * GRID**-temperature + (1 - GRID) ** -temperature) ** 2
    np.testing.assert_allclose(jax.jit(RelaxedBernoulli(0.7, temperature).prob)(GRID), expected, rtol=1e-4)


def test_concrete_kl_matches_monte_carlo():
    logit = stats.logistic(1.0 / 0.3, 1 / 0.3).rvs(200_000, random_state=0)
    q, p = RelaxedBernoulli(1.0, 0.3), RelaxedBernoulli(-1.5, 0.3)
    estimate = float(jax.jit(lambda at: (q.log_prob_of_logit(at) - p.log_prob_of_logit(at)).mean())(logit))
    assert concrete_kl(1.0, -1.5) == pytest.approx(estimate, abs=0.015)


def test_cold_saturated_draws_have_finite_densities_under_vmap_and_grad():
    def mean_log_density(logits):
        distribution = RelaxedBernoulli(logits, 0.05)
        draws, log_density = distribution.sample_and_log_prob(seed=KEY, sample_shape=500)
        return log_density.mean() + distribution.log_prob(draws).mean()

    logits = np.array([-80, 0, special.logit(0.99), 80], np.float32)
    assert np.isfinite(jax.jit(jax.vmap(jax.value_and_grad(mean_log_density)))(logits)).all()


def test_distributions_broadcast_and_pass_through_jit():
    distribution = Kumaraswamy(np.ones((3, 1)), np.array([1.0, 2.0]))
    assert jax.jit(lambda given: given.sample(seed=KEY, sample_shape=5))(distribution).shape == (5, 3, 2)
