"""Working out what `--inputs` is, and reading it: an array, feature columns or a column of files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.naming import name_some
from cibp_jax.data.readers.arrays import arrange, arrange_as, is_array_file, read_array
from cibp_jax.data.readers.features import read_features, select_columns
from cibp_jax.data.readers.files import Examples, holds_paths, read_files
from cibp_jax.data.table import folder_of, is_table_file, read_table
from cibp_jax.errors import Caution, UserError


def read_training_inputs(
    table: pd.DataFrame, options: DataOptions, roles: Mapping[str, str], cache_dir: Path | None
) -> Examples:
    """The examples of `options.inputs`. `roles` gives the flag of each column that has another job."""
    if options.inputs is None:
        raise UserError(
            "Pass --inputs: a .npy or .npz file, a column of file paths, or feature columns such as 'lh_*'."
        )
    if _is_array(options.inputs):
        _refuse_unused(options, "an array", "input_shape")
        inputs, spec, note = arrange(read_array(options.inputs), options)
        _check_rows(len(inputs), table)
        return Examples(inputs, spec, None, [note])
    source, patterns, folder = _columns(options.inputs, table, options.table)
    by_folded = {fold(name): flag for name, flag in roles.items()}
    roles = {name: by_folded[fold(name)] for name in source.columns if fold(name) in by_folded}
    # A column of paths may well serve as the --group too.
    first = select_columns(source, patterns, {})[0] if len(patterns) == 1 and "*" not in patterns[0] else []
    names, notes = (first, []) if _are_paths(source, first, folder) else select_columns(source, patterns, roles)
    if _are_paths(source, names, folder):
        return read_files(source[names[0]], folder, options, cache_dir)
    _refuse_unused(options, "feature columns", "input_shape", "leads", "sampling_rate")
    spec = InputSpec("features", (len(names),), "float32", tuple(names))
    return Examples(read_features(source, names), spec, None, [f"Inputs are the columns {name_some(names)}.", *notes])


def read_new_inputs(
    table: pd.DataFrame | None, table_source: Any, inputs: Any, spec: InputSpec, cache_dir: Path | None
) -> Examples:
    """New examples in the form of `spec`. Without `inputs`, the table's columns are those used in training."""
    if inputs is not None and _is_array(inputs):
        array = arrange_as(read_array(inputs), spec)
        _check_rows(len(array), table)
        notes = []
        if spec.source == "features":
            notes.append(f"An array has no names, so its columns are taken to be {name_some(spec.channels)}, in order.")
        if spec.dtype != array.dtype.name and "uint8" in (spec.dtype, array.dtype.name):
            notes.append(
                Caution(
                    f"the model was trained on {spec.dtype} values and these are {array.dtype}, from "
                    f"{array.min():g} to {array.max():g}. They must be on the same scale as in training."
                )
            )
        return Examples(array, spec, None, notes)
    if inputs is None:
        inputs = list(spec.channels) if spec.source == "features" else spec.column
        if table is None or inputs is None:
            raise UserError("Pass --inputs" + (" or --table." if inputs else ": the model was trained on an array."))
    source, patterns, folder = _columns(inputs, table, table_source)
    if spec.source == "features":
        features = read_features(source, spec.channels)
        chosen = {fold(name) for name in select_columns(source, patterns, {})[0]} if source is table else None
        if chosen is not None and (absent := [name for name in spec.channels if fold(name) not in chosen]):
            raise UserError(f"--inputs lacks {name_some(absent)}. Leave it out: the model finds its columns by name.")
        return Examples(features, spec, None, [])
    names, notes = select_columns(source, patterns, {})
    if _are_paths(source, names, folder) or (len(names) == 1 and spec.column is not None):
        return read_files(source[names[0]], folder, spec, cache_dir)
    notes.append(Caution("the model was trained on an array without names, so these columns are taken in order."))
    return Examples(arrange_as(read_features(source, names), spec), spec, None, notes)


def _is_array(inputs: Any) -> bool:
    if isinstance(inputs, str | os.PathLike):
        return is_array_file(inputs)
    if isinstance(inputs, pd.DataFrame | pd.Series):
        return False
    if isinstance(inputs, list | tuple | pd.Index) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OU"):
        return not (len(inputs) and all(isinstance(item, str | os.PathLike) for item in inputs))
    return True


def _columns(inputs: Any, table: pd.DataFrame | None, table_source: Any) -> tuple[pd.DataFrame, list[str], Path]:
    """The table that holds the inputs, the names or globs of their columns, and where its paths start."""
    if isinstance(inputs, pd.Series):
        inputs = inputs.to_frame()
    if isinstance(inputs, pd.DataFrame):
        _check_order(inputs, table_source)
        inputs = inputs.reset_index(drop=True)
    elif not isinstance(inputs, str | os.PathLike):
        names = [os.fspath(item) for item in inputs]
        if table is not None and (names[0] in table.columns or not os.path.isfile(names[0])):
            return table, names, folder_of(table_source)
        inputs = pd.DataFrame({"file": names})
    elif not is_table_file(inputs):
        text = os.fspath(inputs)
        if os.path.exists(text) and (table is None or text not in table.columns):
            if table is not None or not os.path.isfile(text):
                raise UserError(
                    f"--inputs={text} is not a .npy or .npz. For other files, name a column of their paths."
                )
            return pd.DataFrame({"file": [text]}), ["file"], Path()
        if table is None:
            raise UserError(f"--inputs={text} is not a .npy or .npz file. If it names columns, pass their --table.")
        names = [text] if text in table.columns else [name.strip() for name in text.split(",") if name.strip()]
        if not names:
            raise UserError("--inputs is empty.")
        return table, names, folder_of(table_source)
    source = read_table(inputs)
    _check_rows(len(source), table)
    return source, ["*"], folder_of(inputs)


def _are_paths(table: pd.DataFrame, names: list[str], folder: Path) -> bool:
    return len(names) == 1 and holds_paths(table[names[0]], folder)


def _check_rows(count: int, table: pd.DataFrame | None) -> None:
    if table is not None and count != len(table):
        raise UserError(f"--inputs has {count:,} rows but --table has {len(table):,}. They must match, row for row.")


def _check_order(inputs: pd.DataFrame, table: Any) -> None:
    if not isinstance(table, pd.DataFrame) or len(table) != len(inputs) or table.index.equals(inputs.index):
        return
    if inputs.index.isin(table.index).all():
        raise UserError("`inputs` and `table` have the same index in different orders. Use inputs.loc[table.index].")


def _refuse_unused(options: DataOptions, what: str, *names: str) -> None:
    for name in names:
        if getattr(options, name):
            raise UserError(f"--{name} does not apply when --inputs is {what}.")
