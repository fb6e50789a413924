"""The removal methods on small tables whose association between label and confounders is reversed at test time."""

import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax.data.dataset import Variable

FEATURES = [f"x{index}" for index in range(12)]


def table(seed, rows, association, amounts=False):
    """x0 shows the label, x1 and x2 the site, x3 the age. Blind to both, accuracy is at most 0.84 and MAE 0.56."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=rows) if amounts else rng.choice([-1, 1], rows)
    site = np.digitize(association * y + rng.normal(size=rows), [-1, -0.3, 0.3, 1])
    age = association * y + 1.5 * rng.normal(size=rows)
    x = rng.normal(size=(rows, len(FEATURES)))
    x[:, :4] += np.column_stack([y, 2 * site, 4 * (site % 2), 2 * age])
    gaps = rng.random((2, rows)) < 0.1
    site, age = np.where(gaps[0], None, np.array(list("abcde"))[site]), np.where(gaps[1], np.nan, age)
    return pd.DataFrame(x, columns=FEATURES).assign(y=y, site=site, age=age)


def train(method, amounts=False, **keywords):
    shared = {"inputs": FEATURES, "label": "y", "confounders": "site,age", "report": False, "quiet": True}
    shared |= {"widths": 16, "steps": 400, "validate_every": 100, "learning_rate": 0.01, "batch_size": 16}
    return cibp_jax.train(table=table(0, 2000, 1, amounts), method=method, **shared | keywords)


def accuracies(model, columns=FEATURES):
    fresh = table(1, 4000, 1), table(1, 4000, -1)
    return [np.mean(model.predict(each[columns])["prediction"].astype(int) == each["y"]) for each in fresh]


def test_plain_takes_the_shortcut():
    like, reversed_ = accuracies(train("plain"))
    assert like > 0.88 and reversed_ < 0.65


@pytest.mark.parametrize(
    ("method", "lowest", "gap"), [("deconfound", 0.8, 0.04), ("reweight", 0.74, 0.1), ("leace", 0.72, 0.1)]
)
def test_it_does_not_and_needs_no_confounders_to_predict(method, lowest, gap):
    like, reversed_ = accuracies(train(method))
    assert min(like, reversed_) > lowest and abs(like - reversed_) < gap


def test_deconfounds_training_alone_removes_most_of_it():
    like, reversed_ = accuracies(train("deconfound", erase=False))
    assert min(like, reversed_) > 0.73


def test_mdn_uses_each_rows_confounders_but_not_its_label():
    model = train("mdn")
    assert min(accuracies(model, [*FEATURES, "site", "age"])) > 0.72
    trained, rows = model.trained["mdn"], table(2, 20, 1)
    site = Variable("site", np.zeros(20), tuple("abcde"))
    young, old = ([site, Variable("age", np.full(20, age))] for age in (-2.0, 2.0))
    scores = [trained.apply(trained.best, rows[FEATURES].to_numpy(np.float32), c)["scores"] for c in (young, old)]
    assert not np.allclose(*scores, atol=1e-3)


def test_deconfound_with_a_continuous_label():
    model, fresh = train("deconfound", amounts=True), table(1, 4000, -1, amounts=True)
    assert np.abs(model.predict(fresh[FEATURES])["prediction"] - fresh["y"]).mean() < 0.62


@pytest.mark.parametrize("method", ["deconfound", "reweight", "leace", "mdn"])
def test_it_asks_for_confounders(method):
    with pytest.raises(cibp_jax.UserError, match="needs --confounders"):
        train(method, confounders=())


def test_deconfound_takes_a_tiny_awkward_table():
    awkward = table(0, 40, 1).assign(x5=1.0, constant=3.0, ward=[f"w{row % 13}" for row in range(40)])
    awkward["y"] = np.where(awkward.index < 3, 5, awkward["y"] + 2)  # 5 is too rare to be in every part of the split.
    keywords = {"inputs": FEATURES, "label": "y", "confounders": "site,age,constant,ward", "steps": 10, "widths": 4}
    model = cibp_jax.train(table=awkward, report=False, quiet=True, validate_every=5, **keywords)
    assert [run.status for run in model.trained["deconfound"].runs] == ["done"] * 3
    assert np.isfinite(model.predict(awkward[FEATURES])["p_5"]).all()
