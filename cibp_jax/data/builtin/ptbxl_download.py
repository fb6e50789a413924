"""From a PTB-XL download (PhysioNet's folder) to beats.npz and beats.csv."""

import ast
import os
from pathlib import Path

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin.source import cache_folder, read_csv, require_folder, save_arrays
from cibp_jax.data.locks import locked
from cibp_jax.data.readers.files import read_files
from cibp_jax.data.table import write_csv
from cibp_jax.errors import UserError

ORIGIN = "Download PTB-XL from https://physionet.org/content/ptb-xl/ and give its folder as --data_dir."
SUPERCLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
_LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
_MV_PER_UNIT = np.float32(0.005)
_DATABASE = "ptbxl_database.csv"


def prepare_ptbxl(download_dir: str | os.PathLike[str], output_dir: str | os.PathLike[str]) -> list[str]:
    """Writes five beats of every record that has a diagnosis and an age. Returns lines that say what was done."""
    folder = require_folder(download_dir, "ptbxl", _DATABASE, origin=ORIGIN)
    records, lines = _usable_records(folder)
    examples = read_files(records.pop("file"), folder, DataOptions(leads=_LEADS), None)
    stored = np.empty((len(examples.inputs), len(_LEADS), examples.spec.shape[0]), np.int16)
    for row, beat in enumerate(examples.inputs):
        stored[row] = np.clip(np.rint(beat.T / _MV_PER_UNIT), -(2**15), 2**15 - 1)
    output = Path(output_dir).expanduser()
    write_csv(records.iloc[examples.source_rows], output / "beats.csv")
    rate = np.array(examples.spec.sampling_rate)
    save_arrays(output / "beats.npz", beats=stored, mv_per_unit=np.array(_MV_PER_UNIT), fs=rate, leads=np.array(_LEADS))
    return [f"Wrote {len(stored):,} beats of {len(records):,} records to {output}.", *lines]


def prepare_in_cache(folder: Path) -> tuple[Path, list[str]]:
    """The cache's copy of the prepared beats, and what was left out of it."""
    records, lines = _usable_records(folder)
    cached = cache_folder("ptbxl", [records.to_csv().encode()])
    with locked(cached / "lock"):
        if not (cached / "beats.npz").exists():
            prepare_ptbxl(folder, cached)
    return cached, lines


def _usable_records(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    needed = ("ecg_id", "patient_id", "age", "sex", "device", "site", "strat_fold", "scp_codes", "filename_lr")
    database = read_csv(folder / _DATABASE, *needed)
    statements = read_csv(folder / "scp_statements.csv", "diagnostic_class")
    superclass = dict(zip(statements.iloc[:, 0], statements["diagnostic_class"], strict=True))
    try:
        found = [{superclass.get(code) for code in ast.literal_eval(codes)} for codes in database["scp_codes"]]
    except (ValueError, SyntaxError, TypeError) as error:
        raise UserError(f"The column 'scp_codes' of {folder / _DATABASE} is damaged: {error}") from error
    has = pd.DataFrame({name: [int(name in classes) for classes in found] for name in SUPERCLASSES})
    label = has.idxmax(axis=1).where(has.sum(axis=1) == 1, "MULTI")
    records = pd.DataFrame(
        {
            "ecg_id": database["ecg_id"],
            "patient_id": database["patient_id"].astype("Int64"),
            "label": label,
            "abnormal": (label != "NORM").astype(int),
            **has,
            "age": database["age"].clip(upper=90),  # PhysioNet writes every age over 89 as 300.
            "sex": database["sex"].map({0: "M", 1: "F"}),
            "device": database["device"].str.split().str.join(" "),
            "site": database["site"].astype("Int64"),
            "strat_fold": database["strat_fold"],
            "file": [_find_record(folder, name) for name in database["filename_lr"]],
        }
    )
    lines = []
    reasons = {
        "are not in the download": records["file"].isna(),
        "have no diagnostic superclass": has.sum(axis=1) == 0,
        "have no age": records["age"].isna(),
    }
    for reason, unusable in reasons.items():
        if count := unusable[records.index].sum():
            lines.append(f"Left out {count:,} PTB-XL record(s) that {reason}.")
            records = records[~unusable[records.index]]
    if records.empty:
        raise UserError(f"{folder} has no usable record. It needs the folder records100. {' '.join(lines)}")
    return records.reset_index(drop=True), lines


def _find_record(folder: Path, name: str) -> str | None:
    """The record's header, in PhysioNet's subfolders or beside the table."""
    return next((path for path in (f"{name}.hea", f"{Path(name).name}.hea") if (folder / path).is_file()), None)
