"""What a built-in dataset hands to the catalog, and where it finds its files."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from cibp_jax.config.paths import cache_root
from cibp_jax.data.atomic import replacing
from cibp_jax.data.dataset import InputSpec
from cibp_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Source:
    """Examples, their table, and the roles that its columns have unless the user gives others."""

    inputs: np.ndarray
    table: pd.DataFrame
    label: str
    confounders: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    group: str | None = None
    categorical: tuple[str, ...] = ()  # Columns of numbers that are codes.
    continuous: tuple[str, ...] = ()  # Columns of whole numbers that are amounts.
    split: np.ndarray | None = None
    shifted: tuple[str, ...] = ()  # Parts of the split that are drawn unlike the training rows, on purpose.
    spec: InputSpec | None = None  # None for a bare array.
    notes: tuple[str, ...] = ()


def find_folder(data_dir: str | os.PathLike[str] | None, name: str, *markers: str) -> Path | None:
    """`data_dir` or its subfolder `name`, whichever has a match for one of the glob patterns `markers`."""
    if data_dir is None:
        return None
    root = Path(data_dir).expanduser()
    for folder in (root / name, root):
        if any(any(folder.glob(marker)) for marker in markers):
            return folder
    return None


def require_folder(data_dir: str | os.PathLike[str] | None, name: str, *markers: str, origin: str) -> Path:
    """As `find_folder`, or an error that says where the files come from."""
    if folder := find_folder(data_dir, name, *markers):
        return folder
    problem = "was not given" if data_dir is None else f"({data_dir}) has no {' or '.join(markers)}"
    raise UserError(f"The {name} data is not bundled, and --data_dir {problem}. {origin}")


def read_csv(path: Path, *required: str) -> pd.DataFrame:
    """A table that is part of a dataset, and so has a known layout with the columns `required`."""
    try:
        table = pd.read_csv(path)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if missing := [name for name in required if name not in table.columns]:
        raise UserError(f"{path} has no column {missing[0]!r}.")
    return table


def dataset_cache() -> Path:
    """Where downloads and prepared datasets are kept."""
    return cache_root() / "datasets"


def cache_folder(name: str, made_from: Iterable[bytes]) -> Path:
    """A folder in the cache that belongs to the contents `made_from`."""
    digest = hashlib.sha256()
    for content in made_from:
        digest.update(content)
    folder = dataset_cache() / f"{name}-{digest.hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Set CIBP_CACHE_DIR to another folder.") from error
    return folder


def save_arrays(path: Path, **arrays: Any) -> None:
    """Writes an .npz that is whole or absent, even when several processes write it at once."""
    with replacing(path) as scratch:
        np.savez(scratch, **arrays)


def load_arrays(path: Path, *names: str) -> list[np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return [archive[name] for name in names]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise UserError(f"Cannot read {', '.join(names)} from {path}: {error}") from error
