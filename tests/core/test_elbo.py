"""A tiny model with a linear Gaussian decoder, whose evidence and ELBO can be summed exactly over the gates."""

import itertools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from cibp_jax.core import elbo
from cibp_jax.core.likelihoods import gaussian_log_likelihood

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
ROWS, K = 4, 2
DECODER, X = RNG.normal(0, 0.8, (K, 3)), RNG.normal(size=(ROWS, 3))
POSTERIOR = elbo.Posterior(
    mean=jnp.asarray(RNG.normal(0, 0.4, (ROWS, K))),
    log_variance=jnp.asarray(RNG.uniform(-0.6, 0, (ROWS, K))),
    gate_offsets=jnp.asarray(RNG.normal(size=(ROWS, K))),
    a=jnp.array([3.0, 2.0]),
    b=jnp.array([1.5, 1.0]),
)
GAUSSIAN = elbo.Posterior(POSTERIOR.mean, POSTERIOR.log_variance)
PATTERNS = np.array(list(itertools.product([0, 1], repeat=K)))


def log_likelihood_of(code):
    return gaussian_log_likelihood(X, code @ DECODER, 0.0).sum(-1)


def prior_chances(switches):
    """π at equally likely values of ν: (values, K)."""
    middles = (np.arange(150) + 0.5) / 150
    nu = [stats.beta(1, float(b)).ppf(middles) ** (1 / float(a)) for a, b in zip(POSTERIOR.a, POSTERIOR.b, strict=True)]
    nu = np.array(list(itertools.product(*nu)))
    return np.hstack([nu[:, :switches], np.cumprod(nu[:, switches:], axis=1)])


def chance_of(pattern, chances):
    return np.where(pattern, chances, 1 - chances).prod(-1)


def evidence_given(pattern, switches):
    slab = pattern * (np.arange(K) >= switches)
    covariance = np.eye(3) + DECODER.T @ np.diag(slab) @ DECODER
    return stats.multivariate_normal((pattern - slab) @ DECODER, covariance).pdf(X)


def exact_log_evidence(switches):
    prior = prior_chances(switches)
    return np.log(sum(chance_of(z, prior).mean() * evidence_given(z, switches) for z in PATTERNS))


def exact_terms(switches, gated_slab):
    prior = prior_chances(switches)[:, None]
    q = special.expit(special.logit(prior) + np.asarray(POSTERIOR.gate_offsets))
    has_slab = np.arange(K) >= switches
    mean, variance = np.where(has_slab, POSTERIOR.mean, 1), np.exp(np.asarray(POSTERIOR.log_variance))
    slab_kl = has_slab * ((mean**2 + variance + np.log(2 * np.pi)) / 2 - stats.norm(0, variance**0.5).entropy())
    totals = np.zeros((3, ROWS))
    for z in PATTERNS:
        chance = chance_of(z, q)
        spread = (z * has_slab * variance) @ (DECODER**2).sum(1)
        totals[0] += chance.mean(0) * (spread / 2 - stats.norm.logpdf(X, (z * mean) @ DECODER).sum(1))
        totals[1] += special.rel_entr(chance, chance_of(z, prior)).mean(0)
        totals[2] += chance.mean(0) * (slab_kl * (z if gated_slab else 1)).sum(1)
    return totals


def draw_terms(key, posterior, switches=0, gated_slab=True):
    sample = elbo.sample_code(key, posterior, temperature=0.5, hard=True, switches=switches)
    settings = {"alpha": 2.0, "beta": 1.0, "train_rows": 50, "switches": switches, "gated_slab": gated_slab}
    return elbo.elbo_terms(log_likelihood_of(sample.code), posterior, sample, **settings)


def mean_over_keys(function, draws):
    return jax.tree.map(lambda values: values.mean(0), jax.jit(jax.vmap(function))(jax.random.split(KEY, draws)))


@pytest.mark.parametrize(("switches", "gated_slab"), [(0, False), (1, True)])
def test_each_term_matches_enumeration(switches, gated_slab):
    terms = mean_over_keys(lambda key: draw_terms(key, POSTERIOR, switches, gated_slab), 100_000)
    np.testing.assert_allclose(terms[:3], exact_terms(switches, gated_slab), atol=0.015)
    # The second stick equals its prior. The first is the cube root of a Beta(1, 1.5) variable.
    power = stats.beta(1, 1.5)
    stick_kl = power.expect(lambda w: power.logpdf(w) + np.log(3 * w ** (2 / 3)) - np.log(2 * w ** (1 / 3)))
    np.testing.assert_allclose(terms.kl_sticks, stick_kl / 50, rtol=1e-3)
    assert (terms.elbo < exact_log_evidence(switches)).all()


