import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset
from cibp_jax.data.splits import make_folds, split_notes
from cibp_jax.errors import UserError


def dataset(y, **columns):
    table = pd.DataFrame({"y": y, **columns})
    return load_dataset(
        DataOptions(table=table, inputs=np.zeros((len(table), 1)), label="y", **{c: c for c in columns})
    )


def parts(fold):
    return [fold.train, fold.val, *fold.tests.values()]


def test_the_default_split_is_70_15_15_within_each_class_and_seeded():
    data = dataset([0] * 180 + [1] * 20)
    (fold,) = make_folds(data, None, 0)
    assert [np.bincount(data.label.values[rows].astype(int)).tolist() for rows in parts(fold)] == [
        [126, 14],
        [27, 3],
        [27, 3],
    ]
    assert np.array_equal(fold.val, make_folds(data, None, 0)[0].val)
    assert not np.array_equal(fold.val, make_folds(data, None, 1)[0].val)


def test_a_continuous_label_is_stratified_by_decile():
    (fold,) = make_folds(dataset(np.arange(200) + 0.5), None, 0)
    assert np.bincount(fold.tests["test"] // 20).tolist() == [3] * 10


@settings(derandomize=True, deadline=None, max_examples=30)
@given(sizes=st.lists(st.integers(2, 9), min_size=8, max_size=30), folds=st.sampled_from([None, 2, 5]))
def test_parts_cover_the_rows_and_share_no_group(sizes, folds):
    group = np.repeat(np.arange(len(sizes)), sizes)
    result = make_folds(dataset(np.arange(len(group)) % 3, group=group), folds, 0)
    for fold in result:
        assert all(map(len, parts(fold)))
        assert sorted(np.concatenate(parts(fold))) == list(range(len(group)))
        assert sum(len(set(group[rows])) for rows in parts(fold)) == len(sizes)
    if folds:
        assert sorted(np.concatenate([fold.tests["test"] for fold in result])) == list(range(len(group)))


def test_a_class_with_one_member_is_trained_on():
    data = dataset(["rare"] + ["a", "b"] * 20)
    assert all(0 in make_folds(data, None, seed)[0].train for seed in range(10))


def test_the_users_split_in_any_spelling():
    data = dataset([0, 1] * 4, split=["Train", "TRAINING ", "valid", "Dev", "Test-Site 2", "test", "holdout", "train"])
    (fold,) = make_folds(data, None, 0)
    assert [rows.tolist() for rows in parts(fold)] == [[0, 1, 7], [2, 3], [5, 6], [4]]
    assert list(fold.tests) == ["test", "test_site_2"]


def test_validation_is_carved_from_train_by_group():
    group = np.arange(100) // 2
    (fold,) = make_folds(dataset([0, 1] * 50, split=["train"] * 80 + ["test"] * 20, group=group), None, 0)
    assert [len(rows) for rows in parts(fold)] == [68, 12, 20]
    assert fold.val.max() < 80 and not set(group[fold.val]) & set(group[fold.train])


def test_a_category_first_seen_at_test_time_is_named():
    data = dataset([0, 1] * 3, split=["train", "train", "val", "val", "test", "test"], confounders=list("aaaaab"))
    (note,) = split_notes(data, make_folds(data, None, 0))
    assert "'confounders' is never 'b' in the training rows" in note


@pytest.mark.parametrize(
    ("columns", "folds", "message"),
    [
        ({"split": ["train", "train", "test", "val"], "group": ["01", "02", "02", "03"]}, None, "'02' .*rows 2, 3"),
        ({"split": ["train", "train", "tset", "val"]}, None, "'tset' in row 3"),
        ({"split": ["train", "train", None, "val"]}, None, "missing in row 3"),
        ({"split": ["test", "test", "val", "val"]}, None, "no train rows"),
        ({"split": ["train", "val", "train", "test"]}, None, "same in all training rows"),
        ({"group": [1, 1, 2, 2]}, None, "at least 3"),
        ({}, 5, "--folds=5 needs at least 5"),
    ],
)
def test_impossible_splits_are_refused(columns, folds, message):
    with pytest.raises(UserError, match=message):
        make_folds(dataset([0, 1, 0, 1], **columns), folds, 0)


def test_loading_and_splitting_import_nothing_heavy():
    code = "import sys, cibp_jax.data.load; print({'sklearn', 'scipy', 'nibabel', 'wfdb', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
