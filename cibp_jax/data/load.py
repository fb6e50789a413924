"""From options to a `Dataset`, and from new rows to what a trained model reads."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.columns import (
    columns_of,
    describe,
    group_column,
    read_as_trained,
    read_roles,
    read_variable,
    role_flags,
)
from cibp_jax.data.copies import example_keys, join_copies
from cibp_jax.data.dataset import Dataset, InputSpec, Variable
from cibp_jax.data.identity import own_id, read_ids
from cibp_jax.data.inputs import read_new_inputs, read_training_inputs
from cibp_jax.data.naming import name_some
from cibp_jax.data.placeholders import Missing
from cibp_jax.data.readers.arrays import blocks
from cibp_jax.data.readers.dicom_tags import read_tagged_table, with_tags
from cibp_jax.data.readers.feature_tables import feature_tables
from cibp_jax.data.readers.features import feature_warnings, gap_notes, without_label
from cibp_jax.data.readers.files import Examples
from cibp_jax.data.splits import read_partition, read_split
from cibp_jax.data.table import TableSource, find_column, folder_of, read_table
from cibp_jax.data.values import holds_words, read_categories
from cibp_jax.errors import UserError


class NewRows(NamedTuple):
    """Rows to predict or encode."""

    inputs: np.ndarray  # (examples, *spec.shape)
    table: pd.DataFrame  # One row for each row given. It has no columns if there was no table.
    confounders: tuple[Variable, ...]  # One value for each example.
    notes: tuple[str, ...]
    source_rows: np.ndarray | None = None  # The table row of each example, where a record gives several beats.
    id_column: str | None = None  # The --id column, if `table` has it.
    row_index: pd.Index | None = None  # That of the caller's DataFrame.


def load_dataset(options: DataOptions, cache_dir: Path | None = None, format_1: InputSpec | None = None) -> Dataset:
    """The built-in dataset or the user's files that `options` name. Files are decoded into `cache_dir`.

    `format_1` is what a workdir of that format was trained on. Its data is read as it was then, so that it resumes
    with the same rows, values and split.
    """
    if format_1:
        options = dataclasses.replace(options, missing=(*options.missing, "none"))
    if options.dataset is not None:
        if options.table is not None or options.inputs is not None:
            raise UserError("Pass either --dataset, or --table with --inputs, but not both.")
        from cibp_jax.data.builtin.catalog import load_builtin

        return load_builtin(options)
    if options.table is None:
        raise UserError("Pass --table with --inputs and --label, or a built-in --dataset.")
    if options.split is not None and (options.folds or options.holdout):
        raise UserError(f"Pass either --split or {'--holdout' if options.holdout else '--folds'}, but not both.")
    if format_1 and options.group is None:
        options = dataclasses.replace(options, group="none")

    # The columns come first: their mistakes show at once, and decoding may take minutes.
    table = read_tagged_table(options)
    if format_1:
        table = _without_case(table, options)
    roles = read_roles(table, options, _split_flags(table, options))
    known = tuple(read_variable(table, name, options) for name in options.known)
    group = group_column(table, options)
    split = None if options.split is None else read_split(table, options.split, roles.groups, group)
    partition = read_partition(table, options, roles.groups, group)
    inputs, spec, source_rows, input_notes = read_inputs(table, options, cache_dir, format_1)

    notes = [*input_notes, *roles.notes]
    for variable in known:
        notes += describe(table, variable, "Known column")
    if spec.source == "features":
        labels = [each.variable for each in roles.labels] or [roles.label]
        if not format_1 and (feature_tables(options.inputs, table) or np.ravel(options.inputs).tolist() == ["*"]):
            for label in labels:
                inputs, spec, dropped = without_label(inputs, spec, label)
                notes += dropped
        notes += feature_warnings(inputs, spec.channels, labels)
    rows = np.arange(len(table)) if source_rows is None else source_rows
    groups = roles.groups[rows]
    if not format_1:
        merged = join_copies(
            inputs, example_keys(inputs, spec.dtype), groups, drawn=split is None and partition is None
        )
        if fewer := len(np.unique(groups)) - len(np.unique(merged)):
            notes.append(
                f"{fewer:,} row(s) or group(s) repeat the inputs of another. Copies stay on one side of a split."
            )
            groups = merged
    return Dataset(
        inputs=inputs,
        spec=spec,
        table=table if source_rows is None else table.iloc[rows].reset_index(drop=True),
        label=roles.label.take(rows),
        confounders=tuple(variable.take(rows) for variable in roles.confounders),
        known=tuple(variable.take(rows) for variable in known),
        groups=groups,
        split=None if split is None else split[rows],
        notes=tuple(notes),
        id_column=find_column(table, options.id) if options.id else own_id(table),
        source_rows=source_rows,
        partition=partition and partition.take(rows),
        labels=tuple(each._replace(variable=each.variable.take(rows)) for each in roles.labels),
    )


def read_inputs(
    table: pd.DataFrame, options: DataOptions, cache_dir: Path | None = None, format_1: InputSpec | None = None
) -> Examples:
    """The examples of `options.inputs`, in the order of `table`. Missing features are NaN."""
    flags = {column: "--known" for name in options.known for column in columns_of(table, name, "--known")}
    flags |= _split_flags(table, options) | role_flags(table, options)
    return _with_gaps(read_training_inputs(table, options, flags, cache_dir, format_1), options.missing)


def load_new_rows(
    table: TableSource | None,
    inputs: Any,
    spec: InputSpec,
    confounders: Mapping[str, tuple[str, ...] | None] | None = None,
    cache_dir: Path | None = None,
    *,
    id_column: str | None = None,
    missing: Sequence[str] = (),
    usual: np.ndarray | None = None,
) -> NewRows:
    """Rows in the form that a model was trained on.

    Args:
        table, inputs: As in training. Either may be None.
        spec: What the model reads.
        confounders: The levels of each confounder that the model needs.
        cache_dir: Where files are decoded.
        id_column: Joins `inputs` to `table`, if `table` has it.
        missing: `--missing`.
        usual: (features, 2), the range of each feature in training, against which placeholders stand out.
    """
    tables = feature_tables(inputs, None) if table is None else []
    if tables:
        table = tables[0].to_frame() if isinstance(tables[0], pd.Series) else tables[0]
    frame = None if table is None else read_table(table)
    if frame is not None:
        paths_column = inputs if isinstance(inputs, str) else spec.column
        frame = with_tags(frame, [spec.column and id_column, *(confounders or ())], paths_column, folder_of(table))
    if tables and frame is not None and id_column and fold(id_column) not in map(fold, frame.columns):
        first = frame.iloc[:, 0]  # FreeSurfer heads its IDs with the name of the measure.
        frame = frame.rename(columns={first.name: id_column}) if holds_words(first) and first.is_unique else frame
    if frame is None or id_column is None or fold(id_column) not in map(fold, frame.columns):
        id_column = None
    else:
        id_column = read_ids(frame, id_column)
    notes = [] if frame is None else list(frame.attrs["notes"])
    variables = []
    for name, levels in (confounders or {}).items():
        if frame is None:
            raise UserError(f"This model needs its confounders. Pass a --table with {name_some(confounders or ())}.")
        variable, warnings = read_as_trained(frame, name, levels, missing)
        variables.append(variable)
        notes += warnings
    options = DataOptions(table=table, inputs=inputs, id=id_column, missing=tuple(missing))
    examples = _with_gaps(read_new_inputs(frame, options, spec, cache_dir), missing, usual)
    if (rows := examples.source_rows) is not None:
        variables = [variable.take(rows) for variable in variables]
    if frame is None:
        frame = pd.DataFrame(index=range(len(examples.inputs) if rows is None else rows[-1] + 1))
    index = table.index if isinstance(table, pd.DataFrame) and len(table) == len(frame) else None
    return NewRows(examples.inputs, frame, tuple(variables), (*notes, *examples.notes), rows, id_column, index)


def fingerprint(dataset: Dataset) -> dict[str, str]:
    """A hash of the content of each part that training depends on, wherever its files lie."""
    inputs = dataset.inputs
    codes, parts = (np.empty(0), np.empty(0)) if dataset.split is None else pd.factorize(dataset.split)
    partition = {} if dataset.partition is None else {"folds": _hash_variables([dataset.partition])}
    return partition | {
        "inputs": _hash([inputs.shape, inputs.dtype.name, dataset.spec.channels], blocks(inputs)),
        "label": _hash_variables([each.variable for each in dataset.labels] or [dataset.label]),
        "confounders": _hash_variables(list(dataset.confounders)),
        "groups": _hash([], [pd.factorize(dataset.groups)[0].astype(np.int64)]),
        "split": _hash(parts.tolist(), [codes.astype(np.int64)]),
    }


def _split_flags(table: pd.DataFrame, options: DataOptions) -> dict[str, str]:
    named = {"--split": options.split, "--folds": options.folds, "--holdout": options.holdout}
    return {
        column: flag
        for flag, name in named.items()
        if isinstance(name, str)
        for column in columns_of(table, name, flag)
    }


def _without_case(table: pd.DataFrame, options: DataOptions) -> pd.DataFrame:
    """Format 1 merged the genotypes Aa and aa, like any other words that differ only in case."""
    table = table.copy(deep=False)
    for name in (name for name in role_flags(table, options) if table[name].dtype.kind == "O"):
        codes, merged = read_categories(table[name], genotypes=False)
        if merged != read_categories(table[name])[1]:
            table[name] = pd.Series(codes).map(dict(enumerate(merged)))
    return table


def _with_gaps(examples: Examples, missing: Sequence[str], usual: np.ndarray | None = None) -> Examples:
    if examples.inputs.ndim != 2:
        return examples
    features = Missing.of(missing).in_features(examples.inputs, examples.spec.channels, usual)
    return examples._replace(inputs=features, notes=[*examples.notes, *gap_notes(features, examples.spec.channels)])


def _hash_variables(variables: list[Variable]) -> str:
    # NaN has many bit patterns, and no value is infinite.
    values = (np.nan_to_num(variable.values.astype(np.float64), nan=np.inf) for variable in variables)
    return _hash([(variable.name, variable.levels) for variable in variables], values)


def _hash(description: list[Any], arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(repr(description).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
