import json
import shutil
import subprocess
import sys

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax.cli.main import run


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    ill = rng.random(300) < 0.5
    table = pd.DataFrame({"id": [f"{n:04}" for n in range(300)], "diagnosis": np.where(ill, "Ill", "=healthy")})
    table = table.assign(age=50 + 5 * ill + 8 * rng.standard_normal(300), f_marker=4 * ill + rng.standard_normal(300))
    table = table.assign(f_noise=100 * rng.standard_normal(300))
    table.to_csv(folder / "subjects.csv", index=False)
    flags = [f"--table={folder / 'subjects.csv'}", "--inputs=f_*", "--label=diagnosis", "--confounders=age"]
    flags += ["--method=plain", "--seeds=2", "--steps=120", f"--workdir={folder / 'run'}"]
    (folder / "job.flags").write_text("\n".join(flags))
    assert run(["train", f"--flagfile={folder / 'job.flags'}"]) == 0
    return folder, table


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "train.log"}


def test_predict_gives_each_row_in_the_users_spelling_from_reordered_columns(study, tmp_path):
    folder, table = study
    table[["f_noise", "f_marker"]].to_csv(tmp_path / "new.csv", index=False)
    flags = [f"--workdir={folder / 'run'}", f"--table={tmp_path / 'new.csv'}", f"--output={tmp_path / 'out.csv'}"]
    assert run(["predict", *flags]) == 0
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["prediction", "p_=healthy", "p_Ill"]
    assert not written["prediction"].str.startswith("=").any()
    assert ((written["prediction"] == "Ill") == (table["diagnosis"] == "Ill")).mean() > 0.93
    model = cibp_jax.load(folder / "run")
    single = [model.predict(table, run=index)["p_Ill"] for index in (0, 1)]
    assert not np.allclose(*single)
    np.testing.assert_allclose(written["p_Ill"], np.mean(single, 0), atol=1e-6)


@pytest.mark.parametrize("factor", [1000, 0.0001])
def test_predict_refuses_a_column_in_other_units(study, tmp_path, capsys, factor):
    folder, table = study
    flags = [f"--workdir={folder / 'run'}", f"--table={tmp_path / 'new.csv'}", f"--output={tmp_path / 'out.csv'}"]
    table.assign(f_marker=factor * table["f_marker"] - 5).to_csv(tmp_path / "new.csv", index=False)
    for more, status in (([], 2), (["--extrapolate"], 0)):
        assert run(["predict", *flags, *more]) == status
        assert "values of 'f_marker' lie far outside" in capsys.readouterr().err


def test_predict_refuses_inputs_that_are_all_in_too_large_a_unit(study):
    folder, table = study
    with pytest.raises(cibp_jax.UserError, match="vary far less"):
        cibp_jax.load(folder / "run").predict(table.assign(**table.filter(like="f_") / 1000))


def test_encode_writes_features_with_their_ids(study, tmp_path):
    folder, table = study
    features = cibp_jax.load(folder / "run").encode(table, output=tmp_path / "out.csv")["features"]
    written = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    assert written.pop("id").tolist() == table["id"].tolist()
    np.testing.assert_allclose(written, features, rtol=1e-5)


def test_no_spelling_of_a_path_overwrites_data(study, tmp_path, monkeypatch):
    folder, table = study
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(folder))
    (tmp_path / "soft.csv").symlink_to(folder / "subjects.csv")
    (tmp_path / "hard.csv").hardlink_to(folder / "subjects.csv")
    table.to_csv("moved.csv")
    table[[]].to_csv("named.csv")
    model, before = cibp_jax.load("~/run"), contents(folder)
    for output in (
        "soft.csv",
        "hard.csv",
        "~/subjects.csv",
        "absent/../hard.csv",
        "~/run/predictions.csv",
        "moved.csv",
        "named.csv",
    ):
        with pytest.raises(cibp_jax.UserError, match="would overwrite"):
            model.predict(table.assign(trace="named.csv"), output=output)
    with pytest.raises(cibp_jax.UserError, match="would overwrite"):
        model.encode(table, output=next(folder.glob("run/analysis/*.npz")))
    assert contents(folder) == before
    for _ in range(2):
        model.predict(table, output="again.csv")
    table.to_csv("predictions.csv")
    with pytest.raises(cibp_jax.UserError, match="would overwrite"):
        cibp_jax.train(table="predictions.csv", inputs="f_*", label="diagnosis", workdir=".")