def test_the_importance_bound_rises_to_the_exact_evidence():
    switches = 1  # One unit of each kind.

    def bound(samples, draws):
        settings = {"samples": samples, "switches": switches}
        return mean_over_keys(
            lambda key: elbo.importance_weighted_bound(key, POSTERIOR, log_likelihood_of, **settings), draws
        )

    one, many = bound(1, 40_000), bound(1000, 100)
    np.testing.assert_allclose(one, -exact_terms(switches, gated_slab=True).sum(0), atol=0.03)
    np.testing.assert_allclose(many, exact_log_evidence(switches), atol=0.02)
    assert (one < many).all()


def test_without_gates_the_code_is_gaussian_and_the_bound_is_tight():
    terms = jax.jit(draw_terms)(KEY, GAUSSIAN, switches=1)
    assert not terms.kl_gates.any()
    assert not terms.kl_sticks.any()
    np.testing.assert_array_equal(elbo.mode_code(GAUSSIAN, 1).code, GAUSSIAN.mean)
    bound = elbo.importance_weighted_bound(KEY, GAUSSIAN, log_likelihood_of, samples=30_000, switches=1)
    np.testing.assert_allclose(bound, np.log(evidence_given(np.ones(K), 0)), atol=0.04)


def test_the_mode_uses_the_mean_prior_and_gives_switches_no_slab():
    mode = jax.tree.map(np.asarray, jax.jit(elbo.mode_code)(POSTERIOR, switches=1))
    prior = prior_chances(1).mean(0)
    np.testing.assert_allclose(special.expit(mode.prior_logits), prior, atol=1e-3)
    np.testing.assert_array_equal(mode.gates, special.logit(prior) + POSTERIOR.gate_offsets > 0)
    np.testing.assert_array_equal(mode.code[:, 0], mode.gates[:, 0])
    np.testing.assert_array_equal(mode.code[:, 1], mode.gates[:, 1] * POSTERIOR.mean[:, 1])


def test_the_objective_penalises_the_task_loss():
    terms = elbo.ElboTerms(*jnp.array([[10.0], [1.0], [2.0], [0.5]]))
    assert elbo.objective(terms, jnp.array([3.0]), zeta=2, kl_weight=1) == 6 - terms.elbo
    assert elbo.objective(terms, jnp.array([3.0]), zeta=2, kl_weight=4) == 30


def test_a_thousand_saturated_units_keep_finite_gradients():
    def loss(posterior, key):
        sample = elbo.sample_code(key, posterior, temperature=0.1, hard=False, switches=3)
        settings = {"alpha": 0.5, "beta": 2.0, "train_rows": 10, "switches": 3, "gated_slab": True}
        terms = elbo.elbo_terms(-jnp.square(sample.code - 1).sum(-1), posterior, sample, **settings)
        bound = elbo.importance_weighted_bound(key, posterior, lambda code: code.sum(-1), samples=2, switches=3)
        return (terms.elbo + bound).mean()

    offsets = jnp.array([[-1e4], [0.0], [1e4]]) * jnp.ones(1000)
    posterior = elbo.Posterior(offsets / 1e3, offsets / 500, offsets, jnp.full(1000, 0.5), jnp.logspace(-2, 2, 1000))
    results = jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0)))(posterior, jax.random.split(KEY, 16))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


TWO_DEVICES = """
import sys, jax, numpy as np
from cibp_jax.core import elbo
assert "distrax" not in sys.modules  # It is slow to import, and only a draw needs it.
from cibp_jax.core.batch_axis import across_devices

def gradient(rows, sticks, axis_name=None):
    def loss(sticks):
        posterior = elbo.Posterior(*rows, *sticks)
        key = jax.random.key(0)
        sample = elbo.sample_code(key, posterior, temperature=0.5, hard=True, switches=1, axis_name=axis_name)
        settings = dict(alpha=3.0, beta=2.0, train_rows=20, switches=1, gated_slab=True)
        return elbo.elbo_terms(sample.code.sum(-1), posterior, sample, **settings).elbo.mean()
    return across_devices(jax.grad(loss)(sticks), axis_name)

rows, sticks = np.random.default_rng(0).normal(size=(3, 8, 5)), np.full((2, 5), 2.0)
shares = rows.reshape(3, 2, 4, 5).swapaxes(0, 1)
split = jax.pmap(lambda share: gradient(share, sticks, "batch"), "batch")(shares)
np.testing.assert_allclose(np.asarray(split)[1], jax.jit(gradient)(rows, sticks), rtol=1e-4, atol=1e-5)
"""


def test_pmap_over_two_devices_gives_the_gradient_of_one():
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    result = subprocess.run([sys.executable, "-c", TWO_DEVICES], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
