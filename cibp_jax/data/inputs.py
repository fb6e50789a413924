"""Working out what `--inputs` is, and reading it: an array, feature columns or a column of files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.identifiers import is_id, repeating_id
from cibp_jax.data.naming import name_some
from cibp_jax.data.readers.archive_ids import in_table_order
from cibp_jax.data.readers.arrays import arrange, arrange_as, is_array_file, read_array, read_new_array
from cibp_jax.data.readers.feature_tables import feature_tables, join_tables
from cibp_jax.data.readers.features import matching_columns, read_features, select_columns
from cibp_jax.data.readers.files import Examples, holds_paths, read_files
from cibp_jax.data.table import folder_of, read_table
from cibp_jax.errors import Caution, UserError


class Located(NamedTuple):
    """Where the columns of `--inputs` are."""

    table: pd.DataFrame
    patterns: list[str]  # Their names or globs.
    folder: Path  # Where relative paths start.
    notes: tuple[str, ...] = ()


def read_training_inputs(
    table: pd.DataFrame,
    options: DataOptions,
    roles: Mapping[str, str],
    cache_dir: Path | None,
    format_1: InputSpec | None = None,
) -> Examples:
    """The examples of `options.inputs`. `roles` gives the flag of each column that has another job.

    `format_1` is what a workdir of that format was trained on. It paired tables by position, and chose its columns.
    """
    if options.inputs is None:
        raise UserError(
            "Pass --inputs: a .npy or .npz file, a column of file paths, or feature columns such as 'lh_*'."
        )
    tables = feature_tables(options.inputs, table)
    if not tables and _is_array(options.inputs):
        array = read_array(options.inputs, gaps=True)
        array = array if format_1 else in_table_order(array, options.inputs, table, options.id)
        inputs, spec, note = arrange(array, options)
        _check_rows(len(inputs), table)
        return Examples(inputs, spec, None, [note])
    if tables and format_1:
        first = tables[0].to_frame() if isinstance(tables[0], pd.Series) else tables[0]
        located = Located(read_table(first), ["*"], folder_of(first))
        _check_rows(len(located.table), table)
    else:
        located = _columns(options.inputs, table, options.table, options.id)
    source, patterns, folder, join_notes = located
    if tables and options.group is None and (name := repeating_id(source, np.arange(len(source)), set(roles))):
        raise UserError(
            f"The column {name!r} of --inputs repeats, so rows are not independent. Put it in --table and name it as "
            "--group, or pass --group=none."
        )
    by_folded = {fold(name): flag for name, flag in roles.items()}
    roles = {name: by_folded[fold(name)] for name in source.columns if fold(name) in by_folded}
    if column := _path_column(located, roles):
        repeats_leads = format_1 and len(set(format_1.channels)) < len(format_1.channels)  # They are now numbered.
        examples = read_files(source[column], folder, format_1 if format_1 and repeats_leads else options, cache_dir)
        return examples._replace(notes=[*examples.notes, *join_notes])
    names, notes = select_columns(source, patterns, roles, format_1.channels if format_1 else ())
    spec = InputSpec("features", (len(names),), "float32", tuple(names))
    notes = [f"Inputs are the columns {name_some(names)}.", *notes, *join_notes]
    return Examples(read_features(source, names, options.missing), spec, None, notes)


def read_new_inputs(
    table: pd.DataFrame | None, options: DataOptions, spec: InputSpec, cache_dir: Path | None
) -> Examples:
    """New examples in the form of `spec`. Without `options.inputs`, the table's columns are those used in training."""
    inputs = options.inputs
    if inputs is not None and not feature_tables(inputs, table) and _is_array(inputs):
        array = in_table_order(read_new_array(inputs, spec, gaps=len(spec.shape) == 1), inputs, table, options.id)
        _check_rows(len(array), table)
        notes = []
        if spec.source == "features":
            notes.append(f"An array has no names, so its columns are taken to be {name_some(spec.channels)}, in order.")
        return Examples(array, spec, None, notes)
    if inputs is None:
        inputs = list(spec.channels) if spec.source == "features" else spec.column
        if table is None or inputs is None:
            raise UserError("Pass --inputs" + (" or --table." if inputs else ": the model was trained on an array."))
    located = _columns(inputs, table, options.table, options.id, spec.channels)
    source, patterns, folder, _ = located
    join_notes = [note for note in located.notes if isinstance(note, Caution)]  # Every note on new rows is a warning.
    if spec.source == "features":
        features = read_features(source, spec.channels, options.missing)
        if table is not None and source is table:
            chosen = {fold(name) for name in select_columns(table, patterns, {}, set(table.columns))[0]}
            if absent := [name for name in spec.channels if fold(name) not in chosen]:
                raise UserError(
                    f"--inputs lacks {name_some(absent)}. Leave it out: the model finds its columns by name."
                )
        return Examples(features, spec, None, [*join_notes])
    named = spec.column if patterns == ["*"] and spec.column in source.columns else None
    if column := named or _path_column(located, {}):
        examples = read_files(source[column], folder, spec, cache_dir)
        return examples._replace(notes=[*examples.notes, *join_notes])
    names, notes = select_columns(source, patterns, {})
    if len(names) == 1 and spec.column is not None:
        return read_files(source[names[0]], folder, spec, cache_dir)
    if len(spec.shape) == 1 and spec.channels:
        names = list(spec.channels)
    elif len(names) > 1 and len(patterns) < len(names) and not _are_numbered_in_order(names):
        raise UserError(
            "The model was trained on an array without names, so the order of these columns cannot be checked. "
            "Pass an array, or list each column in --inputs in the order of training."
        )
    return Examples(arrange_as(read_features(source, names, options.missing), spec), spec, None, [*notes, *join_notes])


