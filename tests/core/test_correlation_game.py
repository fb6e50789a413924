import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from cibp_jax.core import minmax
from cibp_jax.core.dependence import correlation, squared_correlation


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.floats(0.01, 100))
def test_weighted_correlation_equals_numpy(seed, scale):
    rng = np.random.default_rng(seed)
    a, noise = scale * rng.normal(3, size=(2, 30, 2))
    b, weights = a + noise, rng.random((30, 2)) * (rng.random((30, 2)) < 0.7)
    covariances = [np.cov(a[:, k], b[:, k], aweights=weights[:, k]) for k in range(2)]
    expected = [c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]) for c in covariances]
    np.testing.assert_allclose(jax.jit(correlation)(a, b, weights), expected, atol=1e-4)


def test_strata_give_the_partial_correlation():
    rng = np.random.default_rng(0)
    strata = np.eye(4)[rng.integers(3, size=50)]  # The last stratum is empty.
    values = rng.normal(size=(50, 2)) + 5 * strata.argmax(1)[:, None]
    residuals = values - strata @ np.linalg.lstsq(strata, values)[0]
    got = jax.jit(correlation)(values[:, :1], values[:, 1:], None, strata)
    assert got[0] == pytest.approx(np.corrcoef(residuals.T)[0, 1], abs=1e-5)


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_constant_or_missing_columns_give_zero_and_finite_gradients(weight):
    a = np.stack([np.linspace(0, 1, 7), np.ones(7)], 1)
    value, gradient = jax.jit(
        jax.value_and_grad(lambda a: squared_correlation(a, jnp.full((7, 2), 0.3), weight).sum())
    )(a)
    assert value < 1e-4 and np.abs(gradient).max() < 1e-2


def test_cross_entropy_payoff_equals_scikit_learn():
    rng = np.random.default_rng(0)
    logits, site, age = rng.standard_normal((20, 4), np.float32), np.arange(20) % 3, rng.normal(size=20)
    known = np.ones((20, 4))
    known[:5, :3] = 0
    got = minmax.cross_entropy_payoff(logits, np.c_[np.eye(3)[site], age], known, [(0, 3), (3, 4)])
    expected = log_loss(site[5:], jax.nn.softmax(logits[5:, :3])) + log_loss(age > 0, jax.nn.sigmoid(logits[:, 3]))
    assert -got == pytest.approx(expected, rel=1e-5)


def test_the_game_drops_the_input_that_carries_the_confounder():
    x = jnp.asarray(np.random.default_rng(0).normal(size=(500, 2)))
    optimizer = optax.scale_by_adam(b1=0.5)

    def play(players, _):
        *players, value = minmax.play_round(
            lambda w: x @ w, lambda v, f: minmax.correlation_payoff(f * v, x[:, :1]), *players, optimizer, 0.02, 1.0
        )
        return players, value

    players = [minmax.Player(w, optimizer.init(w)) for w in (jnp.ones((2, 1)), jnp.ones(1))]
    (extractor, _), values = jax.lax.scan(play, players, length=200)
    assert values[0] > 0.4 and values[-1] < 0.01
    assert abs(extractor.params[0, 0]) < 0.15 * abs(extractor.params[1, 0])
