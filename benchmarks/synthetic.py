"""Files of each input type, with a label and two confounders, for timing. The values are mostly noise."""

from pathlib import Path

import numpy as np
import pandas as pd

# The rows of a usual study.
USUAL_ROWS = {"table": 2000, "signals": 2000, "pictures": 500, "volumes": 100, "records": 100}
_LEADS = ["I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6"]


def subjects(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    ill = rng.integers(2, size=rows)
    age = (50 + 8 * ill + 10 * rng.normal(size=rows)).round(1)
    score = 1 / (1 + np.exp(1 - 2 * ill - rng.normal(size=rows)))
    return pd.DataFrame({"ill": ill, "age": age, "site": rng.choice(list("ABCD"), rows), "score": score})


def write(kind: str, rows: int, folder: Path) -> dict[str, str]:
    """Returns the `table` and `inputs` that name the files."""
    folder.mkdir(parents=True)
    rng, table = np.random.default_rng(1), subjects(rows)
    levels = (table["ill"] + (table["age"] - 50) / 20).to_numpy(np.float32)
    if kind == "table":
        inputs = "x*"
        table = table.join(pd.DataFrame(rng.normal(size=(rows, 100)) + levels[:, None] / 8).round(4).add_prefix("x"))
    elif kind == "signals":
        inputs = str(folder / "beats.npy")
        np.save(inputs, rng.standard_normal((rows, 100, 12), np.float32) + levels[:, None, None] / 16)
    else:
        inputs, save = "file", {"pictures": _picture, "volumes": _volume, "records": _record}[kind]
        table["file"] = [save(folder / str(row), level, rng).name for row, level in enumerate(levels)]
    table.to_csv(folder / "subjects.csv", index=False)
    return {"table": str(folder / "subjects.csv"), "inputs": inputs}


def _picture(stem: Path, level: float, rng: np.random.Generator) -> Path:
    from PIL import Image

    path = stem.with_suffix(".png")
    Image.fromarray(rng.normal(120 + level, 20, (64, 64, 3)).clip(0, 255).astype(np.uint8)).save(path)
    return path


def _volume(stem: Path, level: float, rng: np.random.Generator) -> Path:
    import nibabel

    path = stem.with_suffix(".nii.gz")
    nibabel.save(nibabel.Nifti1Image(rng.normal(500 + level, 50, (48, 48, 48)).astype(np.int16), np.eye(4)), path)
    return path


def _record(stem: Path, level: float, rng: np.random.Generator) -> Path:
    """Ten seconds at 500 Hz, with a beat in each."""
    import wfdb

    beats = np.exp(-(((np.arange(5000) % 500 - 250) / 8) ** 2))[:, None] * (1 + level / 10)
    signal = beats + 0.02 * rng.normal(size=(5000, 12))
    wfdb.wrsamp(stem.name, 500, ["mV"] * 12, _LEADS, p_signal=signal, fmt=["16"] * 12, write_dir=str(stem.parent))
    return stem.with_suffix(".hea")
