import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from cibp_jax.api.audit import audit
from cibp_jax.errors import UserError


@pytest.fixture
def table():
    """A model that leans on age, and not on site."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(120), 3)
    y = rng.integers(2, size=120)[patient]
    age = (50 + 8 * y + 10 * rng.normal(size=120)[patient]).round(1)
    logit = 2 * y - 1 + (age - 54) / 8 + 0.7 * rng.normal(size=360)
    columns = {"patient": patient, "y": y, "dx": np.array(["control", "AD"])[y], "age": age, "logit": logit}
    return pd.DataFrame(columns | {"site": rng.choice(list("ABC"), 120)[patient], "score": 1 / (1 + np.exp(-logit))})


def run(table, **keywords):
    defaults = {"label": "y", "prediction": "score", "confounders": ["age"], "group": "patient", "permutations": 199}
    return audit(table, **defaults | keywords)


def test_an_audit_from_a_file_to_a_report(table, tmp_path):
    table.to_csv(tmp_path / "scores.csv", index=False)
    result = run(tmp_path / "scores.csv", confounders="age,site", workdir=tmp_path / "audit")
    saved = json.loads((tmp_path / "audit/audit.json").read_text())
    age, site = saved["confounders"].values()
    assert age["p_value"] == result.p_values["age"] == 1 / 200
    assert result.adjusted_p_values["age"] == pytest.approx(
        2.5 / 200
    )  # Two confounders, and half as much for their pair.
    assert age["dcor2"] > 0.4 > 0.05 > site["dcor2"]
    assert "rises" in age["verdict"]
    assert "does not show that there is none" in site["verdict"]
    whole, matched = (s["balanced_accuracy"]["value"] for s in (saved["scores"], age["matched"]["scores"]))
    assert whole == pytest.approx(balanced_accuracy_score(table.y, table.score >= 0.5))
    assert matched < whole
    assert age["matched"]["imbalance"]["age"]["after"] < 0.1 < age["matched"]["imbalance"]["age"]["before"]
    assert [entry["stratum"] for entry in site["strata"]] == ["A", "B", "C"]
    assert "Confounder: site" in result.report.read_text(encoding="utf-8")
    assert age["verdict"] in result.summary


def test_every_way_to_give_the_same_predictions_gives_the_same_scores(table, tmp_path):
    table = table.assign(
        p_AD=table.score, p_control=1 - table.score, said=np.where(table.score > 0.5, " ad", "Control")
    )
    np.save(tmp_path / "p.npy", table[["p_AD", "p_control"]].to_numpy())
    ways = [
        {"prediction": way}
        for way in (
            "score",
            "p_control",
            "p_control,p_AD",
            "p_*",
            "said",
            table.score,
            list(table.said),
            tmp_path / "p.npy",
        )
    ]
    ways += [{"prediction": "logit", "threshold": 0, "positive": "ad"}]
    ways += [{"prediction": way, "positive": "control"} for way in ("p_*", "said")]
    ways += [{"prediction": way, "positive": "AD"} for way in ("p_*", "said", tmp_path / "p.npy")]
    for way in ways:
        results = run(table, label="dx", **way).results
        assert results["scores"]["accuracy"]["value"] == pytest.approx(np.mean((table.score > 0.5) == table.y)), way
        assert results["confounders"]["age"]["detected"]
        assert (results["confounders"]["age"]["slope"]["value"] > 0) == (results["classes"][1] == "AD")


def test_a_score_for_a_zero_one_label_is_never_turned_round(table):
    results = run(table, prediction=1 - table.score).results
    assert results["scores"]["auc"]["value"] == pytest.approx(1 - roc_auc_score(table.y, table.score))


def test_an_embedding(table, tmp_path):
    embedding = np.random.default_rng(1).normal(size=(360, 8)) + np.outer(table.age / 5, np.arange(8) == 3)
    result = run(table, prediction=embedding, confounders=["age", "site"], workdir=tmp_path)
    assert result.p_values["age"] < 0.01 < result.p_values["site"]
    assert result.results["scores"] is None
    assert result.results["confounders"]["age"]["probe"]["loss"] < 0.5


def test_a_continuous_label_and_several_classes(table, tmp_path):
    noise = np.random.default_rng(1).normal(size=360)
    table = table.assign(guess=table.age + 3 * (table.site == "B") + noise, said=table.site.where(table.age < 60, "A"))
    amounts = run(table, label="age", prediction="guess", confounders=["site", "y"], workdir=tmp_path)
    assert "higher where site is B" in amounts.results["confounders"]["site"]["verdict"]
    assert amounts.p_values["y"] > 0.05
    assert run(table, label="site", prediction="said").p_values["age"] < 0.01


def test_awkward_confounders_are_explained(table, tmp_path):
    table = table.assign(
        same=table.dx, constant=1, apart=100 * table.y + table.age, many=[f"s{p % 50}" for p in table.patient]
    )
    table.loc[:5, "age"] = np.nan
    table.loc[0, "site"] = "lonely"
    result = run(table, confounders="age,site,same,constant,apart,many", workdir=tmp_path)
    findings = result.results["confounders"]
    assert findings["age"]["rows"] == 354
    assert result.results["rows"] == 360
    assert [name for name, p in result.p_values.items() if math.isnan(p)] == ["same", "constant"]
    assert "cannot be separated" in findings["same"]["verdict"]
    assert "cannot be separated" in findings["apart"]["verdict"]
    assert findings["apart"]["matched"]["rows"] == 0
    assert "cannot be tested" in findings["constant"]["verdict"]


@pytest.mark.parametrize(
    ("rows", "words"), [(10, "cannot be tested"), (18, "cannot be tested"), (54, "even a strong effect can be missed")]
)
def test_a_tiny_table_clears_nothing(table, rows, words, tmp_path):
    tiny = table.iloc[:rows].assign(y=np.arange(rows) // 3 % 2, score=np.random.default_rng(0).random(rows))
    assert words in str(run(tiny, workdir=tmp_path))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"prediction": "scroe"}, "--prediction column 'scroe'. Did you mean 'score'"),
        ({"prediction": "y"}, "--prediction and is also --label"),
        ({"prediction": None}, "Pass --prediction"),
        ({"prediction": np.zeros((5, 2))}, "5 rows, but the table has 360"),
        ({"prediction": np.r_[0.3, np.nan, np.linspace(0, 1, 358)]}, "missing in row 2"),
        ({"prediction": "site", "label": "dx"}, "not a class of 'dx'"),
        ({"prediction": "absent.npy"}, "--prediction=absent.npy"),
        ({"confounders": []}, "Pass --confounders"),
        ({"confunders": "age"}, "Did you mean 'confounders'"),
        ({"label": "dx", "positive": "MCI"}, "--positive"),
        ({"label": "site", "threshold": 0.2}, "--threshold"),
    ],
)
def test_mistakes_are_named(table, keywords, message):
    with pytest.raises(UserError, match=message):
        run(table, **keywords)


def test_a_training_workdir_is_left_alone(table, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match="overwrite"):
        run(table, workdir=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_an_audit_needs_neither_jax_nor_matplotlib():
    code = "import sys, cibp_jax.api.audit; sys.exit('jax' in sys.modules or 'matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_output_of_predict_is_audited_as_it_is(table, tmp_path):
    predicted = np.where(table.score > 0.5, "AD", "control")
    output = pd.DataFrame({"prediction": predicted, "p_AD": table.score, "p_control": 1 - table.score})
    output.to_csv(tmp_path / "predictions.csv", index=False)
    expected = run(table.join(output), label="dx", prediction="p_AD,p_control")
    for source in (output, str(tmp_path / "predictions.csv")):
        result = run(table, label="dx", prediction=source)
        assert "class probabilities" in result.results["notes"][-1]
        assert result.dcor2 == pytest.approx(expected.dcor2)
    with pytest.raises(UserError, match="--prediction has 360 rows but the table has 90"):
        run(table[:90], label="dx", prediction=tmp_path / "predictions.csv")


def test_a_perfect_score_claims_no_interval(table):
    result = run(table[:30].assign(called=table.y), prediction="called")
    assert result.results["scores"]["accuracy"] == {"value": 1, "low": None, "high": None}
    assert "Balanced accuracy is 1.000." in str(result)


def test_two_rows_do_not_show_that_a_confounder_equals_the_label(table):
    sparse = table.assign(age=table.age[table.drop_duplicates("y").index])
    verdict = run(sparse).results["confounders"]["age"]["verdict"]
    assert "too few of these rows: 2" in verdict
    assert "equals the label" not in verdict
