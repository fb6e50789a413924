"""An audit that is given the inputs, in which an unrecorded machine leaves a mark."""

import json

import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax import UserError

ROWS = 300
ROLES = {"label": "ill", "prediction": "score", "group": "patient", "permutations": 199}


def study(leaning, seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.integers(2, size=ROWS)
    machine, larger = ill ^ (rng.random(ROWS) < 0.25), rng.integers(2, size=ROWS)
    x = rng.normal(size=(ROWS, 16))
    x[:, 0] += 2 * ill
    x[:, 1:4] += 4 * machine[:, None]
    x[:, 4:12] += 4 * larger[:, None]  # A larger factor, which the model ignores.
    columns = {"scan_id": np.arange(ROWS) + 500, "patient": np.arange(ROWS) // 2, "ill": ill}
    score = ill + leaning * machine + rng.normal(size=ROWS) / 3
    return pd.DataFrame(columns | {"score": score, "room": np.where(machine, "<b>a", "b")}), x, machine


def test_the_shortcut_comes_first_with_its_failing_slices(tmp_path):
    table, x, machine = study(leaning=2)
    result = cibp_jax.audit(table, **ROLES, inputs=x.reshape(ROWS, 4, 4, 1), workdir=tmp_path)
    written = pd.read_csv(tmp_path / "factors.csv")
    assert written["scan_id"].equals(table["scan_id"])
    assert abs(np.corrcoef(written["factor_0"], machine)[0, 1]) > 0.97
    search = result.findings.unrecorded
    assert [factor.detected for factor in search.factors.values()][:2] == [True, False]
    assert list(search.factors["factor_0"].described_by) == ["room"]
    assert search.searched_rows + search.tested_rows == ROWS
    assert {found.label for found in search.slices} == {"0", "1"}
    for found in search.slices:
        assert found.error > 0.8 > 0.1 > found.others_error
        assert (machine != table["ill"])[found.examples].all()
    html = (tmp_path / "report.html").read_text()
    assert "Where factor_0 shows" in html and "Some of its mistakes" in html and "<b>a" not in html
    assert json.loads((tmp_path / "audit.json").read_text())["confounders"] == {}
    assert "depends on factor_0" in repr(result)


def test_a_glob_of_features_with_gaps_leaves_the_prediction_out(tmp_path):
    table, x, _ = study(leaning=0)
    x[::9, 2] = np.nan
    table = table.drop(columns="room").join(pd.DataFrame(x).add_prefix("x")).assign(score=lambda t: 9 * t["score"])
    result = cibp_jax.audit(table, **ROLES, inputs="*", workdir=tmp_path)
    factors = result.findings.unrecorded.factors
    assert sum(factor.is_switch for factor in factors.values()) == 2
    assert not any(factor.detected for factor in factors.values())
    assert any("'score' (--prediction)" in note for note in result.findings.notes)


def test_the_order_of_rows_and_the_units_do_not_matter():
    table, x, _ = study(leaning=1)
    order = np.random.default_rng(0).permutation(ROWS)
    first = cibp_jax.audit(table, **ROLES, inputs=x, confounders="room")
    second = cibp_jax.audit(table.iloc[order], **ROLES, inputs=x[order] * np.logspace(-3, 3, 16))
    pd.testing.assert_frame_equal(first.factors, second.factors.sort_index(), atol=1e-3)
    assert first.p_values["room"] < 0.01


def test_inputs_with_no_factor_still_give_a_row_for_each_row(tmp_path):
    table = study(leaning=0)[0].drop(columns="scan_id")
    noise = np.random.default_rng(1).normal(size=(ROWS, 20))
    assert "No stable factor" in repr(cibp_jax.audit(table, **ROLES, inputs=noise, workdir=tmp_path))
    assert len(pd.read_csv(tmp_path / "factors.csv")) == ROWS


def test_mistakes_are_named(tmp_path):
    table, x, _ = study(leaning=0)
    (tmp_path / "factors.csv").write_text("mine")
    for words, rows, more in [
        ("--confounders.*--inputs", ROWS, {}),
        ("--backbone is for --inputs", ROWS, {"confounders": "room", "backbone": "none"}),
        ("--input_shape does not apply", ROWS, {"inputs": x, "input_shape": "8,8"}),
        ("needs 50 rows", 30, {"inputs": x[:30]}),
        ("299", ROWS, {"inputs": x[1:]}),
        ("holds other results", ROWS, {"inputs": x, "workdir": tmp_path}),
    ]:
        with pytest.raises(UserError, match=words):
            cibp_jax.audit(table[:rows], **ROLES, **more)


def test_of_several_labels_predictions_it_takes_its_own():
    table = study(leaning=2)[0]
    chance = 1 / (1 + np.exp(1.5 - table.pop("score")))
    several = pd.DataFrame(
        {"prediction_other": 0, "p_other": 0.1, "prediction_ill": 1 * (chance > 0.5), "p_ill": chance}
    )
    roles = ROLES | {"confounders": "room"}
    picked, alone = (cibp_jax.audit(table, **roles | {"prediction": each}) for each in (several, chance))
    assert picked.findings.scores == alone.findings.scores
