import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.matching import imbalance, matched_rows, optimal_pairs
from cibp_jax.evaluation.strata import pool_rare, stratify


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000))
def test_no_other_pairing_is_better(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(4, 1)), rng.normal(size=(5, 1))
    gain = 0.6 - np.abs(first - second.T)
    best = max(gain[range(4), order].clip(0).sum() for order in itertools.permutations(range(5), 4))
    left, right = optimal_pairs(first, second, 0.6)
    assert (gain[left, right] > 0).all()
    assert gain[left, right].sum() == pytest.approx(best)


@pytest.mark.parametrize(("classes", "rows"), [(2, 600), (3, 900), (2, 12_000)])
def test_matching_balances_every_confounder(classes, rows):
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(classes, size=rows))
    age, sex = y / (classes - 1) + rng.normal(size=rows), rng.random(rows) < 0.3 + 0.2 * y
    age[:5] = np.nan
    kept = matched_rows(y, [age, sex])
    assert len(set(kept)) == len(kept) > rows / 4
    assert kept.min() >= 5
    assert len(set(np.bincount(y[kept]))) == 1
    assert imbalance(y, age) > 0.7
    assert imbalance(y, age, kept) < 0.06
    assert imbalance(y, sex, kept) == pytest.approx(0, abs=1e-9)


def test_a_continuous_label_is_matched_between_the_confounders_levels():
    rng = np.random.default_rng(0)
    boy = rng.random(500) < 0.5
    bone_age = 10 + 2 * boy + 2 * rng.normal(size=500)
    kept = matched_rows(bone_age, [boy])
    assert boy[kept].mean() == 0.5
    assert abs(np.corrcoef(bone_age[kept], boy[kept])[0, 1]) < 0.04


def test_nothing_is_matched_without_overlap():
    y = np.repeat([0, 1], 30)
    age = 10 * y + np.linspace(0, 1, 60)
    assert len(matched_rows(y, [age])) == 0
    assert np.isnan(imbalance(y, age, matched_rows(y, [age])))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(-1e12, 1e12) | st.sampled_from([1.0, 1.00001, np.nan]), max_size=30), st.integers(1, 6))
def test_strata_are_ordered_named_apart_and_never_empty(values, bins):
    values = np.array(values)
    strata = stratify(Variable("x", values), bins)
    known = ~np.isnan(values)
    assert (np.isnan(strata.values) == ~known).all()
    assert set(strata.values[known]) == set(range(len(set(strata.levels))))
    assert (np.diff(strata.values[known][np.argsort(values[known])]) >= 0).all()


def test_pooling_keeps_the_commonest_categories():
    values = np.array([*range(150), *range(50, 150), np.nan])
    pooled = pool_rare(Variable("site", values, tuple(map(str, range(150)))))
    assert [pooled.levels[int(code)] for code in pooled.values[49:51]] == ["(50 rarer categories)", "50"]
    assert np.isnan(pooled.values[-1])
