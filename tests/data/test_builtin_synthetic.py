import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin.blobs import BEST_ACCURACY_WITHOUT_CONFOUNDER, diagonal_mask
from cibp_jax.data.builtin.catalog import builtin_names, load_builtin
from cibp_jax.data.builtin.coloring import PALETTE
from cibp_jax.data.builtin.planting import plant
from cibp_jax.errors import UserError


def load(name, *data_option, **keywords):
    return load_builtin(DataOptions(dataset=name, data_option=data_option, **keywords))


def names(variables):
    return [variable.name for variable in variables]


def test_digits_keep_their_ink_and_show_the_colour_that_the_table_gives():
    data = load("colored_digits")
    assert data.inputs.shape == (1797, 8, 8, 3) and data.inputs.dtype == np.uint8
    assert data.label.levels == tuple("0123456789")
    assert (names(data.known), data.confounders) == (["color", "colored"], ())
    np.testing.assert_allclose(data.inputs.max(axis=-1) / 255, load_digits().images / 16, atol=0.003)
    lit = data.inputs.max(axis=(1, 2)) > 0
    np.testing.assert_array_equal(lit, np.array([PALETTE[color] for color in data.table["color"]]) > 0)
    np.testing.assert_array_equal(data.table["colored"] == "no", lit.all(axis=1))
    np.testing.assert_allclose(pd.crosstab(data.label.values, data.table["color"], normalize="index"), 0.25, atol=0.02)


def test_the_data_seed_decides_what_is_drawn():
    np.testing.assert_array_equal(load("colored_digits").inputs, load("colored_digits").inputs)
    assert (load("colored_digits").inputs != load("colored_digits", data_seed=1).inputs).any()


def test_colour_agrees_with_the_digit_except_at_test():
    data = load("colored_digits", "agreement=0.9")
    agrees = data.table["color"] == np.array(list(PALETTE))[data.table["digit"]]
    shares = agrees.groupby(data.split).mean()
    np.testing.assert_allclose(shares[["train", "val", "test"]], [0.9, 0.9, 0.1], atol=0.03)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(levels=st.integers(2, 10), agreement=st.floats(0, 1), seed=st.integers(0, 99))
def test_planting_is_exact_and_leaves_the_test_rows_alone(levels, agreement, seed):
    classes = np.tile(np.arange(levels), 200)
    split = np.repeat(["train", "test"], 100 * levels)
    tied = plant(classes, split, levels, seed, agreement)
    assert abs((tied == classes)[split == "train"].mean() - agreement) <= 0.0051
    np.testing.assert_array_equal(tied[split == "test"], plant(classes, split, levels, seed)[split == "test"])
    assert np.ptp(pd.crosstab(classes[split == "test"], tied[split == "test"]).to_numpy()) <= 1


def test_factors_are_independent_marks_in_places_of_their_own():
    bare, marked = load("colored_digits", "factors=0"), load("colored_digits", "factors=4")
    assert bare.known == () and names(marked.known) == [f"factor_{index}" for index in (1, 2, 3, 4)]
    present = np.stack([variable.values for variable in marked.known], axis=1)
    assert np.abs(np.corrcoef(present.T) - np.eye(4)).max() < 0.08
    added = (marked.inputs != bare.inputs).reshape(len(bare), -1)
    np.testing.assert_array_equal(added.any(axis=1), present.any(axis=1))
    places = np.stack([added[(present == one).all(axis=1)].any(axis=0) for one in np.eye(4)])
    assert places.any(axis=1).all() and places.sum(axis=0).max() == 1


