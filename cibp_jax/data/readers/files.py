"""Inputs that are one file for each row: finding the files, and decoding them in parallel."""

import collections
import dataclasses
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.config.machine import usable_cores
from cibp_jax.data.cache import cached_examples
from cibp_jax.data.cells import spell
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.naming import name_rows
from cibp_jax.data.progress import with_progress
from cibp_jax.data.readers import dicom
from cibp_jax.data.readers.arrays import check_example_size
from cibp_jax.errors import UserError

_MODULES = {"picture": "images", "volume": "nifti", "record": "records"}


class Reader(Protocol):
    """What the module for one kind of example provides."""

    SUFFIXES: tuple[str, ...]

    def parts(self, path: Path, spec: InputSpec) -> list[Path]:
        """Every file that decoding `path` reads."""

    def inspect(self, path: Path) -> Any:
        """What the header says."""

    def plan(self, headers: list[Any], options: DataOptions) -> tuple[InputSpec, list[str]]:
        """The one form that all training files are brought to, and notes."""

    def prepare(self, headers: list[Any], spec: InputSpec) -> tuple[str, list[str]]:
        """Checks that new files suit a trained model. Gives the type to store them in, and notes."""

    def decode(self, path: Path, spec: InputSpec) -> np.ndarray:
        """The file's examples, of shape (examples, *spec.shape)."""


class Examples(NamedTuple):
    inputs: np.ndarray
    spec: InputSpec
    source_rows: np.ndarray | None  # The table row of each example, where a row gives several.
    notes: list[str]


def holds_paths(column: pd.Series, folder: Path) -> bool:
    """Whether a column names files, and is not a feature. Records and DICOM files may have numbers for names."""
    first = next((spell(cell) for cell in column.dropna().iloc[:1]), "")
    is_text = (
        column.dtype.kind not in "biuf" and any(mark in first for mark in "./\\_") and any(map(str.isalpha, first))
    )
    return bool(first) and (is_text or names_example(resolve(first, folder)))


def read_files(column: pd.Series, folder: Path, wanted: DataOptions | InputSpec, cache_dir: Path | None) -> Examples:
    """Decodes a column of paths: for training as the options say, or as a trained model's spec does."""
    paths = locate(column, folder)
    kind = _kind(paths)
    reader = _reader(kind)
    headers = list(each_file(reader.inspect, paths))
    if isinstance(wanted, InputSpec):
        spec = wanted
        dtype, notes = reader.prepare(headers, spec)
    else:
        spec, notes = reader.plan(headers, wanted)
        dtype = spec.dtype
    check_example_size(spec.shape)

    def decode(path: Path) -> np.ndarray:
        examples = reader.decode(path, spec)
        if not np.isfinite(examples).all():
            raise ValueError("it has NaN or infinite values. Replace them, for instance with 0")
        return examples

    inputs, counts = cached_examples(
        lambda: map_files(decode, paths),
        [part for of_one in each_file(lambda path: _present(reader.parts(path, spec)), paths) for part in of_one],
        repr(dataclasses.replace(spec, column=None)),
        spec.shape,
        dtype,
        len(paths) * (spec.beats if kind == "record" else 1),
        cache_dir,
    )
    source_rows = np.repeat(np.arange(len(paths)), counts) if kind == "record" else None
    return Examples(inputs, dataclasses.replace(spec, column=str(column.name)), source_rows, notes)


def map_files[Result](function: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    """`function` of each file, in parallel and with progress. An error names its file."""
    return with_progress(each_file(function, paths), len(paths), "Decoding files")


def resolve(cell: object, folder: Path) -> Path:
    """The path in a cell. For a WFDB record it is that of the header, whichever of its files is named."""
    path = folder / os.path.expanduser(spell(cell).replace("\\", "/"))  # A table made on Windows has backslashes.
    if path.suffix in (".dat", ".atr", ".mat") and os.path.isfile(path.with_suffix(".hea")):
        return path.with_suffix(".hea")
    return Path(f"{path}.hea") if not os.path.isfile(path) and os.path.isfile(f"{path}.hea") else path


def locate(column: pd.Series, folder: Path) -> list[Path]:
    """The files or folders that a column names, all of which must exist."""
    if len(empty := np.flatnonzero(column.isna())):
        raise UserError(f"The --inputs column {column.name!r} names no file in {name_rows(empty)}.")
    paths = [resolve(cell, folder) for cell in column]
    if absent := [row for row, path in enumerate(paths) if not (os.path.isfile(path) or os.path.isdir(path))]:
        raise UserError(
            f"The --inputs column {column.name!r} names a file that does not exist in {name_rows(absent)}: "
            f"{paths[absent[0]]}. Relative paths start at {folder.absolute()}."
        )
    return paths


def names_example(path: Path) -> bool:
    """Whether a path is a WFDB header, a DICOM file or a folder of them, whose names need not look like paths."""
    try:
        return os.path.exists(path) and (path.suffix == ".hea" or dicom.is_dicom(dicom.files(path)[0]))
    except dicom.Damaged, OSError:
        return False


def _reader(kind: str) -> Reader:
    return cast(Reader, importlib.import_module(f"cibp_jax.data.readers.{_MODULES[kind]}"))


def _kind(paths: list[Path]) -> str:
    """What all the files hold. DICOM holds what the first row does, which its reader then checks."""

    def by_name(path: Path) -> str | None:
        kind = next((kind for kind in _MODULES if path.name.lower().endswith(_reader(kind).SUFFIXES)), None)
        if kind is None and not dicom.is_dicom(path):
            raise ValueError("it is not a PNG, JPEG, TIFF, BMP, DICOM, NIfTI, MGZ, WFDB or EDF file")
        return kind

    kinds = list(each_file(by_name, paths))
    first = kinds[0] or ("volume" if next(each_file(dicom.is_volume, paths[:1])) else "picture")
    for row, kind in enumerate(kinds):
        if kind != first and (kind or first == "record"):
            raise UserError(f"{paths[row]} ({name_rows([row])}) is not the same kind of file as {paths[0]} (row 1).")
    return first


def _present(paths: list[Path]) -> list[Path]:
    if absent := [path for path in paths if not path.is_file()]:
        raise FileNotFoundError(f"it needs {absent[0].name}, which does not exist")
    return paths


def each_file[Result](function: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    """`function` of each file, in order, on threads. Only a few results wait in memory at a time."""

    def guarded(row: int) -> Result:
        try:
            return function(paths[row])
        except Exception as error:  # The decoders raise all kinds of errors for a damaged file.
            reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise UserError(f"Cannot read {paths[row]} ({name_rows([row])}): {reason}.") from error

    workers = min(16, usable_cores())
    with dicom.silenced(), ThreadPoolExecutor(workers) as pool:
        waiting: collections.deque[Future[Result]] = collections.deque()
        for row in range(len(paths)):
            waiting.append(pool.submit(guarded, row))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
