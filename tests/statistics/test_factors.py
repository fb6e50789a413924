import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.statistics.factors import find_factors
from cibp_jax.statistics.mixture import read_without_label

ROWS, VALUES = 600, 30


def background(rng):
    return rng.standard_normal((ROWS, VALUES)) @ (rng.standard_normal((VALUES, VALUES)) / 6)


def factors_on(x, classes=None, groups=None):
    factors = find_factors(x, classes, groups, axes=0)
    return factors.values(x) > 0, factors


def best_agreement(on, truth):
    agreement = (on == truth[:, None]).mean(0)
    return np.maximum(agreement, 1 - agreement).max()


@settings(derandomize=True, deadline=None, max_examples=5)
@given(st.integers(0, 10**6), st.integers(1, 4), st.floats(0.15, 0.5), st.sampled_from([1e-3, 1, 1e3]))
def test_each_planted_factor_is_found_once(seed, count, share, scale):
    rng = np.random.default_rng(seed)
    planted = rng.random((ROWS, count)) < share
    on, _ = factors_on(scale * (background(rng) + planted @ rng.standard_normal((count, VALUES)) * 1.5))
    assert on.shape[1] == count
    assert min(best_agreement(on, truth) for truth in planted.T) > 0.99


@pytest.mark.parametrize("law", ["standard_normal", "random", "standard_exponential"])
def test_nothing_is_found_in_smooth_noise(law):
    assert factors_on(getattr(np.random.default_rng(0), law)((ROWS, VALUES)))[0].shape[1] == 0


@pytest.mark.parametrize("x", [np.zeros((50, 3)), np.ones((2, 1)), np.eye(3)])
def test_nothing_is_found_in_constant_or_tiny_inputs(x):
    assert factors_on(x)[0].shape[1] == 0


def test_the_label_is_passed_over_but_a_factor_that_goes_with_it_is_not():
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
    np.testing.assert_array_equal(factors.overruled_by, np.triu(np.ones((3, 3)), 1))


def test_levels_that_overlap_are_found_about_as_well_as_they_can_be():
    rng = np.random.default_rng(3)
    planted = rng.random(ROWS) < 0.5
    x = rng.standard_normal((ROWS, VALUES)) + 4 * planted[:, None] / VALUES**0.5  # At best 97.7% are told apart.
    assert best_agreement(factors_on(x)[0], planted) > 0.96


def test_a_factor_that_goes_with_the_label_is_read_as_well_where_they_disagree():
    rng = np.random.default_rng(4)
    label = rng.integers(2, size=2 * ROWS)
    planted = label ^ (rng.random(2 * ROWS) < np.repeat([0.1, 1], ROWS))
    x = rng.standard_normal((2 * ROWS, VALUES))
    x[:, :2] += np.column_stack([5 * planted, 5 * label])
    factors = find_factors(x[:ROWS], label[:ROWS], axes=0)
    assert best_agreement(factors.values(x[ROWS:]) > 0, planted[ROWS:] > 0) > 0.97


def test_the_reading_is_the_discriminant_of_a_world_where_factor_and_label_are_independent():
    rng = np.random.default_rng(5)
    label = rng.integers(2, size=40_000)
    on, (by_label, by_factor) = label ^ (rng.random(40_000) < 0.1), rng.standard_normal((2, 3))
    z = rng.standard_normal((40_000, 3)) + np.outer(label, by_label) + np.outer(on, by_factor)
    expected = np.linalg.solve(np.eye(3) + np.outer(by_label, by_label) / 4, by_factor)
    weights, offsets = read_without_label(z, label, on[:, None])
    np.testing.assert_allclose(weights[:, 0], expected, atol=0.05)
    assert offsets[0] == pytest.approx(-(by_label + by_factor) @ expected / 2, abs=0.05)


def test_one_patients_many_scans_are_no_factor():
    rng = np.random.default_rng(6)
    patient = np.maximum(np.arange(ROWS) - 80, 0)
    x = background(rng)[patient] + 0.1 * background(rng) + 2.0 * (patient == 0)[:, None]
    assert factors_on(x)[0].shape[1] == 1
    assert factors_on(x, groups=patient)[0].shape[1] == 0


def test_smooth_factors_are_axes_beside_a_switch():
    rng = np.random.default_rng(7)
    planted = np.column_stack([rng.random(ROWS) < 0.4, rng.random(ROWS), rng.standard_normal(ROWS) / 2])
    x = rng.standard_normal((ROWS, VALUES)) + 4 * planted @ rng.standard_normal((3, VALUES))
    factors = find_factors(x)
    assert factors.is_switch.tolist() == [True, False, False]
    matches = np.abs(np.corrcoef(planted.T, factors.values(x).T)[:3, 3:])
    assert matches.max(1).min() > 0.95
