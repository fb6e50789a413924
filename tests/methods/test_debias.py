import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

import cibp_jax
from cibp_jax.methods.debias import pays
from cibp_jax.statistics.discriminant import fit_discriminant
from cibp_jax.training.guesses import Guesser
from tests.engine import tiny
from tests.methods.test_extreme_association import held_of, tied

COLUMNS = ["x0", "x1", "x2", "x3"]


def table(seed, rows, agreement, evidence=1.0):
    """x0 shows the site, which agrees with the label. The other columns are evidence: 96% right, by default."""
    rng = np.random.default_rng(seed)
    y = rng.choice([-1, 1], rows)
    site = np.where(rng.random(rows) < agreement, y, -y)
    x = np.column_stack([site + 0.1 * rng.normal(size=rows), evidence * y[:, None] + rng.normal(size=(rows, 3))])
    return pd.DataFrame(x, columns=COLUMNS).assign(y=y, site=site)


def train(table, **changes):
    keywords = {"inputs": COLUMNS, "method": "debias", "confounders": (), "widths": 8, "batch_size": 32}
    model = tiny.train(table=table, steps=300, validate_every=150, learning_rate=0.01, **keywords | changes)
    trained = model.trained["debias"]
    return model, trained.candidates(trained.best)


def test_it_finds_an_unrecorded_shortcut_names_it_and_reloads(tmp_path):
    _, (delivered, _) = train(table(0, 4000, 0.97), workdir=tmp_path)
    fresh = table(1, 2000, 0)
    predicted = cibp_jax.load(tmp_path).predict(fresh)["prediction"].astype(int)
    assert np.mean(predicted == fresh["y"]) > 0.88  # The best rule for rows like the training rows gets 0.77.
    assert delivered.name.startswith("the network trained against") and delivered.weight == 1


def test_it_falls_back_where_nothing_else_predicts_the_label_and_never_reads_the_confounders():
    rows = table(0, 4000, 0.97, evidence=0)
    (model, (delivered, second)), (told, _) = train(rows), train(rows, confounders="site")
    assert (delivered.name, delivered.weight, second.weight) == ("the plain network", 1, 0)
    assert np.mean(model.predict(rows)["prediction"].astype(int) == rows["y"]) > 0.96
    tiny.assert_identical(tiny.results(model), tiny.results(told))


@pytest.mark.parametrize(
    ("rows", "plain", "debiased", "expected"),
    [
        (10, (0.5, 0.0), (0.3, 0.08), True),  # A shortcut, with few rows against it.
        (100, (0.02, 0.02), (0.02, 0.02), False),  # The plain network does not fail.
        (10, (1.0, 0.0), (0.8, 0.2), False),  # Wrong labels.
        (200, (0.4, 0.03), (0.3, 0.15), False),  # Hard rows.
    ],
)
def test_the_verdict_from_error_rates_against_the_guess_and_with_it(rows, plain, debiased, expected):
    def errors(rates):
        return (
            np.concatenate([np.arange(n) < round(rate * n) for n, rate in zip((rows, 500), rates, strict=True)]) * 1.0
        )

    assert pays(errors(plain), errors(debiased), np.arange(rows + 500) < rows, 0.5) == expected


def used(y, x):
    held, problem = held_of(y, y, x)
    return {key for key, guess in Guesser(problem).guesses(held).items() if guess["used"]}


def test_strong_evidence_that_errs_only_near_its_threshold_is_no_shortcut():
    rows = table(0, 2000, 0.5, evidence=1.5)
    assert not used((rows["y"] > 0).to_numpy(int), rows[COLUMNS].to_numpy())


def test_an_amount_has_shortcuts_too():
    rows = table(0, 2000, 0.95)
    assert used((rows["y"] * np.random.default_rng(1).uniform(1, 2, 2000)).to_numpy(), rows[COLUMNS].to_numpy())


@pytest.mark.parametrize(("shortcut", "cue"), [("mark", "marks"), ("tint", "channels"), ("blur", "texture")])
def test_each_kind_of_shortcut_in_pictures_has_its_cue(shortcut, cue):
    y, c = tied(600, 0.95)
    x = np.random.default_rng(1).normal(size=(600, 12, 12, 3))
    if shortcut == "mark":
        x[np.arange(600), c, :2] = 4
    elif shortcut == "tint":
        x += np.eye(3)[c][:, None, None]
    else:
        x = np.array([gaussian_filter(each, 0.6 * level, axes=(0, 1)) for each, level in zip(x, c, strict=True)])
    assert cue in used(y, x)


def test_untrimmed_the_discriminant_is_scikit_learns():
    rng = np.random.default_rng(0)
    y = np.arange(6000) % 3
    x = (rng.normal(size=(6000, 1, 2)) @ (np.eye(2) + 0.3 * rng.normal(size=(3, 2, 2)))[y])[:, 0] + y[:, None]
    odds = np.exp(fit_discriminant(x, y, 3, trims=0).scores(x))
    expected = QuadraticDiscriminantAnalysis().fit(x, y).predict_proba(x)
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), expected, atol=0.02)
