import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.statistics.two_valued import find_factors, whiten

ROWS, VALUES = 1200, 40


def background(rng):
    return rng.standard_normal((ROWS, VALUES)) @ (rng.standard_normal((VALUES, VALUES)) / 6)


def factors_on(x, classes=None):
    x = x.astype(np.float32)
    classes = np.zeros(len(x), int) if classes is None else classes
    factors = find_factors(whiten(x), classes, np.arange(len(x)), 6, seed=0)
    on = (x @ factors.directions + factors.offsets > 0) @ factors.mixing + factors.rest > 0.5
    return on[:, factors.found > 0], factors


def best_agreement(on, truth):
    agreement = (on == truth[:, None]).mean(0)
    return np.maximum(agreement, 1 - agreement).max()


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.integers(0, 10**6), st.integers(1, 4), st.floats(0.15, 0.5), st.sampled_from([1e-3, 1, 1e3]))
def test_each_planted_factor_is_found_once(seed, count, share, scale):
    rng = np.random.default_rng(seed)
    planted = rng.random((ROWS, count)) < share
    on, _ = factors_on(scale * (background(rng) + planted @ rng.standard_normal((count, VALUES))))
    assert on.shape[1] == count
    assert min(best_agreement(on, truth) for truth in planted.T) > 0.99


@pytest.mark.parametrize("law", ["standard_normal", "random", "standard_exponential"])
def test_nothing_is_found_in_smooth_noise(law):
    assert factors_on(getattr(np.random.default_rng(0), law)((ROWS, VALUES)))[0].shape[1] == 0


@pytest.mark.parametrize("x", [np.zeros((50, 3)), np.ones((2, 1)), np.eye(3)])
def test_nothing_is_found_in_constant_or_tiny_inputs(x):
    assert factors_on(x)[0].shape[1] == 0


def test_the_label_is_passed_over_but_a_factor_tied_to_it_is_not():
    rng = np.random.default_rng(1)
    label = rng.random(ROWS) < 0.5
    artefact = label ^ (rng.random(ROWS) < 0.1)
    x = background(rng) + np.column_stack([label, artefact]) @ rng.standard_normal((2, VALUES))
    on, _ = factors_on(x, label.astype(int))
    assert on.shape[1] == 1
    assert best_agreement(on, artefact) > 0.99


def test_four_levels_take_three_factors_and_the_strongest_overrules():
    rng = np.random.default_rng(2)
    level = rng.integers(4, size=ROWS)
    colours = np.array([[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    x = (colours[level][:, :, None] * (1 + 0.3 * rng.standard_normal((ROWS, 1, 12)))).reshape(ROWS, -1)
    on, factors = factors_on(x)
    assert on.shape[1] == 3
    assert (on[:, 0] == (level == 0)).mean() > 0.99
    np.testing.assert_array_equal(factors.overruled_by[:3, :3], np.triu(np.ones((3, 3)), 1))
