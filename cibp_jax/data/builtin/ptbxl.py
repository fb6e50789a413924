"""Single 12-lead beats of PTB-XL, with an artefact planted in some records if asked for."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options, option
from cibp_jax.data.builtin.artefacts import KINDS, add_artefact
from cibp_jax.data.builtin.planting import plant, yes_or_no
from cibp_jax.data.builtin.ptbxl_download import ORIGIN, SUPERCLASSES, prepare_in_cache
from cibp_jax.data.builtin.source import Source, load_arrays, read_csv, require_folder
from cibp_jax.data.columns import label_names
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.table import find_column
from cibp_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Parameters(Options):
    """The planted artefact, and how much of the set to use."""

    artefact: str = option("none", "The artefact to plant in whole records.", choices=("none", *KINDS))
    agreement: float | None = option(
        None, "The share of train and val records in which the artefact agrees with the label.", low=0, high=1
    )
    strength: float = option(1.0, "Scales the artefact.", low=0, high=100)
    records: int | None = option(None, "Use only the first records, this many.", low=1)


def load(options: DataOptions, parameters: Parameters) -> Source:
    if parameters.agreement is not None and parameters.artefact == "none":
        raise UserError("--data_option agreement needs an artefact, such as --data_option=artefact=pacing.")
    folder = require_folder(options.data_dir, "ptbxl", "beats.npz", "ptbxl_database.csv", origin=ORIGIN)
    folder, notes = (folder, []) if (folder / "beats.npz").exists() else prepare_in_cache(folder)
    beats, table, leads, sampling_rate = _read_beats(folder)
    if parameters.records:
        kept = pd.factorize(table["ecg_id"])[0] < parameters.records
        beats, table = beats[kept], table[kept].reset_index(drop=True)
    split = np.select([table["strat_fold"] <= 7, table["strat_fold"] == 8], ["train", "val"], "test")

    known: tuple[str, ...] = ("age", "sex", "device")
    if parameters.artefact != "none":
        present = _choose_records(table, split, options, parameters.agreement)
        beats = add_artefact(beats, parameters.artefact, present, sampling_rate, parameters.strength, options.data_seed)
        table["artefact"] = yes_or_no(present)
        known = ("artefact", *known)
    return Source(
        beats,
        table,
        "abnormal",
        known=known,
        group="patient_id",
        categorical=("abnormal", *SUPERCLASSES, "site"),
        continuous=("age",),
        split=split,
        shifted=() if parameters.agreement is None else ("test",),
        spec=InputSpec("array", beats.shape[1:], "float32", leads, sampling_rate),
        notes=tuple(notes),
    )


def _read_beats(folder: Path) -> tuple[np.ndarray, pd.DataFrame, tuple[str, ...], float]:
    stored, mv_per_unit, rate, leads = load_arrays(folder / "beats.npz", "beats", "mv_per_unit", "fs", "leads")
    table = read_csv(folder / "beats.csv", "ecg_id", "patient_id", "abnormal", "strat_fold")
    if len(table) != len(stored):
        raise UserError(f"{folder / 'beats.csv'} has {len(table):,} rows, but beats.npz has {len(stored):,} beats.")
    beats = np.ascontiguousarray(stored.transpose(0, 2, 1), np.float32) * np.float32(mv_per_unit)
    return beats, table, tuple(leads.tolist()), float(rate)


def _choose_records(
    table: pd.DataFrame, split: np.ndarray, options: DataOptions, agreement: float | None
) -> np.ndarray:
    """Whether each beat has the artefact. A record's beats all agree, as they would in a real recording."""
    _, first, record = np.unique(table["ecg_id"], return_index=True, return_inverse=True)
    label = find_column(table, [*label_names(table, options.label), "abnormal"][0], "--label")
    classes, names = pd.factorize(table[label].iloc[first], sort=True)
    if agreement is not None and len(names) != 2:
        raise UserError(f"--data_option agreement needs a label with two classes, but {label!r} has {len(names)}.")
    return plant(classes, split[first], 2, options.data_seed, agreement)[record] == 1