def test_the_same_command_again_changes_nothing_and_another_is_refused(study, capsys):
    folder, _ = study
    before = contents(folder / "run")
    assert run(["train", f"--flagfile={folder / 'job.flags'}"]) == 0
    assert "report.html" in capsys.readouterr().out
    assert run(["train", f"--flagfile={folder / 'job.flags'}", "--steps=121"]) == 2
    assert "--steps was 120 and is now 121" in capsys.readouterr().err
    assert contents(folder / "run") == before


def test_report_redraws_a_moved_workdir_without_its_data(study, tmp_path):
    moved = shutil.copytree(study[0] / "run", tmp_path / "moved")
    (moved / "report.html").unlink()
    config = json.loads((moved / "config.json").read_text())
    (moved / "config.json").write_text(json.dumps({**config, "data": {"table": "gone.csv"}}))
    assert run(["report", f"--workdir={moved}"]) == 0
    assert "diagnosis" in (moved / "report.html").read_text(encoding="utf-8")


def test_audit_writes_its_files(study, tmp_path):
    flags = [f"--table={study[0] / 'subjects.csv'}", "--label=f_marker", "--prediction=age", "--confounders=diagnosis"]
    assert run(["audit", *flags, f"--workdir={tmp_path}"]) == 0
    assert 0 < json.loads((tmp_path / "audit.json").read_text())["confounders"]["diagnosis"]["p_value"] <= 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --datset=blobs", "Did you mean '--dataset'"),
        ("train --dataset=blobs", "needs --workdir"),
        ("train blobs --workdir={new}", "Unexpected argument 'blobs'"),
        ("train --flagfile={new}", "new"),
        ("train --table={table} --inputs=f_* --label=diagnoses --workdir={new}", "Did you mean 'diagnosis'"),
        ("train --table={table} --inputs=f_* --label=diagnosis --method=cfnet --workdir={new}", "needs --confounders"),
        ("train --table={table} --inputs=f_* --label=age --method=plain --sweep=zeta=1,2 --workdir={new}", "not used"),
        ("predict --workdir={new} --table={table} --output={new}.csv", "no config.json"),
        ("predict --workdir={run} --table={table} --output={table}", "would overwrite"),
        ("predict --workdir={run} --table={table} --output={new}.csv --run=2", "runs 0 to 1"),
        ("train --table={table} --inputs=f_* --label=age --beats=3 --workdir={new}", "--beats does not apply"),
        ("train --table={table} --inputs=f_* --label=age --categorical=f_noise --workdir={new}", "read as amounts"),
        ("encode --workdir={run} --table={table} --output={new}.txt", "must end in .npz or .csv"),
        ("reproduce --workdir={new}", "NAME is missing"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_files(study, tmp_path, capsys, command, message):
    places = {"table": study[0] / "subjects.csv", "run": study[0] / "run", "new": tmp_path / "new"}
    assert run([part.format(**places) for part in command.split()]) == 2
    error = capsys.readouterr().err
    assert error.startswith("Error: ") and message in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["train", "--method=cfnte", "--workdir=x"]])
def test_help_and_flag_errors_import_nothing_heavy(arguments):
    script = f"import sys; from cibp_jax.cli.main import run; run({arguments}); print('loaded:', *sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"jax", "numpy", "pandas"} & set(output.rpartition("loaded:")[2].split())


class Narrow(nn.Module):
    width: int = 3

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.width)(x))


def test_a_users_module_predicts_amounts_in_their_own_units(study, tmp_path):
    table = study[1].assign(dose=1000 + 50 * study[1]["f_marker"])
    options = {"label": "dose", "inputs": "f_*", "method": "plain", "learning_rate": 0.03, "report": False}
    cibp_jax.train(table=table, network=Narrow(), workdir=tmp_path, quiet=True, **options)
    with pytest.raises(cibp_jax.UserError, match=r"Narrow\(width=3\)"):
        cibp_jax.load(tmp_path).predict(table)
    with pytest.raises(cibp_jax.UserError, match="same layers"):
        cibp_jax.load(
            tmp_path, network=type("Narrow", (Narrow,), {"__call__": nn.compact(lambda _, x: nn.Dense(3)(x))})()
        )
    model = cibp_jax.load(tmp_path, network=Narrow())
    assert (model.predict(table)["prediction"] - table["dose"]).abs().mean() < 20
    assert model.encode(table)["features"].shape == (300, 3)
