"""Files of each input type, with a label and two confounders, for timing. The values are mostly noise."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

# The rows of a usual study.
USUAL_ROWS = {
    **dict.fromkeys(("table", "excel", "parquet", "signals"), 2000),
    **dict.fromkeys(("pictures", "dicom"), 500),
    **dict.fromkeys(("backbone", "volumes", "records", "edf"), 100),
}
TABLE_FILES = {"table": "subjects.csv", "excel": "subjects.xlsx", "parquet": "subjects.parquet"}
_LEADS = ["I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6"]


def subjects(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    ill = rng.integers(2, size=rows)
    age = (50 + 8 * ill + 10 * rng.normal(size=rows)).round(1)
    score = 1 / (1 + np.exp(1 - 2 * ill - rng.normal(size=rows)))
    return pd.DataFrame({"ill": ill, "age": age, "site": rng.choice(list("ABCD"), rows), "score": score})


def write(kind: str, rows: int, folder: Path, features: int = 100) -> dict[str, str]:
    """Returns the `table` and `inputs` that name the files."""
    folder.mkdir(parents=True)
    rng, table = np.random.default_rng(1), subjects(rows)
    levels = (table["ill"] + (table["age"] - 50) / 20).to_numpy(np.float32)
    if kind in TABLE_FILES:
        inputs = "x*"
        values = rng.normal(size=(rows, features)) + levels[:, None] / 8
        table = table.join(pd.DataFrame(values).round(4).add_prefix("x"))
    elif kind == "signals":
        inputs = str(folder / "beats.npy")
        np.save(inputs, rng.standard_normal((rows, 100, 12), np.float32) + levels[:, None, None] / 16)
    else:
        inputs = "file"
        table["file"] = [_SAVERS[kind](folder / str(row), level, rng).name for row, level in enumerate(levels)]
    path = folder / TABLE_FILES.get(kind, "subjects.csv")
    {"excel": table.to_excel, "parquet": table.to_parquet}.get(kind, table.to_csv)(path, index=False)
    return {"table": str(path), "inputs": inputs}


def _picture(stem: Path, level: float, rng: np.random.Generator, shape: tuple[int, ...] = (64, 64, 3)) -> Path:
    from PIL import Image

    path = stem.with_suffix(".png")
    Image.fromarray(rng.normal(120 + level, 20, shape).clip(0, 255).astype(np.uint8)).save(path)
    return path


def _dicom(stem: Path, level: float, rng: np.random.Generator) -> Path:
    import pydicom

    path, dataset = stem.with_suffix(".dcm"), pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(rng.normal(2000 + level, 100, (64, 64)).astype(np.uint16), "MONOCHROME2", 12)
    dataset.save_as(path, enforce_file_format=True)
    return path


def _volume(stem: Path, level: float, rng: np.random.Generator) -> Path:
    import nibabel

    path = stem.with_suffix(".nii.gz")
    nibabel.save(nibabel.Nifti1Image(rng.normal(500 + level, 50, (48, 48, 48)).astype(np.int16), np.eye(4)), path)
    return path


def _ecg(level: float, rng: np.random.Generator) -> np.ndarray:
    """Ten seconds at 500 Hz, with a beat in each."""
    beats = np.exp(-(((np.arange(5000) % 500 - 250) / 8) ** 2))[:, None] * (1 + level / 10)
    return beats + 0.02 * rng.normal(size=(5000, 12))


def _record(stem: Path, level: float, rng: np.random.Generator) -> Path:
    import wfdb

    wfdb.wrsamp(stem.name, 500, ["mV"] * 12, _LEADS, _ecg(level, rng), fmt=["16"] * 12, write_dir=str(stem.parent))
    return stem.with_suffix(".hea")


def _edf(stem: Path, level: float, rng: np.random.Generator) -> Path:
    import edfio

    path, leads = stem.with_suffix(".edf"), zip(_LEADS, _ecg(level, rng).T, strict=True)
    edfio.Edf([edfio.EdfSignal(x, 500, label=f"ECG {lead}", physical_dimension="mV") for lead, x in leads]).write(path)
    return path


_SAVERS = {
    "pictures": _picture,
    "backbone": functools.partial(_picture, shape=(224, 224)),
    "dicom": _dicom,
    "volumes": _volume,
    "records": _record,
    "edf": _edf,
}