def _is_array(inputs: Any) -> bool:
    if isinstance(inputs, str | os.PathLike):
        return is_array_file(inputs)
    if isinstance(inputs, list | tuple | pd.Index) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OU"):
        return not (len(inputs) and all(isinstance(item, str | os.PathLike) for item in inputs))
    return True


def _columns(
    inputs: Any, table: pd.DataFrame | None, table_source: Any, id_column: str | None, trained: Sequence[str] = ()
) -> Located:
    if tables := feature_tables(inputs, table):
        assert table is not None  # With no --table, the first of these stands in.
        rows, notes = join_tables(table, table_source, tables, id_column, trained)
        return Located(rows, ["*"], Path() if isinstance(tables[0], pd.Series) else folder_of(tables[0]), notes)
    if not isinstance(inputs, str | os.PathLike):
        names = [os.fspath(item) for item in inputs]
        if table is not None and (names[0] in table.columns or not os.path.isfile(os.path.expanduser(names[0]))):
            return Located(table, names, folder_of(table_source))
        _check_rows(len(names), table)
        return Located(pd.DataFrame({"file": names}), ["file"], Path())
    text = os.fspath(inputs)
    if os.path.exists(path := os.path.expanduser(text)) and (table is None or text not in table.columns):
        if table is not None or not os.path.isfile(path):
            raise UserError(f"--inputs={text} is not a .npy or .npz. For other files, name a column of their paths.")
        return Located(pd.DataFrame({"file": [path]}), ["file"], Path())
    if table is None:
        raise UserError(f"--inputs={text} is not a .npy or .npz file. If it names columns, pass their --table.")
    names = [text] if text in table.columns else [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise UserError("--inputs is empty.")
    return Located(table, names, folder_of(table_source))


def _path_column(located: Located, roles: Mapping[str, str]) -> str | None:
    """The column of files, if that is all that `--inputs` names. It may serve as the --group or --id too."""
    table = located.table
    names = list(dict.fromkeys(name for pattern in located.patterns for name in matching_columns(table, pattern)))
    if len(names) > 1:
        names = [name for name in names if name not in roles and not is_id(table[name])]
    return names[0] if len(names) == 1 and holds_paths(table[names[0]], located.folder) else None


def _are_numbered_in_order(names: list[str]) -> bool:
    """Whether the names run as `f0, f1, f2` do, as the columns of an array are commonly named."""
    stem = names[0].rstrip("0123456789")
    numbers = [int(rest) if (rest := name.removeprefix(stem)).isdecimal() else -1 for name in names]
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(names)))


def _check_rows(count: int, table: pd.DataFrame | None) -> None:
    if table is not None and count != len(table):
        raise UserError(f"--inputs has {count:,} rows but --table has {len(table):,}. They must match, row for row.")
