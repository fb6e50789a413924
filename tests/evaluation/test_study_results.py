"""Baselines, importance, curves, the cohort and the table of predictions, each against an answer that is known."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from cibp_jax.data.dataset import Dataset, Fold, InputSpec, Variable
from cibp_jax.data.scaling import describe_problem, problem_of_fold
from cibp_jax.evaluation.cohort import audit_missingness, describe_cohort
from cibp_jax.evaluation.curves import curves
from cibp_jax.evaluation.importance import mean_slopes, rank_features
from cibp_jax.evaluation.runs.baselines import fit_unadjusted, predict_from_confounders
from cibp_jax.evaluation.runs.inside import importance
from cibp_jax.evaluation.runs.predictions import Output, as_arrays, pooled, prediction_table
from cibp_jax.evaluation.scores import Predictions

ROWS = 2000
FOLD = Fold(np.arange(1400), np.arange(1400, 1500), {"test": np.arange(1500, ROWS)})


def study():
    """The log-odds of illness are 2 x₀ − x₁, and x₁ is the age in standard deviations."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 3))
    ill = rng.logistic(size=ROWS) < 2 * x[:, 0] - x[:, 1]
    confounders = Variable("age", 50 + 10 * x[:, 1]), Variable("site", np.arange(ROWS) % 2.0, ("a", "b"))
    label, table = Variable("y", ill * 1.0, ("well", "ill")), pd.DataFrame({"id": np.arange(ROWS) + 7})
    return Dataset(x * [1, 100, 1], InputSpec("array", (3,), "float64"), table, label, confounders, (), np.arange(ROWS))


def from_confounders(dataset):
    return predict_from_confounders(dataset, FOLD, describe_problem(dataset, FOLD.train)).values[:, 1]


def test_the_baselines_come_near_the_true_model():
    dataset = study()
    linear = fit_unadjusted(dataset, [FOLD], describe_problem(dataset, FOLD.train))
    assert [one.effect for one in importance(linear, dataset, [FOLD])] == pytest.approx([2, -1, 0], abs=0.2)
    truth, age = dataset.label.values[1500:], dataset.confounders[0].values[1500:]
    assert roc_auc_score(truth, from_confounders(dataset)) == pytest.approx(roc_auc_score(truth, -age), abs=0.02)


def test_the_model_of_the_confounders_learns_nothing_from_test_rows():
    dataset = study()
    dataset.confounders[0].values[::7] = np.nan
    before = from_confounders(dataset)[0]
    dataset.label.values[1500:] = 0
    dataset.confounders[0].values[1501:] += 50
    assert from_confounders(dataset)[0] == before


def test_importance_is_signed_and_counts_the_folds_that_agree():
    kernel = np.array([[0.0, 0.0], [3.0, -1.0]])  # (classes, features)
    top = np.array([0, 1, 1, 0])
    margins = (kernel - kernel.mean(0))[top]
    assert mean_slopes(margins, np.eye(2)[top]).tolist() == [[3, -1]]
    first, second = rank_features(np.array([[[1, -4]], [[-1, -2]], [[3, -3]]]), ["a", "b"], ("no", "yes"))
    assert (first.feature, first.towards, first.effect, first.low, first.high) == ("b", "yes", -3, -4, -2)
    assert (first.same_sign, second.same_sign, second.models) == (3, 2, 3)


def test_curves_agree_with_scikit_learn():
    dataset = study()
    truth, p = dataset.label.values, 1 / (1 + np.exp(-2 * dataset.inputs[:, 0]))
    whole, at_a, _ = curves(dataset.label, Predictions(p > 0.5, np.column_stack([1 - p, p])), dataset.confounders[1:])
    np.testing.assert_allclose(
        [whole.observed, whole.predicted], calibration_curve(truth, p, n_bins=10, strategy="quantile")
    )
    assert at_a.auc == pytest.approx(roc_auc_score(truth[::2], p[::2]))
    assert np.trapezoid(at_a.true_positive_rate, at_a.false_positive_rate) == pytest.approx(at_a.auc, abs=0.005)


def test_the_cohort_is_described_by_class_and_its_gaps_are_tested():
    dataset = study()
    dataset.inputs[:600:2, 2] = np.nan  # Only at site a.
    whole, _, ill = describe_cohort(dataset)
    ages = dataset.confounders[0].values[dataset.label.values == 1]
    assert (ill.rows, ill.columns["age"].mean) == (len(ages), pytest.approx(ages.mean()))
    assert whole.columns["site"].counts == {"a": 1000, "b": 1000}
    gaps = audit_missingness(dataset)
    assert gaps.share == 0.05 and gaps.p_adjusted["site"] < 0.01 and gaps.p_adjusted["age"] > 0.05


def test_each_fold_decides_by_its_own_shares_and_beats_are_averaged():
    label = Variable("fold", np.repeat([1.0, 1, 1, 0, 0, 0, 0, 1], 2), ("no", "yes"))
    table = pd.DataFrame({"id": np.repeat(list("abcdefgh"), 2)})
    dataset = Dataset(np.zeros((16, 1)), None, table, label, (), (), np.arange(16) // 2, id_column="id")
    dataset = dataclasses.replace(dataset, spec=InputSpec("array", (1,), "float64"), source_rows=dataset.groups)
    halves = np.arange(8), np.arange(8, 16)
    folds = [Fold(halves[index], halves[index], {"test": halves[1 - index]}) for index in (0, 1)]
    problem, values = describe_problem(dataset, halves[0]), np.tile([[0.4, 0.6], [0.6, 0.4]], (4, 1))
    outputs = [Output(fold.tests["test"], values, problem_of_fold(problem, dataset, fold.train)) for fold in folds]
    rows, predictions = pooled(outputs)
    assert predictions.values.tolist() == [1] * 8 + [0] * 8
    found = prediction_table(as_arrays("test", rows, predictions), problem, dataset, folds)
    assert list(found) == ["id", "fold", "fold_given", "prediction", "p_no", "p_yes"]
    assert found.iloc[[0, 4]].to_numpy().tolist() == [["a", 1, "yes", "yes", 0.5, 0.5], ["e", 0, "no", "no", 0.5, 0.5]]
