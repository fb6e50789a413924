import json

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cibp_jax
from cibp_jax.api.own_network import signature_of
from cibp_jax.api.study import read_study
from cibp_jax.config.data import DataOptions
from cibp_jax.engine.workdir import Workdir

RNG, ROWS = np.random.default_rng(0), np.arange(120)
FEATURES = pd.DataFrame(RNG.normal(size=(120, 6))).add_prefix("f")
FEATURES = FEATURES.mask(RNG.random(FEATURES.shape) < 0.05)
SITE = ROWS % 3
TABLE = FEATURES.assign(scan=[f"{row:04}" for row in ROWS], site=SITE, y=(RNG.random(120) < 0.1 + 0.2 * SITE) * 1)
FLAGS = {"inputs": "f*", "label": "y", "id": "scan", "holdout": "site", "method": "plain", "steps": 40}
FLAGS |= {"quiet": True, "report": False}

pytestmark = pytest.mark.filterwarnings("ignore:.*are missing")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cibp_jax.train(table=TABLE, workdir=tmp_path_factory.mktemp("run"), **FLAGS)


def test_a_tested_row_gets_its_own_folds_model_and_a_new_row_the_mean(model):
    by_fold = np.array([model.predict(TABLE, run=fold).p_1 for fold in range(3)])
    predicted = cibp_jax.load(model.workdir).predict(TABLE)
    np.testing.assert_allclose(predicted.p_1, by_fold[SITE, ROWS], atol=1e-6)
    new = TABLE.assign(f0=TABLE.f0.fillna(0) + 1e-3)
    np.testing.assert_allclose(model.predict(new).p_1, by_fold.mean(0), atol=0.01)
    assert np.abs(by_fold.mean(0) - predicted.p_1).max() > 0.05


def test_a_class_is_decided_against_its_share_of_the_folds_training_rows(model):
    predicted = model.predict(TABLE)
    _, folds = read_study(DataOptions.pick({"table": TABLE, **FLAGS}), model.files, model.config)
    for site, fold in enumerate(folds):
        own = predicted[site == SITE]
        assert own.prediction.tolist() == (own.p_1 > TABLE.y[fold.train].mean()).tolist()


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(ROWS.tolist()), min_size=1, unique=True), st.permutations(list(TABLE)))
def test_predictions_follow_their_rows_in_any_order_of_rows_and_columns(model, rows, columns):
    expected = model.predict(TABLE).loc[rows]
    assert expected.scan.tolist() == TABLE.scan[rows].tolist()
    pd.testing.assert_frame_equal(model.predict(TABLE.loc[rows, columns]), expected, atol=1e-6)
    joined = model.predict(TABLE.loc[rows, ["scan"]], TABLE.loc[sorted(rows), columns].reset_index(drop=True))
    pd.testing.assert_frame_equal(joined, expected, atol=1e-6)


def test_a_folds_model_depends_neither_on_units_nor_on_its_held_out_site(model):
    units = TABLE.assign(f0=1e4 * TABLE.f0 + 500, f1=TABLE.f1 / 1e3)
    other = units.assign(f2=units.f2.mask(SITE == 0, 3 * units.f2 + 1), y=units.y.mask(SITE == 0, 1 - units.y))
    again = cibp_jax.train(table=other, **FLAGS)
    pd.testing.assert_frame_equal(again.predict(units, run=0), model.predict(TABLE, run=0), atol=1e-3)


def test_a_format_1_workdir_reads_its_data_as_it_first_did(model, tmp_path):
    table = pd.DataFrame(
        {"patient_id": ROWS // 2, "y": ROWS // 2 % 2, "site": ROWS % 20, "gene": ["Aa", "aa", "aa"] * 40}
    )
    features = pd.DataFrame({"patient_id": ROWS[::-1], "n": ROWS % 60, "f": np.tile([-9999, *RNG.normal(size=59)], 2)})
    options = DataOptions(table=table, inputs=features, label="y", confounders=("site", "gene"))
    saved = json.loads(json.dumps(model.config)) | {"format_version": 1}
    saved["problem"]["spec"]["channels"] = ["n", "f"]
    saved["problem"]["confounders"] = [["site", 0, 1, None], ["gene", 1, 2, ["aa"]]]
    dataset, _ = read_study(options, Workdir(tmp_path), saved)
    np.testing.assert_array_equal(dataset.inputs, features[["n", "f"]].astype(np.float32))
    np.testing.assert_array_equal(dataset.groups, ROWS)
    assert [each.levels for each in dataset.confounders] == [None, ("aa",)]
    with pytest.raises(cibp_jax.UserError, match="--group=patient_id"):
        read_study(options, Workdir(tmp_path), None)


def test_modules_of_one_name_differ_by_their_shapes_or_what_they_compute():
    def signature(width=4, activation=nn.relu):
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x, train):
                return activation(nn.BatchNorm(not train)(nn.Dense(width)(x)))

        return signature_of(Net(), (6,))

    assert signature().matches(signature())
    assert not signature().matches(signature(width=5)) and not signature().matches(signature(activation=nn.gelu))
