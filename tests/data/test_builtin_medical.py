import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin.artefacts import KINDS, PACING_STIMULUS, add_artefact
from cibp_jax.data.builtin.bone_age_simulation import simulate_bone_age
from cibp_jax.data.builtin.catalog import load_builtin
from cibp_jax.data.builtin.ixi_download import prepare_ixi
from cibp_jax.data.builtin.ptbxl_download import prepare_ptbxl
from cibp_jax.errors import UserError


def load(name, data_dir, *data_option, **keywords):
    return load_builtin(DataOptions(dataset=name, data_dir=data_dir, data_option=data_option, **keywords))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CIBP_CACHE_DIR", str(tmp_path / "cache"))


def test_ptbxl_is_in_millivolts_and_split_by_patient(data_dir):
    data = load("ptbxl", data_dir)
    assert data.inputs.shape[1:] == (100, 12) and data.inputs.dtype == np.float32
    assert (data.spec.sampling_rate, data.spec.channels[:3]) == (100, ("I", "II", "III"))
    assert 0.5 < np.median(np.abs(data.inputs).max(axis=(1, 2))) < 3
    # Einthoven's law: II = I + III.
    assert np.median(np.abs(data.inputs[..., 1] - data.inputs[..., 0] - data.inputs[..., 2])) < 0.01
    assert pd.Series(data.split).groupby(data.groups).nunique().max() == 1
    assert set(data.table["strat_fold"][data.split == "test"]) == {9, 10}


def test_pacing_goes_in_front_of_whole_records_and_agrees_with_the_label_until_test(data_dir):
    clean = load("ptbxl", data_dir)
    data = load("ptbxl", data_dir / "ptbxl", "artefact=pacing", "agreement=0.95", confounders="artefact")
    present = data.confounders[0].values == 1
    np.testing.assert_array_equal(data.inputs[:, 10:], clean.inputs)
    np.testing.assert_array_equal(data.inputs[:, :10, 7], present[:, None] * PACING_STIMULUS)
    assert data.table.groupby("ecg_id")["artefact"].nunique().max() == 1
    shares = pd.Series(present == data.label.values).groupby(data.split).mean()
    np.testing.assert_allclose(shares[["train", "val", "test"]], [0.95, 0.95, 0.5], atol=0.01)
    oracle = load("ptbxl", data_dir, "artefact=pacing")
    np.testing.assert_array_equal(oracle.inputs[oracle.split == "test"], data.inputs[data.split == "test"])
    with pytest.raises(UserError, match="two classes"):
        load("ptbxl", data_dir, "artefact=pacing", "agreement=0.95", label="device")


@pytest.mark.parametrize("kind", KINDS)
def test_an_artefact_changes_only_its_own_rows(kind):
    beats = np.random.default_rng(0).normal(size=(6, 100, 12)).astype(np.float32)
    present = np.arange(6) % 2 == 0
    changed, bare = (add_artefact(beats, kind, present, 100, strength, seed=0) for strength in (1, 0))
    assert changed.dtype == np.float32
    np.testing.assert_array_equal(bare[:, -100:], beats)
    np.testing.assert_array_equal(np.abs(changed - bare).max(axis=(1, 2)) > 0.05, present)


