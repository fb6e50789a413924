"""Several labels in one job."""

import json

import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax.api.study import by_label
from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset
from cibp_jax.data.splits import make_folds

RNG, ROWS = np.random.default_rng(0), np.arange(240)
X = RNG.normal(size=(240, 4))
TABLE = (
    pd.DataFrame(X)
    .add_prefix("f")
    .assign(
        scan=[f"s{row}" for row in ROWS],
        patient=ROWS // 2,
        site=np.array(["a", "b", "c"])[ROWS // 2 % 3],
        mass=np.where(ROWS % 5 == 0, np.nan, X[:, 0] > 0),
        size=3 * X[:, 1] + X[:, 3] + 50,
        **{"grade, left": np.where(ROWS // 2 % 3 == 0, None, np.where(X[:, 2] > 0, "high", "low"))},
    )
)
LABELS = ["mass", "size", "grade, left"]
DATA = {"inputs": "*", "label": ",".join(LABELS), "group": "patient", "id": "scan"}
FLAGS = {**DATA, "holdout": "site", "method": "linear", "quiet": True}
PREDICTED = ["prediction_mass", "p_mass", "prediction_size", "prediction_grade, left"]
PREDICTED += ["p_grade, left_high", "p_grade, left_low"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    TABLE.to_csv(folder / "table.csv", index=False)
    cibp_jax.train(table=folder / "table.csv", workdir=folder / "run", report=False, **FLAGS)
    cibp_jax.report(folder / "run")
    return cibp_jax.load(folder / "run")


def test_every_row_is_predicted_out_of_fold_whether_or_not_its_label_is_known(model):
    saved, predicted = pd.read_csv(model.workdir / "predictions.csv"), model.predict(TABLE)
    assert list(saved) == ["scan", "fold", *LABELS, *PREDICTED] and list(predicted) == ["scan", *PREDICTED]
    pd.testing.assert_frame_equal(saved[["scan", *LABELS]], TABLE[["scan", *LABELS]], check_dtype=False)
    pd.testing.assert_frame_equal(saved[list(predicted)], predicted, check_dtype=False, atol=1e-5)
    assert saved.fold.equals(TABLE.site)
    by_fold = np.array([model.by_label["mass"].predict(TABLE, run=run).p_1 for run in range(3)])
    np.testing.assert_allclose(predicted.p_mass, by_fold[ROWS // 2 % 3, ROWS], atol=1e-6)
    assert np.mean((predicted.p_mass > 0.5) == (X[:, 0] > 0)) > 0.9
    assert np.mean((predicted["prediction_grade, left"] == "high") == (X[:, 2] > 0)) > 0.9


def test_each_label_is_scored_where_it_is_known_and_leads_the_one_report(model):
    page = (model.workdir / "report.html").read_text()
    assert list(model.metrics["labels"]) == LABELS and len(list(model.workdir.rglob("*.html"))) == 1
    for label, metrics in model.metrics["labels"].items():
        assert metrics["methods"]["linear"]["performance"]["tests"]["test"]["rows"] == TABLE[label].count()
        assert metrics["data"]["spec"]["channels"] == ["f0", "f1", "f2", "f3"]
        assert page.index(f"linear predicts {label} ") < page.index('<details class="section">')
        assert any(line.startswith(f"linear predicts {label} ") for line in model.summary)


def test_codes_lie_side_by_side(model, tmp_path):
    codes = model.encode(TABLE, output=tmp_path / "codes.csv")
    own = [each.encode(TABLE)["features"] for each in model.by_label.values()]
    np.testing.assert_array_equal(codes["features"], np.hstack(own))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "codes.csv").feature_size_f1, codes["features_size"][:, 1], 1e-5)


def test_it_resumes_and_refuses_other_labels(model):
    saved = {path: path.stat().st_mtime_ns for path in model.workdir.rglob("final/*")}
    before = (model.workdir / "predictions.csv").read_text()
    (model.workdir / "predictions.csv").unlink()
    job = {**FLAGS, "table": model.config["data"]["table"], "workdir": model.workdir}
    cibp_jax.train(**job | {"label": LABELS})
    assert len(saved) == 3 and saved == {path: path.stat().st_mtime_ns for path in saved}
    assert (model.workdir / "predictions.csv").read_text() == before
    with pytest.raises(cibp_jax.UserError, match=r"differs in its .*label"):
        cibp_jax.train(**job | {"label": "mass,size"})
    with pytest.raises(cibp_jax.UserError, match="overwrite"):
        model.predict(TABLE, output=model.workdir / "labels/mass/predictions.csv")
    assert json.loads((model.workdir / "config.json").read_text())["labels"] == LABELS


@pytest.mark.parametrize("folds", [None, 3])
def test_labels_share_a_split_that_deals_a_rare_one_evenly(folds):
    table = TABLE.assign(rare=(ROWS % 40 == 1) * 1)
    dataset = load_dataset(DataOptions(table=table, **DATA | {"label": ["mass", "rare"], "inputs": "f*"}))
    shared = make_folds(dataset, folds, 0)
    for own, own_folds in by_label(dataset, shared):
        known = np.flatnonzero(table[own.label.name].notna())
        for fold, whole in zip(own_folds, shared, strict=True):
            assert set(fold.train) == set(whole.train) & set(known) and set(fold.val) == set(whole.val) & set(known)
            assert not set(table.patient[fold.train]) & set(table.patient[whole.tests["test"]])
            assert table.rare[fold.tests["test"]].sum() == (2 if folds else 1)


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({}, {"label": "mass,Mass"}, "--label names 'mass' more than once"),
        ({}, {"label": "mass,sise"}, "Did you mean 'size'"),
        ({}, {"inputs": "f0,size"}, "'size' is in --inputs and is also --label"),
        ({"mass": TABLE.mass.replace(0, np.nan)}, {}, "A blank means unknown"),
        ({"mass": TABLE.mass.fillna(-1)}, {}, "'mass' is -1 in .*--missing=-1"),
        ({"mass": TABLE.mass.where(TABLE.site == "a")}, {}, "blank in all training rows while a is held out"),
        ({"site": TABLE.site.mask(ROWS < 4, "-9999")}, {"holdout": None, "confounders": "site"}, "--missing=-9999"),
        ({"site": TABLE.site.mask(ROWS < 4, "#REF!")}, {}, "'site' is #REF! in rows 1"),
        ({"grade, left_low": ROWS % 2}, {"label": "grade, left,grade, left_low"}, "would share the column"),
    ],
)
def test_mistakes_are_named(columns, flags, message):
    with pytest.raises(cibp_jax.UserError, match=message):
        cibp_jax.train(table=TABLE.assign(**columns), **FLAGS | flags)


def test_a_name_with_a_comma_is_one_label_and_an_audit_takes_only_one():
    dataset = load_dataset(DataOptions(table=TABLE.dropna(), **DATA | {"label": "grade, left"}))
    assert dataset.label.levels == ("high", "low") and not dataset.labels
    with pytest.raises(cibp_jax.UserError, match="an audit takes one label"):
        cibp_jax.audit(TABLE, label="mass,size", prediction="f0", confounders="site", group="patient")
