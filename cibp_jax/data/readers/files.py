"""Inputs that are one file for each row: finding the files, and decoding them in parallel."""

import collections
import dataclasses
import importlib
import os
import sys
import time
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
from cibp_jax.data.readers.arrays import check_example_size
from cibp_jax.errors import Caution, UserError, import_extra

_SUFFIXES = {
    "image": (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"),
    "nifti": (".nii", ".nii.gz"),
    "wfdb": (".hea", ".dat"),
}
_MODULES = {"image": "images", "nifti": "nifti", "wfdb": "records"}
_EXTRAS = {"nifti": "nibabel", "wfdb": "wfdb"}
_LOG_EVERY_SECONDS = 10


class Reader(Protocol):
    """What the module of a file format provides."""

    def parts(self, path: Path) -> list[Path]:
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
    """Whether a column names files, and is not a feature. WFDB records may have numbers for names."""
    first = next((spell(cell) for cell in column.dropna().iloc[:1]), "")
    is_text = (
        column.dtype.kind not in "biuf" and any(mark in first for mark in "./\\_") and any(map(str.isalpha, first))
    )
    return bool(first) and (is_text or os.path.isfile(folder / f"{first}.hea"))


def read_files(column: pd.Series, folder: Path, wanted: DataOptions | InputSpec, cache_dir: Path | None) -> Examples:
    """Decodes a column of paths: for training as the options say, or as a trained model's spec does."""
    kind, paths = _locate(column, folder)
    if kind in _EXTRAS:
        import_extra(_EXTRAS[kind], kind)
    reader = cast(Reader, importlib.import_module(f"cibp_jax.data.readers.{_MODULES[kind]}"))
    headers, parts = zip(*_each(lambda path: (reader.inspect(path), _present(reader.parts(path))), paths), strict=True)
    if isinstance(wanted, InputSpec):
        spec = wanted
        dtype, notes = reader.prepare(list(headers), spec)
    else:
        spec, notes = reader.plan(list(headers), wanted)
        dtype = spec.dtype
    check_example_size(spec.shape)

    def decode(path: Path) -> np.ndarray:
        examples = reader.decode(path, spec)
        if not np.isfinite(examples).all():
            raise ValueError("it has NaN or infinite values. Replace them, for instance with 0")
        return examples

    inputs, counts = cached_examples(
        lambda: map_files(decode, paths),
        [part for of_one in parts for part in of_one],
        repr(dataclasses.replace(spec, column=None)),
        spec.shape,
        dtype,
        len(paths) * (spec.beats if kind == "wfdb" else 1),
        cache_dir,
    )
    if isinstance(wanted, DataOptions) and len(again := np.flatnonzero(pd.Series(paths).duplicated())):
        notes.append(Caution(f"an earlier row names the same file as {name_rows(again)}. Do they share a --group?"))
    source_rows = np.repeat(np.arange(len(paths)), counts) if kind == "wfdb" else None
    return Examples(inputs, dataclasses.replace(spec, column=str(column.name)), source_rows, notes)


def map_files[Result](function: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    """`function` of each file, in parallel and with progress. An error names its file."""
    return _with_progress(_each(function, paths), len(paths))


def _locate(column: pd.Series, folder: Path) -> tuple[str, list[Path]]:
    if len(empty := np.flatnonzero(column.isna())):
        raise UserError(f"The --inputs column {column.name!r} names no file in {name_rows(empty)}.")
    # A table made on Windows has backslashes.
    paths = [_header_if_record(folder / os.path.expanduser(spell(cell).replace("\\", "/"))) for cell in column]
    if absent := [row for row, path in enumerate(paths) if not os.path.isfile(path)]:
        raise UserError(
            f"The --inputs column {column.name!r} names a file that does not exist in {name_rows(absent)}: "
            f"{paths[absent[0]]}. Relative paths start at {folder.absolute()}."
        )
    kinds = [next((k for k, ends in _SUFFIXES.items() if path.name.lower().endswith(ends)), "") for path in paths]
    for row, kind in enumerate(kinds):
        if not kind:
            raise UserError(f"{paths[row]} ({name_rows([row])}) is not a PNG, JPEG, TIFF, BMP, NIfTI or WFDB file.")
        if kind != kinds[0]:
            raise UserError(f"{paths[row]} ({name_rows([row])}) is not the same kind of file as {paths[0]} (row 1).")
    return kinds[0], paths


def _header_if_record(path: Path) -> Path:
    if path.suffix == ".dat":
        return path.with_suffix(".hea")
    return Path(f"{path}.hea") if not os.path.isfile(path) and os.path.isfile(f"{path}.hea") else path


def _present(paths: list[Path]) -> list[Path]:
    if absent := [path for path in paths if not path.is_file()]:
        raise FileNotFoundError(f"it needs {absent[0].name}, which does not exist")
    return paths


def _each[Result](function: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    """`function` of each file, in order, on threads. Only a few results wait in memory at a time."""

    def guarded(row: int) -> Result:
        try:
            return function(paths[row])
        except Exception as error:  # The decoders raise all kinds of errors for a damaged file.
            reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise UserError(f"Cannot read {paths[row]} ({name_rows([row])}): {reason}.") from error

    workers = min(16, usable_cores())
    with ThreadPoolExecutor(workers) as pool:
        waiting: collections.deque[Future[Result]] = collections.deque()
        for row in range(len(paths)):
            waiting.append(pool.submit(guarded, row))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _with_progress[Result](results: Iterator[Result], total: int) -> Iterator[Result]:
    """A bar on a terminal, and a plain line now and then in a log."""
    if sys.stderr.isatty():
        from rich import console, progress

        yield from progress.track(results, "Decoding files", total, console=console.Console(stderr=True))
        return
    logged = time.monotonic()
    for done, result in enumerate(results, 1):
        if done == total or time.monotonic() - logged > _LOG_EVERY_SECONDS:
            print(f"Decoded {done:,} of {total:,} files.", file=sys.stderr, flush=True)
            logged = time.monotonic()
        yield result
