import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from cibp_jax.core import sticks


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (2, 3), (30, 1), (50, 10)])
def test_kumaraswamy_draws_are_powers_of_beta_quantiles(a, b):
    uniform = np.linspace(0.001, 0.999, 50, dtype=np.float32)
    expected = np.log(stats.beta(1, b).isf(uniform.astype(float))) / a
    np.testing.assert_allclose(jax.jit(sticks.kumaraswamy_log_sample)(uniform, a, b), expected, rtol=1e-4)


def test_stick_breaking_is_a_running_product():
    nu = np.random.default_rng(0).uniform(0.2, 1, (3, 20))
    np.testing.assert_allclose(np.exp(sticks.stick_breaking(np.log(nu))), np.cumprod(nu, axis=1), rtol=1e-5)


def test_logit_from_log_is_accurate_at_both_ends():
    log_p = -np.logspace(-10, 3, 60)
    expected = log_p - np.log(-np.expm1(log_p))
    np.testing.assert_allclose(jax.jit(sticks.logit_from_log)(log_p), expected, rtol=1e-5, atol=1e-6)


def test_a_thousand_sticks_keep_finite_values_and_gradients():
    def total(a, b, uniform):
        log_nu = sticks.kumaraswamy_log_sample(jnp.full(1000, uniform), a, b)
        return sticks.logit_from_log(sticks.stick_breaking(log_nu)).sum()

    cases = np.reshape(np.meshgrid([0.01, 0.5, 1e3], [0.01, 1.0, 1e3], [0.0, 1e-30, 0.5, 1 - 1e-7, 1.0]), (3, -1))
    assert np.isfinite(jax.tree.leaves(jax.jit(jax.vmap(jax.value_and_grad(total, (0, 1))))(*cases))).all()


@pytest.mark.parametrize("chance", [0.05, 0.5, 0.99])
def test_a_gate_opens_with_its_stated_chance(chance):
    noise = jax.random.logistic(jax.random.key(0), (200_000,))
    soft = sticks.relaxed_gate(special.logit(chance), noise, 0.5)
    hard = sticks.relaxed_gate(special.logit(chance), noise, 0.5, hard=True)
    assert set(np.unique(hard)) == {0, 1}
    assert float(hard.mean()) == pytest.approx(chance, abs=0.004)
    assert float((soft > 0.5).mean()) == pytest.approx(chance, abs=0.004)


def test_a_hard_gate_has_the_relaxed_gradient():
    soft = special.expit((0.3 - 0.1) / 0.5)
    assert jax.grad(sticks.relaxed_gate)(0.3, -0.1, 0.5, True) == pytest.approx(soft * (1 - soft) / 0.5, rel=1e-5)
