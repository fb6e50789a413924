import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.delong import delong_test
from cibp_jax.evaluation.findings import Estimate
from cibp_jax.evaluation.scores import Predictions, cell_scores, paired_difference, scores, scores_with_intervals
from cibp_jax.evaluation.seeds import median_of, worst_of


def classified(seed, classes=2, rows=200):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % (classes + 1) % classes)
    columns = np.round(np.eye(classes)[y] + rng.normal(size=(rows, classes)), 1)  # Rounded, to make ties.
    return Variable("y", y.astype(float), tuple("abcde"[:classes])), Predictions(columns.argmax(axis=1), columns)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 100), st.integers(2, 5))
def test_class_scores_agree_with_scikit_learn(seed, classes):
    label, predictions = classified(seed, classes)
    y, called = label.values.astype(int), predictions.values
    average = "binary" if classes == 2 else "macro"
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, called, average=average)
    areas = [metrics.roc_auc_score(y == k, predictions.probabilities[:, k]) for k in range(classes)]
    assert scores(label, predictions) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, called),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, called),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "auc": areas[1] if classes == 2 else np.mean(areas),
        }
    )


def test_amount_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    y = 1e8 + rng.normal(size=100)
    guess = y + 0.3 + rng.normal(size=100)
    expected = {
        "mae": metrics.mean_absolute_error(y, guess),
        "rmse": metrics.root_mean_squared_error(y, guess),
        "signed_error": np.mean(guess - y),
        "r2": metrics.r2_score(y, guess),
    }
    assert scores(Variable("y", y), Predictions(guess)) == pytest.approx(expected)


def test_one_class_alone_has_no_balanced_accuracy_or_auc():
    label, predictions = classified(0)
    rows = np.flatnonzero(label.values == 1)
    found = scores(label.take(rows), predictions.take(rows))
    assert np.isnan([found["balanced_accuracy"], found["auc"]]).all()
    assert found["accuracy"] == found["recall"]


def test_intervals_agree_with_scipy_and_resample_groups():
    label, predictions = classified(0)
    oracle = stats.bootstrap([predictions.values == label.values], np.mean, method="percentile", rng=0)
    copies = np.repeat(np.arange(200), 10)
    grouped = scores_with_intervals(label.take(copies), predictions.take(copies), copies)["accuracy"]
    ungrouped = scores_with_intervals(label.take(copies), predictions.take(copies))["accuracy"]
    assert (grouped.low, grouped.high) == pytest.approx(oracle.confidence_interval, abs=0.015)
    assert ungrouped.high - ungrouped.low < (grouped.high - grouped.low) / 2


def test_a_paired_difference_uses_the_same_draws_for_both():
    label, predictions = classified(0)
    assert paired_difference(label, predictions, predictions) == Estimate(0, 0, 0)
    assert paired_difference(label, predictions, Predictions(label.values)).low > 0.1


def test_the_worst_cell_counts_however_small_and_says_how_small():
    label = Variable("y", np.array([0.0] * 10 + [1] * 8), ("a", "b"))
    strata = Variable("c", np.array([0] * 5 + [1] * 5 + [0] * 5 + [1, np.nan, np.nan]), ("p", "q"))
    called = np.array([0] * 5 + [0, 1, 1, 1, 1] + [1, 1, 1, 0, 0] + [0] * 3)
    assert cell_scores(label, Predictions(called), strata) == pytest.approx((np.mean([1, 0.2, 0.6, 0]), 0, 1))


@pytest.mark.parametrize("rows", [200, 5000])  # The larger is resampled in bundles.
def test_the_interval_of_the_auc_agrees_with_resampling_by_scikit_learn(rows):
    label, predictions = classified(0, rows=rows)
    picks = np.random.default_rng(0).integers(rows, size=(100, rows))
    spread = np.std([metrics.roc_auc_score(label.values[p], predictions.probabilities[p, 1]) for p in picks])
    auc = scores_with_intervals(label, predictions)["auc"]
    assert auc.high - auc.low == pytest.approx(2 * 1.96 * spread, rel=0.2)


def test_delong_agrees_with_its_definition_and_with_obuchowski_on_copies():
    label, predictions = classified(1)
    positive, first, second = label.values == 1, predictions.probabilities[:, 1], -predictions.probabilities[:, 0]
    wins = np.array([(np.sign(s[positive, None] - s[~positive]) + 1) / 2 for s in (first, second)])
    covariance = np.cov(wins.mean(axis=2)) / positive.sum() + np.cov(wins.mean(axis=1)) / (~positive).sum()
    error = np.sqrt(np.array([1, -1]) @ covariance @ [1, -1])
    areas = [metrics.roc_auc_score(positive, s) for s in (first, second)]
    expected = (*areas, error, 2 * stats.norm.sf(abs(areas[0] - areas[1]) / error))
    assert delong_test(positive, first, second) == pytest.approx(expected)
    copies = np.repeat(np.arange(200), 5)
    assert delong_test(positive[copies], first[copies], second[copies], copies) == pytest.approx(expected)
    assert delong_test(positive, first, first).p_value == 1


def test_the_worst_seed_depends_on_what_the_figure_means_and_not_on_a_column_name():
    def seed(accuracy, dependence, error):
        return {
            "confounders": {"mae": {"worst_cell_accuracy": accuracy, "dcor2": dependence, "signed_error": {"f": error}}}
        }

    seeds = [seed(0.9, 0.1, 1.0), seed(0.5, np.nan, -3.0), seed(0.8, 0.3, 2.0)]
    assert worst_of(seeds) == seed(0.5, 0.3, -3.0)
    assert median_of(seeds) == seed(0.8, 0.2, 1.0)