def test_blob_bumps_sum_to_sigma_and_c():
    data = load("blobs")
    sizes = pd.Series(data.split).value_counts().to_dict()
    assert sizes == {"train": 1024, "val": 1024, "test": 4000, "test_reversed": 4000}
    assert (data.label.name, names(data.confounders), names(data.known)) == ("group", ["c"], ["sigma"])
    for mask, column in ((diagonal_mask(), "sigma"), (~diagonal_mask(), "c")):
        residual = data.inputs[:, mask, 0].sum(axis=1) - 2 * data.table[column]
        assert abs(residual.mean()) < 0.02
        assert residual.std() == pytest.approx(0.01 * np.sqrt(512), rel=0.05)


def test_blobs_reverse_only_the_confounder():
    data = load("blobs")
    guesses = (data.table[["sigma", "c"]] > 3.5).eq(data.table["group"] == 1, axis=0).groupby(data.split).mean()
    best = BEST_ACCURACY_WITHOUT_CONFOUNDER
    np.testing.assert_allclose(guesses.loc[["test", "test_reversed"]], [[best, best], [best, 1 - best]], atol=0.02)
    fewer = load("blobs", "test_rows=100")
    np.testing.assert_array_equal(fewer.inputs[:2048], data.inputs[:2048])


def test_a_plain_regression_on_the_blobs_has_a_gap_between_the_sexes():
    data = load("blobs_regression")
    assert not data.label.categorical and data.confounders[0].levels == ("F", "M")
    sums = np.stack([data.inputs[:, mask, 0].sum(axis=1) for mask in (diagonal_mask(), ~diagonal_mask())], axis=1)
    train, balanced = data.split == "train", data.split == "test_balanced"
    errors = LinearRegression().fit(sums[train], data.label.values[train]).predict(sums) - data.label.values
    by_sex = data.table.assign(error=errors)[balanced].groupby("sex")[["age", "error"]].mean()
    assert abs(by_sex["age"].diff()["M"]) < 3 and by_sex["error"].diff()["M"] > 8


def test_columns_can_change_roles():
    data = load("colored_digits", confounders="color")
    assert (names(data.confounders), names(data.known)) == (["color"], ["colored"])
    data = load("blobs", "test_rows=8", label="c", known="group")
    assert (data.label.categorical, data.confounders, names(data.known)) == (False, (), ["group"])


def test_folds_drop_the_split_and_the_reversed_rows():
    data = load("blobs", "test_rows=100", folds=3)
    assert data.split is None and len(data) == len(data.table) == 2148
    assert any("test_reversed" in note for note in data.notes)


@pytest.mark.parametrize(
    ("name", "data_option", "keywords", "message"),
    [
        ("coloured_digits", (), {}, "Did you mean 'colored_digits'"),
        ("blobs", ("testrows=9",), {}, "Did you mean 'test_rows'"),
        ("blobs", ("test_rows",), {}, "name=value"),
        ("blobs", ("test_rows=many",), {}, "--data_option test_rows must be a whole number"),
        ("blobs", ("test_rows=1e9",), {}, "at most"),
        ("blobs", ("test_rows=9", "test_rows=10"), {}, "twice"),
        ("blobs", ("test_rows=9",), {"label": "grup"}, "Did you mean 'group'"),
        ("blobs", (), {"split": "part"}, "--split"),
        ("colored_digits", ("factors=2", "agreement=0.9"), {}, "neither agreement nor shortcut"),
        ("ptbxl", ("artefact=paceing",), {}, "Did you mean 'pacing'"),
        ("ptbxl", ("agreement=0.9",), {}, "needs an artefact"),
        ("ixi_fs", ("size=3",), {}, "takes no --data_option"),
    ],
)
def test_mistakes_are_named(name, data_option, keywords, message):
    with pytest.raises(UserError, match=message):
        load(name, *data_option, **keywords)


@pytest.mark.parametrize("name", ["ptbxl", "ixi_t1", "ixi_fs", "bone_age"])
def test_a_set_that_is_not_there_says_so(name, tmp_path):
    assert name in builtin_names()
    for data_dir in (None, tmp_path):
        with pytest.raises(UserError, match="--data_dir"):
            load(name, data_dir=data_dir)
