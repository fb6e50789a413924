"""What every source of data becomes."""

import dataclasses
import functools
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd


@dataclasses.dataclass(frozen=True)
class Variable:
    """One column as numbers: the amount itself, or an index into `levels`. NaN is missing."""

    name: str
    values: np.ndarray  # (rows,) float64
    levels: tuple[str, ...] | None = None  # In the user's spelling. None for a continuous column.

    @property
    def categorical(self) -> bool:
        return self.levels is not None

    def take(self, rows: np.ndarray) -> Variable:
        return dataclasses.replace(self, values=self.values[rows])


class Label(NamedTuple):
    """One of several labels."""

    variable: Variable  # NaN where it is unknown.
    notes: tuple[str, ...]  # Those that concern this label alone.


@dataclasses.dataclass(frozen=True)
class InputSpec:
    """What one example is, and how to read more like it. Saved with the model as JSON."""

    source: Literal["array", "features", "image", "nifti", "wfdb", "windows", "backbone"]
    shape: tuple[int, ...]  # (features,) or (spatial axes…, channels)
    dtype: str
    channels: tuple[str, ...] = ()  # Names along the last axis: feature columns or leads.
    sampling_rate: float | None = None  # Hz, for signals.
    channel_axis: str = "last"  # Where the user's array had its channels: "last", "first" or "none".
    column: str | None = None  # The column that held the paths of the files.
    voxel_size: tuple[float, ...] = ()  # Millimetres, for NIfTI volumes.
    beats: int = 5  # How many are cut from each WFDB record.
    white: int | None = None  # The value of white in pictures whose files state their depth, as DICOM does.
    orientation: str = "LAS"  # Of a volume whose header names no axes; "header" if all must, "stored" if none may.
    annotator: str | None = None  # The suffix of the WFDB annotation files that place the beats.
    blocks: tuple[int, ...] = ()  # Widths of a backbone's blocks of features. Any later columns are for fine-tuning.

    def __post_init__(self) -> None:
        for name in ("shape", "channels", "voxel_size", "blocks"):  # JSON gives them back as lists.
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples with their roles. Every array has one entry for each row of `table`."""

    inputs: np.ndarray  # (rows, *spec.shape), in its stored type. May be memory-mapped. Only features may be NaN.
    spec: InputSpec
    table: pd.DataFrame
    label: Variable  # Never missing. With several `labels`, the strata that a split must balance.
    confounders: tuple[Variable, ...]
    known: tuple[Variable, ...]  # For analysis only.
    groups: np.ndarray  # (rows,) int. Each row is its own group unless the user says otherwise.
    split: np.ndarray | None = None  # (rows,) "train", "val", "test" or "test_…".
    notes: tuple[str, ...] = ()  # How each column was read, and what the user should know about the data.
    id_column: str | None = None  # The column of `table` that identifies the user's rows.
    source_rows: np.ndarray | None = None  # (rows,) The user's row of each example, where a record gives several.
    partition: Variable | None = None  # The column of --holdout or --folds, whose levels are each tested whole.
    pictures: np.ndarray | None = None  # What a backbone made `inputs` from.
    labels: tuple[Label, ...] = ()  # Empty unless there are several. `data.labels` gives each its own dataset.

    def __len__(self) -> int:
        return len(self.inputs)

    @functools.cached_property
    def missing(self) -> np.ndarray | None:
        """(rows, features), true where a value is missing and will be imputed. None if none is."""
        gaps = np.isnan(self.inputs) if self.inputs.ndim == 2 else None
        return gaps if gaps is not None and gaps.any() else None


class Fold(NamedTuple):
    """Row indices of one split. No group is in two parts."""

    train: np.ndarray
    val: np.ndarray
    tests: dict[str, np.ndarray]  # "test" first. Empty if the user's own split has no test rows.
    name: str = ""  # The levels of `Dataset.partition` that it tests, if there is one.
