"""From options to a `Dataset`, and from new rows to what a trained model reads."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.data.columns import (
    columns_of,
    describe,
    group_column,
    read_as_trained,
    read_roles,
    read_variable,
    role_flags,
)
from cibp_jax.data.dataset import Dataset, InputSpec, Variable
from cibp_jax.data.inputs import read_new_inputs, read_training_inputs
from cibp_jax.data.naming import name_some
from cibp_jax.data.readers.arrays import blocks
from cibp_jax.data.readers.features import feature_warnings
from cibp_jax.data.splits import read_split
from cibp_jax.data.table import TableSource, find_column, read_table
from cibp_jax.errors import UserError


class NewRows(NamedTuple):
    """Rows to predict or encode."""

    inputs: np.ndarray  # (examples, *spec.shape)
    table: pd.DataFrame  # One row for each row given. It has no columns if there was no table.
    confounders: tuple[Variable, ...]  # One value for each example.
    notes: tuple[str, ...]
    source_rows: np.ndarray | None = None  # The table row of each example, where a record gives several beats.


def load_dataset(options: DataOptions, cache_dir: Path | None = None) -> Dataset:
    """The built-in dataset or the user's files that `options` name. Files are decoded into `cache_dir`."""
    if options.dataset is not None:
        if options.table is not None or options.inputs is not None:
            raise UserError("Pass either --dataset, or --table with --inputs, but not both.")
        from cibp_jax.data.builtin.catalog import load_builtin

        return load_builtin(options)
    if options.table is None:
        raise UserError("Pass --table with --inputs and --label, or a built-in --dataset.")
    if options.split is not None and options.folds is not None:
        raise UserError("Pass either --split or --folds, but not both.")

    # The columns come first: their mistakes show at once, and decoding may take minutes.
    table = read_table(options.table)
    flags = _role_flags(table, options)
    roles = read_roles(table, options)
    known = tuple(read_variable(table, name, options) for name in options.known)
    split = (
        None if options.split is None else read_split(table, options.split, roles.groups, group_column(table, options))
    )
    inputs, spec, source_rows, input_notes = read_training_inputs(table, options, flags, cache_dir)

    notes = [*input_notes, *roles.notes]
    for variable in known:
        notes += describe(table, variable, "Known column")
    if spec.source == "features":
        notes += feature_warnings(inputs, spec.channels, roles.label)
    rows = np.arange(len(table)) if source_rows is None else source_rows
    return Dataset(
        inputs=inputs,
        spec=spec,
        table=table if source_rows is None else table.iloc[rows].reset_index(drop=True),
        label=roles.label.take(rows),
        confounders=tuple(variable.take(rows) for variable in roles.confounders),
        known=tuple(variable.take(rows) for variable in known),
        groups=roles.groups[rows],
        split=None if split is None else split[rows],
        notes=tuple(notes),
    )


def load_new_rows(
    table: TableSource | None,
    inputs: Any,
    spec: InputSpec,
    confounders: Mapping[str, tuple[str, ...] | None] | None = None,
    cache_dir: Path | None = None,
) -> NewRows:
    """Rows in the form that a model was trained on. `confounders` gives the levels of those that it needs."""
    frame = None if table is None else read_table(table)
    notes = [] if frame is None else list(frame.attrs["notes"])
    variables = []
    for name, levels in (confounders or {}).items():
        if frame is None:
            raise UserError(f"This model needs its confounders. Pass a --table with {name_some(confounders or ())}.")
        variable, warnings = read_as_trained(frame, name, levels)
        variables.append(variable)
        notes += warnings
    examples = read_new_inputs(frame, table, inputs, spec, cache_dir)
    if (rows := examples.source_rows) is not None:
        variables = [variable.take(rows) for variable in variables]
    if frame is None:
        frame = pd.DataFrame(index=range(len(examples.inputs) if rows is None else rows[-1] + 1))
    return NewRows(examples.inputs, frame, tuple(variables), (*notes, *examples.notes), rows)


def fingerprint(dataset: Dataset) -> dict[str, str]:
    """A hash of the content of each part that training depends on, wherever its files lie."""
    inputs = dataset.inputs
    codes, parts = (np.empty(0), np.empty(0)) if dataset.split is None else pd.factorize(dataset.split)
    return {
        "inputs": _hash([inputs.shape, inputs.dtype.name, dataset.spec.channels], blocks(inputs)),
        "label": _hash_variables([dataset.label]),
        "confounders": _hash_variables(list(dataset.confounders)),
        "groups": _hash([], [pd.factorize(dataset.groups)[0].astype(np.int64)]),
        "split": _hash(parts.tolist(), [codes.astype(np.int64)]),
    }


def _role_flags(table: pd.DataFrame, options: DataOptions) -> dict[str, str]:
    """The flag that names each column. Of two flags the later wins."""
    known = {column: "--known" for name in options.known for column in columns_of(table, name, "--known")}
    split = {find_column(table, options.split, "--split"): "--split"} if options.split else {}
    return known | split | role_flags(table, options)


def _hash_variables(variables: list[Variable]) -> str:
    # NaN has many bit patterns, and no value is infinite.
    values = (np.nan_to_num(variable.values.astype(np.float64), nan=np.inf) for variable in variables)
    return _hash([(variable.name, variable.levels) for variable in variables], values)


def _hash(description: list[Any], arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(repr(description).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
