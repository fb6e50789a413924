import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cibp_jax
from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.errors import UserError
from cibp_jax.experiments.bone_age import gaps_by_span
from cibp_jax.experiments.common.group_map import group_map
from cibp_jax.experiments.common.publish import publish
from cibp_jax.experiments.common.significance import against
from cibp_jax.experiments.ecg import reconstruction_errors
from cibp_jax.reporting.page import Section, Table, Text


def test_seeds_are_compared_by_welchs_test_with_holms_correction():
    samples = {"ours": [0.9, 0.91, 0.93], "far": [0.7, 0.72, 0.75, 0.71], "near": [0.85, 0.9, 0.88], "one": [0.5]}
    raw = {name: stats.ttest_ind(samples["ours"], samples[name], equal_var=False).pvalue for name in ("far", "near")}
    assert against("ours", samples) == pytest.approx(
        {"far": 2 * raw["far"], "near": raw["near"], "one": np.nan}, nan_ok=True
    )
    assert np.isnan(against("a", {"a": [1, 1], "b": [0, 0]})["b"])


def test_reconstruction_errors_separate_the_stimulus_from_the_beat():
    decoded = np.zeros((4, 110, 2))
    decoded[0, 9, 0], decoded[3, 0, 1], decoded[1, 10, 0] = 2, 4, 6
    errors = reconstruction_errors(np.zeros_like(decoded), decoded, np.array([False, False, True, True]))
    assert list(errors.values()) == [14, 5, 2, 8]


def test_the_gap_between_the_sexes_is_taken_at_one_age():
    # The error depends on age alone below 50 months, where the girls are the younger; above it, on sex too.
    rows = [(10, "F", 5)] * 9 + [(10, "M", 5)] * 3 + [(30, "F", -5)] * 3 + [(30, "M", -5)] * 9
    rows += [(60, "F", 0)] * 3 + [(60, "M", 4)] * 3 + [(200, "M", 50)] * 5
    spans = gaps_by_span(pd.DataFrame(rows, columns=["boneage", "sex", "error"]))
    assert spans["gap"].to_dict() == {12.5: 0, 37.5: 0, 62.5: 4}


def test_the_group_map_finds_a_planted_difference_and_not_a_covariate():
    rng = np.random.default_rng(0)
    second = np.arange(60) % 2
    age = rng.normal(2 * second)[:, None]
    volumes = rng.normal(100, 5, (60, 10, 10, 10))
    volumes[:, 1:3, 1:3, 1:3] += 15 * second[:, None, None, None]
    volumes[:, 6:9, 6:9, 6:9] += 15 * age[..., None, None]
    found = group_map(volumes, second, age, fwhm_voxels=1, permutations=200)
    assert found.significant[1:3, 1:3, 1:3].all() and (found.t[1:3, 1:3, 1:3] > 0).all()
    assert not found.significant[4:, 4:, 4:].any()


@pytest.mark.parametrize("stand_in", [None, "Other patients."])
def test_the_papers_numbers_lead_only_when_they_are_comparable(stand_in, tmp_path):
    result = publish(
        "study",
        ReproduceOptions(workdir=tmp_path),
        title="Study",
        about=["What was done."],
        sections=[Section("Ours", [Text("our number")])],
        ours={"score": np.float32(0.5), "p": np.nan},
        summary=["Done."],
        paper=[Table("Table 1.", ["Model", "Score"], [["CNN", "their number"]])],
        stand_in=stand_in,
    )
    html, saved = result.report.read_text(), json.loads((tmp_path / "results.json").read_text())
    assert saved["ours"] == {"score": 0.5, "p": None}
    assert saved["paper"] == {"Table 1.": [{"Model": "CNN", "Score": "their number"}]}
    assert saved["comparable_with_paper"] == (html.index("their number") < html.index("our number")) == (not stand_in)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("blob", {}, "Did you mean 'blobs'"),
        ("catalog", {}, "Unknown experiment"),
        ("blobs", {"seed_s": 2}, "Did you mean 'seeds'"),
        ("blobs", {"workdir": None}, "needs --workdir"),
        ("blobs", {"table": "mine.csv"}, "applies to the experiment ecg"),
        ("ecg", {"inputs": "beats.npy"}, "needs --table"),
        ("ecg", {}, "--data_dir"),
        ("bone_age", {}, "--simulate"),
    ],
)
def test_mistakes_in_reproduce_are_named(name, keywords, message, tmp_path):
    with pytest.raises(UserError, match=message):
        cibp_jax.reproduce(name, **{"workdir": tmp_path, **keywords})


def test_another_report_is_never_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match="something else"):
        cibp_jax.reproduce("blobs", workdir=tmp_path)
    (tmp_path / "results.json").write_text('{"experiment": "mri"}')
    with pytest.raises(UserError, match="results of mri"):
        cibp_jax.reproduce("blobs", workdir=tmp_path)


def test_prepare_builds_a_set_from_its_download(data_dir, tmp_path, capsys):
    assert cibp_jax.prepare("ixi", download_dir=data_dir / "ixi_t1" / "raw", output_dir=tmp_path) == tmp_path
    assert len(pd.read_csv(tmp_path / "subjects.csv")) == 3 and "Wrote 3 volumes" in capsys.readouterr().err
    with pytest.raises(UserError, match="Did you mean 'ptbxl'"):
        cibp_jax.prepare("ptb-xl")
    with pytest.raises(UserError, match="--output_dir"):
        cibp_jax.prepare("ptbxl", download_dir=tmp_path)
