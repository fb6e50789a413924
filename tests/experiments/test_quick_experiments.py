"""Each experiment from end to end, in its quick version."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset


@pytest.fixture(autouse=True)
def unoptimised_programs():
    """These runs take a few steps, so compiling is nearly all of their time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def reproduce(name, workdir, headings, **keywords):
    result = cibp_jax.reproduce(name, workdir=workdir, quick=True, quiet=True, **keywords)
    html = result.report.read_text()
    assert json.loads((workdir / "results.json").read_text()) == result.results
    assert "Quick version" in html and "Quick version" in result.summary[0]
    assert not result.results["comparable_with_paper"]
    assert [heading for heading in headings if heading not in html] == []
    return result.results["ours"]


def test_colored_mnist(tmp_path):
    ours = reproduce("colored_mnist", tmp_path, ["Figure 2a", "Figure 2b", "Figure 2c", "8×8"], recipe="default")
    assert list(ours) == ["cIBP-VAE, default recipe", "c-VAE, default recipe"]
    assert None not in ours["cIBP-VAE, default recipe"].values()
    assert ours["c-VAE, default recipe"]["gate_accuracy"] is None


def test_blobs_and_its_resumption(tmp_path):
    panels = [f"({letter})" for letter in "abcdefghij"]
    ours = reproduce("blobs", tmp_path, panels)
    data = load_dataset(DataOptions(dataset="blobs", data_option=("train_rows=128", "val_rows=64", "test_rows=128")))
    short, long = (cibp_jax.load(tmp_path / f"cohort_{steps}") for steps in (10, 20))
    rows = data.split == "test_reversed"
    predicted = long.predict(data.inputs[rows], method="cfnet")["prediction"]
    assert ours["CF-Net"]["reversed"] == [pytest.approx(np.mean(predicted == data.label.values[rows]))]
    # The curves rest on this: a shorter job is the start of a longer one.
    start, whole = (model.trained["cfnet"].best.history["val/loss"] for model in (short, long))
    np.testing.assert_allclose(start, whole[:1], rtol=1e-6)

    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/checkpoints/**/*")}
    assert written
    assert reproduce("blobs", tmp_path, panels) == ours
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_ecg_on_the_users_own_beats(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"who": np.repeat(np.arange(40), 4), "site": np.repeat(["apex", "base"], 80)})
    beats = rng.normal(0, 0.1, (160, 50, 12)) + (table["site"] == "apex").to_numpy()[:, None, None]
    headings = [
        "After Table 1.",
        "After Table 2.",
        "After Table 3.",
        *(f"Figure {number}:" for number in "3456"),
        "private",
    ]
    data = {"table": table, "inputs": beats, "label": "site", "group": "who"}
    ours = reproduce("ecg", tmp_path, headings, **data, seeds=1, steps=60)
    assert list(ours["accuracy"]["without"]) == ["QRS integral", "CNN", "c-VAE", "cIBP-VAE"]
    assert ours["accuracy"]["without"]["cIBP-VAE"] == [1]
    assert cibp_jax.load(tmp_path / "vae_with").metrics["data"]["spec"]["shape"] == [60, 12]
    errors = ours["reconstruction"]["cIBP-VAE"]
    assert 0 < errors["Artefact: all"][0] < errors["All signal"][0]


def test_mri(data_dir, tmp_path):
    headings = [
        "DeLong",
        "Figures 2a",
        "Figures 3b",
        "Figures 4 and 9",
        "After Figure 5.",
        "After Figure 6.",
        "not public",
    ]
    ours = reproduce("mri", tmp_path, headings, data_dir=data_dir)
    whole, matched, *halves = (subset["rows"] for subset in ours["scores"]["CF-Net"].values())
    assert whole == len(pd.read_csv(data_dir / "ixi_t1" / "subjects.csv"))
    assert whole > matched == sum(halves) == ours["maps"]["subjects"]
    assert len(ours["features"]["Zafar"]["dcor2"]) == 2


def test_bone_age_on_simulated_hands(tmp_path):
    ours = reproduce(
        "bone_age", tmp_path, ["After Figure 10.", "After Figure 11.", "Figure 12a.", "Figure 13", "simulated"]
    )
    assert list(ours) == ["ConvNet", "Xie", "CF-Net", "CF-Net, no cohort"]
    for figures in ours.values():
        assert figures["mae_by_seed"] == [pytest.approx(figures["mae"])]
