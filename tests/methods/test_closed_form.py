"""The methods that take no training steps."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import cibp_jax
from tests.engine import tiny
from tests.methods.test_removal_methods import FEATURES, accuracies, table


def train(method, rows=None, **keywords):
    shared = {"inputs": FEATURES, "label": "y", "confounders": "site,age", "report": False, "quiet": True}
    return cibp_jax.train(table=table(0, 800, 1) if rows is None else rows, method=method, **shared | keywords)


def test_linear_takes_the_shortcut_and_deconfound_does_not():
    like, reversed_ = accuracies(train("linear"))
    assert like > 0.88 and reversed_ < 0.65
    model = train("deconfound")
    like, reversed_ = accuracies(model)
    assert min(like, reversed_) > 0.79 and abs(like - reversed_) < 0.06
    trained = model.trained["deconfound"]
    candidates = trained.candidates(trained.best)
    assert trained.best.steps == 0 and sum(each.weight for each in candidates) == pytest.approx(1)
    assert not candidates[0].name.startswith("plain") and candidates[0].weight > candidates[-1].weight


def test_a_continuous_label():
    model, fresh = train("deconfound", table(0, 800, 1, amounts=True)), table(1, 4000, -1, amounts=True)
    assert np.abs(model.predict(fresh[FEATURES])["prediction"] - fresh["y"]).mean() < 0.62


def test_deconfound_follows_a_curved_boundary():
    def draw(seed):
        rows = table(seed, 1000, 0)
        return rows.assign(y=rows["x4"] * rows["x5"] > 0)

    model, fresh = train("deconfound", draw(0), inputs=["x4", "x5", "x6"]), draw(1)
    assert np.mean(model.predict(fresh)["prediction"] == fresh["y"]) > 0.85


@pytest.mark.parametrize("association", [0, 1])
def test_46_sites_cost_nothing_against_the_unadjusted_ridge(association):
    rng = np.random.default_rng(0)
    site = rng.integers(46, size=6000)
    y = (rng.logistic(size=6000) + association * rng.normal(size=46)[site] * (np.arange(6000) < 1500) > 0).astype(int)
    x = rng.normal(size=(6000, 40)) + 0.5 * rng.normal(size=(46, 40))[site] + 0.24 * y[:, None]
    rows = pd.DataFrame({"y": y, "site": [f"s{each}" for each in site]})[:1500]
    model = train(["linear", "deconfound"], rows, inputs=x[:1500], confounders="site")
    plain, ours = (
        np.mean(model.predict(inputs=x[1500:], method=name)["prediction"] == y[1500:]) for name in model.trained
    )
    assert ours > max(plain - 0.01, 0.7)


def test_units_and_the_order_of_columns_change_nothing():
    rows, fresh = table(0, 300, 1), table(1, 50, 1)
    rescale = {"x0": lambda t: 1e6 * t["x0"] + 3e6, "x3": lambda t: t["x3"] / 1e4, "age": lambda t: 12 * t["age"]}
    first = train("deconfound", rows).predict(fresh)
    second = train("deconfound", rows.assign(**rescale), inputs=FEATURES[::-1]).predict(fresh.assign(**rescale))
    np.testing.assert_allclose(first["p_1"], second["p_1"], atol=2e-3)


def test_regress_out_gives_the_residuals_of_a_regression_on_its_own_rows():
    rows = table(0, 300, 1).dropna().assign(part=lambda t: np.where(np.arange(len(t)) < 150, "train", "test"))
    found = train("regress_out", rows, split="part").encode(rows)["features"]
    design = pd.get_dummies(rows[["site", "age"]], dtype=float)
    expected = rows[FEATURES] - LinearRegression().fit(design[:150], rows[FEATURES][:150]).predict(design)
    assert (
        min(np.corrcoef(ours, theirs)[0, 1] for ours, theirs in zip(found.T, expected.T.to_numpy(), strict=True))
        > 0.9999
    )


def test_combat_evens_out_sites_never_reads_the_label_and_leaves_a_new_site_alone():
    rows = table(0, 900, 0).dropna().assign(part=lambda t: np.where(t["site"] == "e", "test", "train"))
    rows[FEATURES] *= np.where(rows[["site"]] == "a", 3, 1)
    features, relabelled = (
        train("combat", each, confounders="site", split="part").encode(rows)["features"]
        for each in (rows, rows.assign(y=rows["y"].to_numpy()[::-1]))
    )
    by_site = pd.DataFrame(features).groupby(rows["site"].to_numpy())
    assert by_site.mean().abs().drop("e").max(axis=None) < 0.2 and by_site.mean().loc["e", 1] > 1
    assert by_site.std().loc["a"].mean() / by_site.std().loc["b"].mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(features, relabelled, atol=1e-3)
    with pytest.raises(cibp_jax.UserError, match="confounder with levels"):
        train("combat", confounders="age")


def test_a_tiny_awkward_table():
    awkward = table(0, 40, 1).assign(x5=1.0, constant=3.0, ward=[f"w{row % 13}" for row in range(40)])
    awkward["y"] = np.where(awkward.index < 3, 5, awkward["y"] + 2)
    model = train(["deconfound", "linear", "regress_out", "combat"], awkward, confounders="site,age,constant,ward")
    assert all(np.isfinite(model.predict(awkward, method=name)["p_5"]).all() for name in model.trained)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "linear", "steps": 5}, "--steps is not used by linear"),
        ({"method": "plain", "lam": 1}, "--lam is not used by plain"),
        ({"method": "plain", "kernel": 3}, "--kernel .* with this --network"),
        ({"method": "deconfound", "candidates": "heads", "sweep": "lam=1,2"}, "--sweep varies lam"),
    ],
)
def test_a_setting_that_nothing_reads_is_refused(keywords, message):
    with pytest.raises(cibp_jax.UserError, match=message):
        train(**keywords)


def test_an_unfinished_job_of_the_earlier_deconfound_keeps_its_finished_runs(tmp_path):
    job = {"method": "deconfound", "candidates": "network", "lam": 1, "seeds": 2, "steps": 2}
    tiny.train(tmp_path, slice="0/2", **job)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "format_version": 1}))
    before = tiny.contents(tmp_path / "checkpoints")
    with pytest.raises(cibp_jax.UserError, match="need a new --workdir"):
        tiny.train(tmp_path, **job)
    with pytest.warns(UserWarning, match="finished ones are kept"):
        assert len(cibp_jax.load(tmp_path).predict(tiny.table())) == 120
    assert tiny.contents(tmp_path / "checkpoints") == before
