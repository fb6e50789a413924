"""Inputs that come in tables of their own, as FreeSurfer and pyradiomics write them."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.data.identity import Joined, join
from cibp_jax.data.naming import name_some
from cibp_jax.data.table import is_table_file
from cibp_jax.errors import UserError

type FeatureTable = str | os.PathLike[str] | pd.DataFrame | pd.Series


def feature_tables(inputs: Any, table: pd.DataFrame | None) -> list[FeatureTable]:
    """The tables that `--inputs` names, or none if it is something else."""
    if isinstance(inputs, str | os.PathLike):
        text = os.fspath(inputs)
        if table is not None and text in table.columns:
            return []
        parts = [part.strip() for part in text.split(",")]
        inputs = parts if all(map(is_table_file, parts)) else [text]
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    return items if all(isinstance(item, pd.DataFrame | pd.Series) or is_table_file(item) for item in items) else []


def join_tables(
    table: pd.DataFrame,
    source: object,
    others: Sequence[FeatureTable],
    id_column: str | None,
    trained: Sequence[str] = (),
) -> Joined:
    """All the columns of `others`, in the order of `table`'s rows.

    A column that several tables repeat is kept once. One whose values differ is named after each file, as t1/volume.
    `trained` are the features of a trained model, which settled that for new rows.
    """
    titles = [f"--inputs={other}" if isinstance(other, str | os.PathLike) else "--inputs" for other in others]
    joined = [
        join(table, source, other, id_column, title, trained) for other, title in zip(others, titles, strict=True)
    ]
    notes = [note for each in joined for note in each.notes]
    if len(joined) == 1:
        return joined[0]
    stems = [_stem(other) for other in others]
    stems = stems if all(stems) and len(set(stems)) == len(stems) else [f"table{i + 1}" for i in range(len(others))]
    by_name: dict[str, dict] = collections.defaultdict(dict)
    for stem, each in zip(stems, joined, strict=True):
        for name, column in each.rows.items():
            by_name[name][stem] = column
    columns, repeated = {}, []
    for name, versions in by_name.items():
        first, *rest = versions.values()
        same = all(_agree(first, column) for column in rest)
        if same and not any(f"{stem}/{name}" in trained for stem in versions):
            columns[name] = first
            repeated += [name] * bool(rest)
        elif name in trained:
            raise UserError(f"The tables of --inputs disagree on {name!r}, which was one column in training.")
        else:
            columns |= {f"{stem}/{name}": column for stem, column in versions.items()}
    if repeated:
        notes.append(f"Several tables of --inputs repeat {name_some(repeated)}. Each is used once.")
    return Joined(pd.DataFrame(columns), tuple(notes))


def _stem(other: FeatureTable) -> str:
    return Path(Path(other).name.removesuffix(".gz")).stem if isinstance(other, str | os.PathLike) else ""


def _agree(first: pd.Series, second: pd.Series) -> bool:
    if first.dtype.kind in "iuf" and second.dtype.kind in "iuf":  # Tools round one figure differently.
        return np.allclose(first.astype(float), second.astype(float), rtol=1e-5, atol=0, equal_nan=True)
    return first.equals(second)
