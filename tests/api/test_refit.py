"""The final model, and what held-out rows are scored with."""

import statistics

import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax.engine import loop

RNG, ROWS = np.random.default_rng(0), np.arange(150)
FEATURES = pd.DataFrame(RNG.normal(size=(150, 6))).add_prefix("f")
TABLE = FEATURES.assign(y=(FEATURES.f0 + RNG.normal(size=150) > 0.5) * 1)
NEW = FEATURES + 0.1
FLAGS = {"table": TABLE, "inputs": "f*", "label": "y", "quiet": True, "report": False}


@pytest.mark.parametrize("folds", [None, 3])
def test_a_refit_predicts_new_rows_and_changes_nothing_that_was_tested(folds, tmp_path):
    job = {**FLAGS, "method": "linear", "folds": folds, "workdir": tmp_path}
    first = cibp_jax.train(**job)
    before = first.predict(TABLE), first.predict(NEW)
    files = [tmp_path / "predictions.csv", tmp_path / "metrics.json"]
    saved = [path.read_bytes() for path in files]
    cibp_jax.train(**job, refit=True)
    model = cibp_jax.train(**job)  # It stays without the flag.
    assert [path.read_bytes() for path in files] == saved and "refitted on all 150 rows" in model.summary[0]
    tested = pd.read_csv(files[0]).row - 1
    pd.testing.assert_frame_equal(model.predict(TABLE.iloc[tested]), before[0].iloc[tested], atol=1e-6)
    # A closed-form method fits its training and validation rows alike.
    on_all = cibp_jax.train(**FLAGS | {"table": TABLE.assign(part="train")}, split="part", method="linear")
    np.testing.assert_allclose(model.predict(NEW).p_1, on_all.predict(NEW).p_1, atol=2e-3)
    assert np.abs(model.predict(NEW).p_1 - before[1].p_1).max() > 0.01


def test_a_network_is_refitted_for_the_steps_that_its_folds_chose_and_resumes(tmp_path, monkeypatch):
    job = {**FLAGS, "method": "plain", "folds": 3, "max_steps": 400, "validate_every": 20, "checkpoint_seconds": 0}
    job["learning_rate"] = 3e-4  # So that no fold is at its best after one chunk.
    whole = cibp_jax.train(**job, refit=True)
    steps = statistics.median_high(run.best_step for run in whole.trained["plain"].runs)
    assert 20 < whole.config["refits"]["plain"]["steps"] == steps < 400
    assert whole.files.part("plain.refit", range(1)).final.steps() == [steps]

    def one_chunk_of_a_refit(group, monitor, chunk=loop._train_chunk):
        if group.task.stop_at and group.step:
            raise KeyboardInterrupt
        chunk(group, monitor)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_train_chunk", one_chunk_of_a_refit)
        cibp_jax.train(**job, refit=True, workdir=tmp_path)
    with pytest.warns(UserWarning, match="refit of plain has not finished"):
        cibp_jax.load(tmp_path).predict(NEW)
    resumed = cibp_jax.train(**job, refit=True, workdir=tmp_path)
    assert "plain.refit, run 0: resuming from step 20" in (tmp_path / "train.log").read_text()
    pd.testing.assert_frame_equal(resumed.predict(NEW), whole.predict(NEW))


def test_with_no_test_rows_noise_scores_as_chance():
    rows = np.arange(300)
    table = pd.DataFrame({"y": rows % 2, "site": rows // 2 % 2, "part": np.where(rows < 60, "train", "val")})
    flags = {"inputs": RNG.normal(size=(300, 200)), "label": "y", "confounders": "site", "split": "part", "quiet": True}
    metrics = cibp_jax.train(table=table, **flags).metrics
    ours = metrics["methods"]["deconfound"]["performance"]["tests"]["validation"]["audit"]
    for audit in ours, metrics["unadjusted"]["audit"]:
        assert abs(audit["scores"]["auc"]["value"] - 0.5) < 0.12
