"""Saves a tiny workdir of the present format, with its predictions: python -m tests.engine.save_workdir

Do this once for each format version. Remaking a released one would hide the break that it is there to show.
"""

import shutil
import tempfile
import zipfile
from pathlib import Path

import cibp_jax
from cibp_jax.engine.workdir import FORMAT_VERSION
from tests.engine import tiny

SAVED = Path(__file__).with_name("saved")
METHODS = ("cibp_vae", "cfnet", "deconfound")


def main():
    folder = SAVED / f"format_{FORMAT_VERSION}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        tiny.train(scratch, method=METHODS, units=4, lam=1, steps=60, validate_every=30, learning_rate=0.02)
        model, rows = cibp_jax.load(scratch), tiny.table()[["x0", "x1", "x2"]].head(8)
        expected = rows.assign(**{name: model.predict(rows, method=name)["p_1"] for name in METHODS})
        codes = model.encode(rows, method="cibp_vae")
        vae = model.trained["cibp_vae"]
        expected["decoded"] = vae.decode(vae.best, codes["task_code"], codes["confounder_code"])[:, 0]
        expected.round(6).to_csv(folder / "expected.csv", index=False)
        with zipfile.ZipFile(folder / "workdir.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path, data in sorted(tiny.contents(Path(scratch)).items()):
                if path.parts[0] in ("config.json", "checkpoints"):
                    data = b"" if path.name == "commit_success.txt" else data  # Orbax notes the path there.
                    assert scratch.encode() not in data, f"{path} names this machine's folder."
                    archive.writestr(path.as_posix(), data)


if __name__ == "__main__":
    main()
