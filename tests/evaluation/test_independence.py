import dataclasses
import importlib.util
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation import permutation
from cibp_jax.evaluation.effects import effects
from cibp_jax.evaluation.independence import holm, independence_test

spec = importlib.util.spec_from_file_location(
    "calibration", Path(__file__).parents[2] / "benchmarks/audit_calibration.py"
)
calibration = importlib.util.module_from_spec(spec)
spec.loader.exec_module(calibration)


@pytest.mark.parametrize(
    "name",
    [
        "independent rows",
        "ten rows per patient",
        "unequal patients, both vary",
        "continuous label, sine link",
        "50 sites, class predictions, site varies",
    ],
)
def test_false_alarms_are_rare(name):
    """A coarse guard. The benchmark measures the rate itself."""
    assert calibration.rejection_rates(calibration.NULLS[name], 100, 99)[0] <= 0.12


@pytest.mark.parametrize(
    ("effect", "shape"),
    [(lambda z, y: z, "trend"), (lambda z, y: z**2, "curve"), (lambda z, y: (2 * y - 1) * z, "other")],
)
def test_finds_and_names_each_kind_of_dependence(effect, shape):
    data = calibration.independent_rows(np.random.default_rng(0), effect, shift=0)
    assert independence_test(*data, permutations=199) == (1 / 200, shape)


def test_finds_an_effect_that_lies_only_within_patients():
    rng = np.random.default_rng(0)
    groups, visit = np.repeat(np.arange(30), 6), np.tile(np.arange(6.0), 30)
    prediction = 10 * rng.normal(size=30)[groups] + 0.3 * visit + rng.normal(size=180)
    assert independence_test(prediction, visit, groups % 2, groups).p_value < 0.01


def test_finds_one_column_of_an_embedding():
    assert independence_test(*calibration.embedding(np.random.default_rng(0), effect=0.6)).p_value < 0.01


def test_finds_a_dependence_that_an_embeddings_leading_components_leave_out():
    rng = np.random.default_rng(0)
    z, strong = rng.normal(size=160), rng.normal(size=(160, 20))
    embedding = np.hstack([strong + 0.1 * z[:, None], strong - 0.1 * z[:, None]])
    assert independence_test(embedding, z, np.arange(160) % 2, permutations=199).p_value < 0.02


def test_rotations_give_the_null_distribution_of_shuffles(monkeypatch):
    rng = np.random.default_rng(0)
    left, right, sets = rng.normal(size=(700, 3)), rng.normal(size=(700, 2)), [np.arange(300), np.arange(300, 700)]
    monkeypatch.setattr(permutation, "_MOST_SHUFFLED", 0)
    draws = np.concatenate([*permutation.squared_t(left, right, np.arange(700), sets, 500, rng)])
    assert draws[0] == pytest.approx((left.T @ right) ** 2 / (left.T**2 @ right**2))
    assert np.quantile(draws[1:], [0.5, 0.9]) == pytest.approx(stats.chi2(1).ppf([0.5, 0.9]), rel=0.2)


@pytest.mark.parametrize("name", ["age², as a probability", "age + sex + site, four rows per patient"])
def test_separate_effects_are_rarely_taken_for_an_interaction(name):
    assert calibration.alarm_rate(calibration.pair_alarm, calibration.PAIRS[name], 40, None) <= 0.125


def test_copying_rows_within_a_group_adds_no_evidence():
    prediction, z, y, _ = calibration.independent_rows(np.random.default_rng(3), lambda z, y: 0.1 * z, rows=80)
    copies = np.repeat(np.arange(80), 10)
    once = independence_test(prediction, z, y).p_value
    assert independence_test(prediction[copies], z[copies], y[copies], copies).p_value == pytest.approx(once, abs=0.05)
    assert independence_test(prediction[copies], z[copies], y[copies]).p_value < once / 5


def test_degenerate_cases():
    rng = np.random.default_rng(0)
    y, z = rng.integers(2, size=60), rng.normal(size=60)
    assert independence_test(0.1 + 0.7 * y, z, y).p_value == 1
    assert np.isnan(independence_test(z, 1 - y, y).p_value)
    assert np.isnan(independence_test(z, np.full(60, np.nan), y).p_value)
    assert independence_test(z, z, y, np.zeros(60)).p_value > 0.2


def test_holm_on_a_worked_example():
    np.testing.assert_allclose(holm([0.04, np.nan, 0.01, 0.03, 0.9]), [0.09, np.nan, 0.04, 0.09, 0.9])
    np.testing.assert_allclose(holm([0.03, 0.01, 0.02], [2, 1, 1]), [0.045, 0.04, 0.045])


def test_effects_agree_with_least_squares():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000).astype(float)
    z, site = y + rng.normal(size=2000), np.where(rng.random(2000) < 0.9, y, 1 - y)
    score, label = y + 0.4 * z + 2 * site + rng.normal(size=2000), Variable("y", y, ("a", "b"))
    residuals = [v - np.array([v[y == 0].mean(), v[y == 1].mean()])[y.astype(int)] for v in (z, score)]
    found = effects(score, Variable("z", z), label, np.arange(2000))
    oracle = stats.pearsonr(*residuals)
    assert found.slope.value == pytest.approx(stats.linregress(*residuals).slope)
    expected = [oracle.statistic, *oracle.confidence_interval()]
    assert dataclasses.astuple(found.partial_correlation) == pytest.approx(expected, abs=0.005)
    low, high = effects(score, Variable("site", site, ("p", "q")), label, np.arange(2000)).profile
    fit = np.linalg.lstsq(np.column_stack([np.ones(2000), y, site]), score)[0]
    assert high.value - low.value == pytest.approx(fit[2])
