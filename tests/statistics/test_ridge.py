import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

from cibp_jax.statistics import ridge
from cibp_jax.statistics.mixing import calibration, cross_fitted, fit_mixing
from cibp_jax.statistics.ridge import Ridge


def refit(x, targets, covariates, penalty):
    """The normal equations, written out."""
    design = np.column_stack([x, np.ones(len(x)), covariates])
    penalties = np.where(np.arange(design.shape[1]) < x.shape[1], penalty, ridge._COVARIATE_PENALTY)
    return np.linalg.solve(design.T @ design + np.diag(penalties), design.T @ targets)[: x.shape[1]]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(12, 40), st.sampled_from([1, 3, 60]), st.sampled_from([3, 8, 1000]), st.integers(0, 2))
def test_held_out_scores_are_those_of_refitting_without_each_group(rows, columns, groups, free):
    rng = np.random.default_rng(rows)
    x, targets, covariates = (rng.normal(size=(rows, width)) for width in (columns, 2, free))
    x, groups = x - x.mean(0), rng.integers(groups, size=rows)
    head = Ridge(x, groups).fit(targets, covariates, penalty=2.0)
    np.testing.assert_allclose(head.kernel, refit(x, targets, covariates, 2), atol=1e-7)
    for group in np.unique(groups):
        rest = groups != group
        expected = x[~rest] @ refit(x[rest], targets[rest], covariates[rest], 2)
        np.testing.assert_allclose(head.held_out[~rest], expected, atol=1e-6)


def test_repeated_patients_cannot_pass_noise_off_as_signal():
    rng = np.random.default_rng(0)
    patients = np.arange(400) // 4
    x, y = rng.normal(size=(100, 150))[patients], rng.normal(size=(100, 1))[patients]
    by_row, by_patient = (Ridge(x - x.mean(0), each).fit(y, y[:, :0]) for each in (np.arange(400), patients))
    assert np.corrcoef(by_row.held_out.T, y.T)[0, 1] > 0.9 and np.corrcoef(by_patient.held_out.T, y.T)[0, 1] < 0.2


def test_beyond_the_largest_rank_a_signal_in_the_main_axes_is_kept(monkeypatch):
    monkeypatch.setattr(ridge, "MAX_RANK", 20)
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(300, 5))
    x = causes @ rng.normal(size=(5, 80)) + 0.1 * rng.normal(size=(300, 80))
    x -= x.mean(0)
    head = Ridge(x, np.arange(300)).fit(causes[:, :1], causes[:, :0])
    assert np.corrcoef([head.held_out[:, 0], (x @ head.kernel)[:, 0], causes[:, 0]]).min() > 0.99


@pytest.mark.parametrize("rank", [1, 7, 20])
def test_rows_that_span_the_others_give_the_exact_fit(monkeypatch, rank):
    monkeypatch.setattr(ridge, "MAX_RANK", 24)
    rng = np.random.default_rng(rank)
    x, y = rng.normal(size=(300, rank)) @ rng.normal(size=(rank, 80)), rng.normal(size=(300, 1))
    x -= x.mean(0)
    head = Ridge(x.astype(np.float32), np.arange(300)).fit(y, y[:, :0], penalty=5000.0)
    np.testing.assert_allclose(head.kernel, refit(x, y, y[:, :0], 5000), atol=1e-6)


def test_with_no_confounders_mixing_is_a_linear_discriminant_or_least_squares():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 2000, p=[0.6, 0.3, 0.1])
    scores, none = rng.normal(size=(3, 4))[y] + rng.normal(size=(2000, 4)), np.zeros((2000, 0))
    odds = np.exp(fit_mixing(scores, y, none, 3, 1)(scores))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(scores, y).predict_proba(scores)
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), expected, atol=5e-3)
    expected = LinearRegression().fit(scores, y).predict(scores)
    np.testing.assert_allclose(fit_mixing(scores, 1.0 * y, none, 1, 1)(scores)[:, 0], expected, atol=5e-3)


def test_many_scores_of_noise_gain_nothing_when_cross_fitted():
    rng = np.random.default_rng(0)
    y, scores = np.arange(200) % 2, rng.normal(size=(200, 60))
    assert np.mean(fit_mixing(scores, y, scores[:, :0], 2, 1)(scores).argmax(1) == y) > 0.7
    assert np.mean(cross_fitted(scores, y, scores[:, :0], np.arange(200), 2, 1).argmax(1) == y) < 0.6


def test_calibration_recovers_a_temperature_and_a_bias():
    rng = np.random.default_rng(0)
    margin = 2 * rng.normal(size=20_000)
    y = (rng.logistic(size=20_000) < margin / 2 + 1).astype(int)
    found = calibration(np.column_stack([0 * margin, margin]), y, np.ones(20_000))
    assert (found.matrix[0, 0], np.diff(found.bias)[0]) == pytest.approx((0.5, 1), abs=0.05)