def test_a_ptbxl_download_gives_the_published_beats(data_dir, tmp_path):
    prepare_ptbxl(data_dir / "ptbxl" / "raw", tmp_path / "beats")
    ours, published = load("ptbxl", tmp_path / "beats"), load("ptbxl", data_dir)
    rows = published.table["ecg_id"].isin(ours.table["ecg_id"])
    assert len(ours) == 50
    np.testing.assert_allclose(ours.inputs, published.inputs[rows], atol=0.0051)
    expected = published.table.loc[rows, ours.table.columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(ours.table, expected, check_dtype=False)


def test_a_partial_download_in_physionets_layout_is_prepared_once(data_dir, tmp_path):
    raw, download = data_dir / "ptbxl" / "raw", tmp_path / "download"
    (download / "records100" / "00000").mkdir(parents=True)
    for path in raw.iterdir():
        if not path.name.startswith("00096"):
            shutil.copyfile(path, download / ("" if path.suffix == ".csv" else "records100/00000") / path.name)
    data = load("ptbxl", download)
    assert len(data) == 45 and "Left out 1 PTB-XL record(s) that are not in the download." in data.notes
    assert not list(download.rglob("beats.*"))
    (cached,) = (tmp_path / "cache").rglob("beats.npz")
    written = cached.stat().st_mtime_ns
    np.testing.assert_array_equal(load("ptbxl", download).inputs, data.inputs)
    assert cached.stat().st_mtime_ns == written


def test_the_ixi_sets_have_their_roles(data_dir):
    volumes, table = load("ixi_t1", data_dir), load("ixi_fs", data_dir)
    assert volumes.inputs.shape[1:] == (32, 32, 32, 1)
    assert (volumes.label.levels, volumes.confounders[0].name) == (("F", "M"), "brain_ml")
    assert np.corrcoef(volumes.label.values, volumes.confounders[0].values)[0, 1] > 0.5
    assert (table.label.name, [variable.name for variable in table.confounders]) == ("age", ["site", "sex"])
    np.testing.assert_allclose(table.inputs, table.table[list(table.spec.channels)], rtol=1e-6)


def test_stripped_ixi_scans_give_the_published_volumes(data_dir, tmp_path):
    prepare_ixi(data_dir / "ixi_t1" / "raw", tmp_path)
    ours, published = load("ixi_t1", tmp_path), load("ixi_t1", data_dir)
    pd.testing.assert_frame_equal(ours.table, published.table[:3], rtol=0.005)
    assert np.abs(ours.inputs.astype(int) - published.inputs[:3]).mean() < 1


def test_whole_heads_are_measured_as_heads(tmp_path):
    rng = np.random.default_rng(0)
    distance = np.linalg.norm((np.indices((64, 64, 64)) - 31.5) * 3, axis=0)
    for number, radius in ((2, 55), (3, 60), (4, 60)):
        # A bright scalp, a dark skull and a grey brain.
        head = np.select([distance < radius - 12, distance < radius - 7, distance < radius], [500, 0, 900])
        scan = nibabel.Nifti1Image((head + rng.uniform(0, 20, head.shape)).astype(np.float32), np.diag([-3, 3, 3, 1]))
        nibabel.save(scan, tmp_path / f"IXI00{number}-Guys-0828-T1.nii")
    with pytest.raises(UserError, match=r"no IXI\.xls"):
        prepare_ixi(tmp_path, tmp_path / "out")
    (tmp_path / "IXI.csv").write_text('IXI_ID,"SEX_ID (1=m, 2=f)",AGE\n2,2,35.8\n2,2,35.8\n3,1,40\n4,1,50\n4,2,50\n')
    lines = prepare_ixi(tmp_path, tmp_path / "out")
    data = load("ixi_t1", tmp_path / "out")
    assert "Left out 1 scan" in lines[1] and "whole heads" in lines[2]
    assert data.confounders[0].name == "head_ml" and list(data.table["sex"]) == ["F", "M"]
    np.testing.assert_allclose(np.cbrt(data.table["head_ml"] * 1000 * 3 / 4 / np.pi), [55, 60], atol=2.5)


def test_simulated_hands_load_in_the_rsna_layouts(tmp_path):
    folder = simulate_bone_age(tmp_path / "bone_age", rows=120)
    data = load("bone_age", tmp_path, "size=32")
    assert data.inputs.shape == (120, 32, 32, 1) and (data.split == "test").sum() == 30
    assert pd.crosstab(data.split, data.table["sex"]).min(axis=None) >= 10
    assert any("simulated" in note for note in data.notes)
    with Image.open(folder / "boneage-training-dataset" / "7.png") as picture:
        assert data.inputs[6].mean() == pytest.approx(np.mean(picture), abs=1)
    assert np.corrcoef(data.inputs.mean(axis=(1, 2, 3)), data.label.values)[0, 1] > 0.3

    (folder / "boneage-training-dataset.csv").rename(folder / "train.csv")
    (folder / "boneage-training-dataset" / "7.png").unlink()
    with pytest.raises(UserError, match=r"7\.png"):
        load("bone_age", folder)
    with pytest.raises(UserError, match="not empty"):
        simulate_bone_age(tmp_path)
