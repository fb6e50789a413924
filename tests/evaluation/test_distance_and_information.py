import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError
from cibp_jax.evaluation.dependence import dcor2, dcor2_within, mutual_information, mutual_information_within
from tests.oracles import distance_correlation_squared


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(5, 450), st.integers(1, 9), st.integers(2, 4), st.booleans())
def test_dcor2_agrees_with_its_definition(rows, x_columns, y_columns, unbiased):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, x_columns))
    y = x[:, :1] ** 2 + rng.normal(size=(rows, y_columns))
    assert dcor2(x, y, unbiased=unbiased) == pytest.approx(distance_correlation_squared(x, y, unbiased), abs=1e-9)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-150), (0, 1e150)])
def test_dcor2_ignores_offset_and_scale_even_with_repeated_rows(offset, scale):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(60, 5)), 4, axis=0)
    y = x[:, 0] + rng.normal(size=240)
    expected = distance_correlation_squared(x, y[:, None])
    assert dcor2(x * scale + offset, y * scale - offset) == pytest.approx(expected, abs=1e-6)


def test_dcor2_of_a_constant_or_of_one_odd_row_is_zero():
    x = np.random.default_rng(0).normal(size=(50, 3))
    assert dcor2(x, np.full(50, 0.1), unbiased=False) == 0
    assert dcor2(x, np.eye(2)[[1] + [0] * 49]) == 0


def test_dcor2_never_holds_a_whole_distance_matrix():
    x = np.random.default_rng(0).normal(size=(4000, 32))
    tracemalloc.start()
    dcor2(x, x[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2 * 8 / 10


@pytest.mark.parametrize(
    ("x", "y"), [([1, 2, 3], [1, 2, 3]), ([1, 2, 3, 4], [1, 2]), ([1, 2, 3, np.nan], [1, 2, 3, 4])]
)
def test_dcor2_refuses_bad_input(x, y):
    with pytest.raises(UserError):
        dcor2(x, y)


def test_mutual_information_agrees_with_scikit_learn_and_with_theory():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    y = x.sum(axis=1) + rng.normal(size=2000)
    classes = np.digitize(y, [-1, 1])
    assert mutual_information(x[:, 0], y) == pytest.approx(mutual_info_regression(x[:, :1], y)[0], abs=1e-3)
    assert mutual_information(x[:, 0], classes) == pytest.approx(mutual_info_classif(x[:, :1], classes)[0], abs=1e-3)
    assert mutual_information(x, y) == pytest.approx(np.log(3) / 2, abs=0.05)


@pytest.mark.parametrize("within", [dcor2_within, mutual_information_within])
@pytest.mark.parametrize("continuous", [False, True])
def test_dependence_that_the_label_explains_does_not_count(within, continuous):
    rng = np.random.default_rng(0)
    label = rng.normal(size=1200) if continuous else rng.integers(2, size=1200)
    confounder = 5 * label + rng.normal(size=1200)
    fair = 5 * label[:, None] + rng.normal(size=(1200, 2))
    unfair = fair + 2 * confounder[:, None]
    confounder[:30] = np.nan
    assert within(fair, confounder, label).mean < 0.04
    assert within(unfair, confounder, label).mean > 0.5


def test_each_class_gets_its_own_figure():
    rng = np.random.default_rng(0)
    label, confounder = np.repeat(["ill", "well"], 100), rng.normal(size=200)
    features = rng.normal(size=(200, 2)) + ((label == "ill") * 3 * confounder)[:, None]
    by_label = dcor2_within(features, confounder, label).by_label
    for name, rows in (("ill", slice(100)), ("well", slice(100, None))):
        assert by_label[name] == pytest.approx(distance_correlation_squared(features[rows], confounder[rows, None]))


def test_a_confounder_that_equals_the_label_is_not_reported_as_independent():
    label = Variable("y", np.arange(40.0) % 2, ("a", "b"))
    assert np.isnan(dcor2_within(label.values + np.arange(40) / 100, label, label).mean)


def test_a_few_large_groups_do_not_pass_for_dependence():
    groups = np.repeat(np.arange(12), 15)
    found = []
    for rng in map(np.random.default_rng, range(60)):
        x, y = rng.normal(size=(2, 12))[:, groups] + 0.3 * rng.normal(size=(2, 180))
        found.append([dcor2(x, y), dcor2(x, y, groups=groups), dcor2(x, 3 * x, groups=groups)])
    ignoring, allowing, same = np.mean(found, axis=0)
    assert abs(allowing) < 0.04 < 0.08 < ignoring
    assert same == pytest.approx(1)
