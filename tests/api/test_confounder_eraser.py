import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from cibp_jax import ConfounderEraser, UserError


class WithOwnConfounder(ConfounderEraser):
    """scikit-learn's checks know nothing of a third argument."""

    def fit(self, X, y=None):
        rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, confounders=np.arange(rows) % 3)


def embeddings(seed, agreement):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=1500)
    site = y ^ (rng.random(1500) > agreement)
    x = rng.normal(size=(1500, 8)) + np.outer(y, 2 * np.eye(8)[0]) + np.outer(site, 4 * np.eye(8)[1])
    return x, np.array(["well", "ill"])[y], np.array(["north", "south"])[site]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("shrink", [False, True])
def test_it_passes_scikit_learns_checks(shrink):
    check_estimator(WithOwnConfounder(shrink=shrink))


@pytest.mark.parametrize("shrink", [False, True])
def test_a_pipeline_with_it_survives_a_reversed_tie(shrink):
    (x, y, site), reversed_rows = embeddings(0, 0.9), embeddings(1, 0.1)[:2]
    erased = make_pipeline(ConfounderEraser(shrink), LogisticRegression()).fit(x, y, confoundereraser__confounders=site)
    assert erased.score(*reversed_rows) > 0.8 > 0.6 > LogisticRegression().fit(x, y).score(*reversed_rows)


def test_metadata_routing_reaches_it_and_tables_keep_their_names():
    x, y, site = embeddings(0, 0.9)
    frame = pd.DataFrame(x, columns=list("abcdefgh"), index=np.arange(len(x))[::-1])
    confounders = pd.DataFrame({"site": np.where(x[:, 7] > 1, None, site), "age": x[:, 6]}, index=frame.index)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(ConfounderEraser().set_fit_request(confounders=True), LogisticRegression())
        assert cross_val_score(pipeline, frame, y, params={"confounders": confounders}, cv=2).mean() < 0.88
    erased = ConfounderEraser().set_output(transform="pandas").fit_transform(frame, y, confounders=confounders)
    assert list(erased) == list(frame) and erased["g"].std() < 0.1


def test_bad_input_is_named():
    x, y, site = embeddings(0, 0.9)
    with pytest.raises(UserError, match="needs confounders"):
        ConfounderEraser().fit(x, y)
    with pytest.raises(UserError, match="confounders has 10 rows"):
        ConfounderEraser().fit(x, y, site[:10])
    with pytest.raises(UserError, match="y is missing"):
        ConfounderEraser().fit(x, [None, *y[1:]], site)


@pytest.mark.parametrize("shrink", [False, True])
@settings(derandomize=True, deadline=None, max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([8, 60, 300]))
def test_the_order_of_rows_and_columns_and_the_units_do_not_matter(shrink, seed, width):
    rng = np.random.default_rng(seed)
    y, patient = rng.integers(3, size=160), rng.integers(120, size=160)
    c = pd.DataFrame({"site": rng.choice(list("abc"), 160), "age": rng.normal(size=160) + y})
    x = rng.normal(size=(160, width)) + pd.get_dummies(c).to_numpy(float) @ rng.normal(size=(4, width))
    erased = ConfounderEraser(shrink).fit_transform(x, y, confounders=c, groups=patient)
    assert np.abs(erased - x).mean() > 0.3

    rows, columns, units = rng.permutation(160), rng.permutation(width), 10 ** rng.uniform(-7, 7, width)
    other = c.assign(age=1e9 * c["age"])[["age", "site"]].iloc[rows]
    again = ConfounderEraser(shrink).fit_transform(
        ((x + 3) * units)[rows][:, columns], y[rows], confounders=other, groups=patient[rows]
    )
    np.testing.assert_allclose(again / units[columns] - 3, erased[rows][:, columns], atol=1e-5)


def test_pandas_objects_are_matched_by_their_index():
    x, y, site = embeddings(0, 0.9)
    index = pd.Index([f"p{row}" for row in range(len(x))])
    y_shuffled, site_shuffled = (pd.Series(v, index).sample(frac=1, random_state=k) for k, v in enumerate((y, site)))
    matched = ConfounderEraser().fit_transform(pd.DataFrame(x, index), y_shuffled, confounders=site_shuffled)
    np.testing.assert_allclose(matched, ConfounderEraser().fit_transform(x, y, confounders=site))


@pytest.mark.parametrize(("classes", "rows", "name"), [(11, 600, int), (60, 200, float), (1100, 4000, "c{}".format)])
def test_any_number_of_classes_is_held_fixed(classes, rows, name):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    c = rng.normal(size=classes)[y] + rng.normal(size=rows)
    x = rng.normal(size=(classes, 6))[y] + np.outer(c, rng.normal(size=6)) + rng.normal(size=(rows, 6))
    both = pd.DataFrame(ConfounderEraser().fit_transform(x, list(map(name, y)), confounders=c)).assign(c=c)
    assert (both - both.groupby(y).transform("mean")).corr()["c"].drop("c").abs().max() < 1e-6


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize("width", [30, 500])
def test_numbered_sites_are_codes_and_ages_in_whole_years_are_amounts(width, repeats):
    rng = np.random.default_rng(0)
    site, age, y = rng.integers(15, size=400), rng.integers(20, 80, size=400), rng.integers(2, size=400)
    x = rng.normal(size=(400, width)) + 0.3 * rng.normal(size=(15, width))[site]
    x += np.outer((age / 50) ** 2, rng.normal(size=width))
    rows = np.repeat(np.arange(400), repeats)
    confounders = {"site": 101 + 7 * site[rows], "age": age[rows]}
    assert ConfounderEraser().fit(x[rows], y[rows], confounders).categorical_ == ["site"]
    assert ConfounderEraser(continuous=["site"]).fit(x[rows], y[rows], confounders).categorical_ == []


@pytest.mark.parametrize("shrink", [False, True])
def test_more_sites_than_features(shrink):
    rng = np.random.default_rng(0)
    site, y = rng.integers(46, size=2000), rng.integers(2, size=2000)
    x, offsets = rng.normal(size=(2000, 20)) + np.outer(y, 2 * np.eye(20)[0]), rng.normal(size=(46, 20))[site]
    erased = ConfounderEraser(shrink).fit_transform(x + offsets * (np.arange(20) >= 17), y, confounders=site)
    assert pd.DataFrame(erased).groupby(site).mean().std().max() < 0.3  # Chance is up to 0.21.
    assert erased[y == 1, 0].mean() - erased[y == 0, 0].mean() > 1.8
    with pytest.raises(UserError, match=r"directions of 20 features.*max_directions"):
        ConfounderEraser(shrink).fit(x + offsets, y, site)
    assert len(ConfounderEraser(shrink, max_directions=4).fit(x + offsets, y, site).patterns_) == 4
