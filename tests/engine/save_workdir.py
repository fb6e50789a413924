"""Saves a tiny workdir of the present format, with its predictions: python -m tests.engine.save_workdir

Do this once for each format version. Remaking a released one would hide the break that it is there to show.
"""

import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import cibp_jax
from cibp_jax.engine.workdir import FORMAT_VERSION
from tests.engine import tiny

SAVED = Path(__file__).with_name("saved")
METHODS = ("cibp_vae", "cfnet", "deconfound", "debias", "dfr", "linear", "combat")


def signals():
    """For a second workdir, since the random convolutions are code as well as saved arrays."""
    table = tiny.table(60)
    return table, np.sin(np.arange(16)[:, None] * table[["x0", "x1"]].to_numpy()[:, None] / 4).astype(np.float32)


def main():
    folder = SAVED / f"format_{FORMAT_VERSION}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        table = tiny.table().assign(site=["a", "b", "c"] * 40)
        network = {"units": 4, "lam": 1, "steps": 60, "validate_every": 30, "learning_rate": 0.02}
        tiny.train(scratch, table=table, confounders="age,site", method=METHODS, **network)
        model, rows = cibp_jax.load(scratch), table[["x0", "x1", "x2", "age", "site"]].head(8)
        expected = rows.assign(**{name: model.predict(rows, method=name)["p_1"] for name in METHODS})
        codes = model.encode(rows, method="cibp_vae")
        vae = model.trained["cibp_vae"]
        expected["decoded"] = vae.decode(vae.best, codes["task_code"], codes["confounder_code"])[:, 0]
        archive(scratch, folder / "workdir.zip")
    with tempfile.TemporaryDirectory() as scratch:
        table, inputs = signals()
        model = cibp_jax.train(table=table, inputs=inputs, label="y", method="linear", report=False, workdir=scratch)
        expected["signals"] = model.predict(inputs=inputs[:8])["p_1"]
        archive(scratch, folder / "signals.zip")
    expected.round(6).to_csv(folder / "expected.csv", index=False)


def archive(scratch, target):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as zipped:
        for path, data in sorted(tiny.contents(Path(scratch)).items()):
            if path.parts[0] in ("config.json", "checkpoints"):
                data = b"" if path.name == "commit_success.txt" else data  # Orbax notes the path there.
                assert scratch.encode() not in data, f"{path} names this machine's folder."
                zipped.writestr(path.as_posix(), data)


if __name__ == "__main__":
    main()
