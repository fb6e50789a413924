"""Options that say where the data is and what its columns mean."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from cibp_jax.config.options import Options, option

MAX_FOLDS = 100


@dataclasses.dataclass(frozen=True)
class ColumnOptions(Options):
    """The table and the roles of its columns."""

    table: Any = option(None, "Your table, one row per example: CSV, TSV, xlsx or Parquet.")
    label: str | None = option(None, "The column to predict. In training, a,b is several, which may have blanks.")
    confounders: tuple[str, ...] = option(
        (), "Columns that the prediction must not depend on, given the label. sex:site is an intersection."
    )
    group: str | None = option(
        None, "The column that says which rows belong together, such as a patient ID; or none, if they are independent."
    )
    id: str | None = option(
        None, "The column that identifies a row. Tables of features or predictions are joined on it."
    )
    missing: tuple[str, ...] = option(
        (), "Codes that mean missing, such as -9999, or age=300 for one column. none says that other values are real."
    )
    categorical: tuple[str, ...] = option((), "Columns of numbers that are codes, such as sites.")
    continuous: tuple[str, ...] = option((), "Columns of numbers that are amounts, however few values they take.")

    @classmethod
    def parse(cls, name: str, value: Any) -> Any:
        # Kept as one text, since only the table can tell a list from a name with a comma in it.
        is_list = name == "label" and isinstance(value, Iterable) and not isinstance(value, str)
        return super().parse(name, ",".join(map(str, value)) if is_list else value)


@dataclasses.dataclass(frozen=True)
class DataOptions(ColumnOptions):
    """The data to train on."""

    dataset: str | None = option(None, "A built-in dataset, or tfds:NAME, in place of --table.")
    data_dir: str | None = option(None, "Where the files of --dataset are.")
    data_option: tuple[str, ...] = option((), "name=value, a parameter of a built-in dataset.", repeated=True)
    data_seed: int = option(0, "Seeds the split and whatever a built-in dataset draws.", low=0, high=2**31 - 1)
    inputs: Any = option(
        None,
        "A .npy, .npz or .npz:key whose rows match the table's; a column of file paths; feature columns; "
        "or tables of features, as a.tsv,b.tsv.",
    )
    known: tuple[str, ...] = option((), "Columns that the report compares with the codes. Training never sees them.")
    split: str | None = option(None, "A column of train, val and test. A value such as test_site2 adds a test set.")
    folds: int | str | None = option(
        None,
        "Cross-validate over this many grouped, stratified folds, or over your own column of folds.",
        low=2,
        high=MAX_FOLDS,
    )
    holdout: str | None = option(
        None, "A column, such as site, whose levels are each tested whole: one fold a level, or --folds of them."
    )
    input_shape: tuple[int, ...] = option((), "Resize pictures to height,width or volumes to x,y,z.", low=1, high=4096)
    channel_axis: str = option(
        "auto", "Where an array of --inputs has its channels or leads.", choices=("auto", "last", "first", "none")
    )
    leads: tuple[str, ...] = option((), "The leads to read from WFDB records, or the names of an array's channels.")
    sampling_rate: float | None = option(
        None, "In Hz: that of an array of signals, or the one WFDB records are brought to (100).", low=1, high=100_000
    )
    beats: int = option(5, "How many beats to cut from each WFDB record.", low=1, high=10_000)
    annotations: str | None = option(
        None, "The suffix of WFDB beat annotations (atr, if every record has it), or none to detect the beats."
    )
    orientation: str | None = option(None, "Where the axes point, such as RAS or LPS, in volumes that do not say.")

    @classmethod
    def parse(cls, name: str, value: Any) -> Any:
        names_column = name == "folds" and isinstance(value, str) and any(map(str.isalpha, value))
        return value if names_column else super().parse(name, value)
