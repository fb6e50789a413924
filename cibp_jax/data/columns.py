"""Turning columns into labels, confounders and groups, and saying how each was read."""

import collections
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.config.data import ColumnOptions, DataOptions
from cibp_jax.data.cells import MISSING_WORDS, fold, parse_number
from cibp_jax.data.dataset import Label, Variable
from cibp_jax.data.identifiers import repeating_id
from cibp_jax.data.identity import read_ids
from cibp_jax.data.labels import joint_strata
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.overlap import overlap_warnings
from cibp_jax.data.placeholders import Missing
from cibp_jax.data.table import find_column
from cibp_jax.data.values import FEW_VALUES, distinct_words, holds_amounts, read_categories, read_numbers
from cibp_jax.errors import Caution, UserError

MAX_LEVELS = 1000
_ROWS_STAY = "Those rows stay, and count for everything else."


class Roles(NamedTuple):
    label: Variable  # Of several labels, the strata that a split must balance.
    confounders: tuple[Variable, ...]
    groups: np.ndarray
    notes: tuple[str, ...]
    labels: tuple[Label, ...] = ()  # Empty unless there are several.


def read_roles(table: pd.DataFrame, options: ColumnOptions, taken: Iterable[str] = ()) -> Roles:
    """The label, confounders and groups of a table from `read_table`. The columns `taken` have other jobs."""
    if not (names := label_names(table, options.label)):
        raise UserError(f"Pass --label, the column to predict. The table has {name_some(table.columns)}.")
    if len(names) > 1 and not isinstance(options, DataOptions):
        raise UserError(f"--label names {name_some(names)}, but an audit takes one label. Audit each in turn.")
    label_columns = [find_column(table, name, "--label") for name in names]
    parts = [columns_of(table, name, "--confounders") for name in options.confounders]
    if both := [column for column in label_columns if any(column in each for each in parts)]:
        raise UserError(f"{both[0]!r} is both --label and in --confounders: it cannot be separated from itself.")
    for flag, columns in ("--label", label_columns), ("--confounders", [":".join(sorted(each)) for each in parts]):
        if repeated := [name for name, count in collections.Counter(columns).items() if count > 1]:
            raise UserError(f"{flag} names {name_some(repeated)} more than once.")

    labels = [_read_label(table, name, options, may_be_blank=len(names) > 1) for name in names]
    confounders = tuple(read_variable(table, name, options) for name in options.confounders)
    if options.id is not None:
        read_ids(table, options.id)
    for label in labels if options.group is None else ():
        refuse_forgotten_group(table, label, {*role_flags(table, options), *taken})
    groups, group_notes = _read_groups(table, group_column(table, options))

    first = list(table.attrs.get("notes", ()))
    notes = [*(note for each in confounders for note in describe(table, each, "Confounder")), *group_notes]
    if len(labels) > 1:
        several = tuple(Label(label, _label_notes(table, label, confounders)) for label in labels)
        return Roles(joint_strata(labels), confounders, groups, (*first, *notes), several)
    (label,) = labels
    notes = [*first, *describe(table, label, "Label"), *notes, *overlap_warnings(label, confounders)]
    return Roles(label, confounders, groups, tuple(notes))


def label_names(table: pd.DataFrame, text: str | None) -> list[str]:
    """The labels that `--label` lists. A comma inside a column's name parts nothing.

    >>> label_names(pd.DataFrame(columns=["mass", "oedema, left"]), "oedema, left,mass")
    ['oedema, left', 'mass']
    """
    columns, pieces, names = set(map(fold, table.columns)), (text or "").split(","), []
    while pieces:
        count = next((n for n in range(len(pieces), 1, -1) if fold(",".join(pieces[:n]).strip()) in columns), 1)
        names.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return [name for name in names if name]


def _read_label(table: pd.DataFrame, name: str, options: ColumnOptions, may_be_blank: bool) -> Variable:
    label = read_variable(table, name, options)
    if len(missing := np.flatnonzero(np.isnan(label.values))) and not may_be_blank:
        raise UserError(f"The label {label.name!r} is missing in {name_rows(missing)}. Fill in or delete those rows.")
    if np.nanmin(label.values) == np.nanmax(label.values):
        blanks = " A blank means unknown: if it stands for no, fill it in." * bool(len(missing))
        raise UserError(f"The label {label.name!r} is the same in every row, so there is nothing to predict.{blanks}")
    return label


def _label_notes(table: pd.DataFrame, label: Variable, confounders: Sequence[Variable]) -> tuple[str, ...]:
    notes = describe(table, label, "Label", "Those rows are predicted, but not trained on or scored for it.")
    return (*notes, *overlap_warnings(label, confounders))


def role_flags(table: pd.DataFrame, options: ColumnOptions) -> dict[str, str]:
    """The flag that gives each column a job other than being an input. Of two flags the later wins."""
    named = {
        "--id": (options.id,),
        "--confounders": options.confounders,
        "--group": (group_column(table, options),),
        "--label": label_names(table, options.label),
    }
    return {
        column: flag
        for flag, names in named.items()
        for name in names
        if name
        for column in columns_of(table, name, flag)
    }


def group_column(table: pd.DataFrame, options: ColumnOptions) -> str | None:
    """`--group`, unless it says that rows are independent."""
    name = options.group
    return None if name is None or (fold(name) == "none" and name not in table.columns) else name


def refuse_forgotten_group(table: pd.DataFrame, label: Variable, roles: set[str]) -> None:
    if name := repeating_id(table.drop(columns=label.name, errors="ignore"), label.values, roles):
        raise UserError(
            f"The column {name!r} has {table[name].nunique():,} IDs in {len(table):,} rows. Treating one person's rows "
            f"as independent makes noise look like a result. Pass --group={shlex.quote(name)}, or --group=none if "
            "the rows really are independent."
        )


def columns_of(table: pd.DataFrame, name: str, flag: str = "") -> list[str]:
    """The table's spelling of a column, or of each column of an intersection such as sex:site."""
    if ":" not in name or fold(name) in map(fold, table.columns):
        return [find_column(table, name, flag)]
    return [find_column(table, part.strip(), flag) for part in name.split(":")]


def read_variable(table: pd.DataFrame, name: str, options: ColumnOptions) -> Variable:
    """One column as categories or as amounts. Missing cells are NaN, but a column with nothing else is refused."""
    missing = Missing.of(options.missing)
    if len(parts := columns_of(table, name)) > 1:
        for part in parts:
            if not read_variable(table, part, options).categorical:
                raise UserError(
                    f"The intersection {name!r} needs categories, but {part!r} is an amount. "
                    f"Add a column of its bands, or pass --categorical={part} if it holds codes."
                )
    column = read_column(table, name, missing)
    as_codes = column.name in [find_column(table, other, "--categorical") for other in options.categorical]
    as_amounts = column.name in [find_column(table, other, "--continuous") for other in options.continuous]
    if as_codes and as_amounts:
        raise UserError(f"The column {name!r} is in both --categorical and --continuous.")
    if as_amounts or (not as_codes and holds_amounts(column)):
        variable = Variable(name, read_numbers(column, "" if as_amounts else f", or pass --categorical={name}"))
        missing.refuse_others(variable.values, name)
    else:
        if column.dtype.kind in "iuf" and not as_codes:
            missing.refuse_others(read_numbers(column), name)
        variable = Variable(name, *read_categories(column))
        if not as_codes:
            missing.refuse_among_categories(variable, is_label=name in label_names(table, options.label))
        count = len(variable.levels or ())
        if count > MAX_LEVELS:
            raise UserError(f"The column {name!r} has {count:,} categories. The limit is {MAX_LEVELS:,}. Is it an ID?")
        if not as_codes and count > max(2 * FEW_VALUES, 0.9 * len(column)):
            raise UserError(
                f"The column {name!r} has {count} different values in {len(column)} rows, like an ID. "
                f"If they are categories, pass --categorical={name}."
            )
    if np.isnan(variable.values).all():
        raise UserError(f"The column {name!r} is empty.")
    return variable


def read_as_trained(
    table: pd.DataFrame, name: str, levels: tuple[str, ...] | None, codes: Sequence[str] = ()
) -> tuple[Variable, list[str]]:
    """A confounder of new rows, coded as it was in training. A category that training never saw counts as missing."""
    column = read_column(table, name, Missing.of(codes), "confounder")
    notes = []
    if levels is None:
        values = read_numbers(column)
        Missing.of(codes).refuse_others(values, name)
        missing = np.isnan(values)
    else:
        indices, found = read_categories(column)
        missing = np.isnan(indices)
        # A spreadsheet may have turned the site 01 into 1 since training.
        by_number = {parse_number(level): index for index, level in enumerate(levels) if level[0].isdigit()}
        by_number.pop(None, None)
        key = str if len(set(map(fold, levels))) < len(levels) else fold
        by_name = {key(level): index for index, level in enumerate(levels)}
        lookup = [by_name.get(key(level), by_number.get(parse_number(level), np.nan)) for level in found]
        values = np.array([*lookup, np.nan])[np.where(missing, -1, indices).astype(int)]
        if unseen := [level for level, index in zip(found, lookup, strict=True) if np.isnan(index)]:
            rows = name_rows(np.flatnonzero(np.isnan(values) & ~missing))
            notes.append(Caution(f"training never saw {name_some(unseen)} in {name!r} ({rows}). It counts as missing."))
    if missing.any():
        notes.append(Caution(f"{name!r} is missing in {name_rows(np.flatnonzero(missing))}."))
    return Variable(name, values, None if levels is None else tuple(levels)), [*notes]


def describe(table: pd.DataFrame, variable: Variable, role: str, if_missing: str = _ROWS_STAY) -> list[str]:
    """How a column was read, and what is odd about it."""
    name, column = variable.name, read_column(table, variable.name, Missing.of(()))
    missing = np.isnan(variable.values)
    present = variable.values[~missing]
    if variable.levels is None:
        notes = [f"{role} {name!r} is read as an amount, from {present.min():g} to {present.max():g}."]
        if column.dtype.kind in "iuf" and np.all(present % 1 == 0) and len(np.unique(present)) <= len(present) / 2:
            notes[0] += f" If these are codes, pass --categorical={name}."
    else:
        count = "1 category" if len(variable.levels) == 1 else f"{len(variable.levels)} categories"
        notes = [f"{role} {name!r} is read as {count}: {name_some(variable.levels)}."]
        if column.dtype.kind in "iuf" and len(variable.levels) > 2:
            notes[0] += f" If these are amounts, pass --continuous={name}."
        notes += _spelling_notes(column[~missing], name, variable.levels)
        if len(lonely := np.flatnonzero(np.bincount(present.astype(int)) == 1)):
            notes.append(Caution(f"{name!r} has only one row of {name_some(variable.levels[i] for i in lonely)}."))
    if missing.any():
        rows = name_rows(np.flatnonzero(missing))
        notes.append(Caution(f"{name!r} is missing in {rows}. {if_missing}"))
    if np.ptp(present) == 0:
        notes.append(Caution(f"{name!r} is constant, so it cannot confound anything in this table."))
    return notes


def read_column(table: pd.DataFrame, name: str, missing: Missing, flag: str = "") -> pd.Series:
    """A column without its missing codes. An intersection's cells read as f:Guys, and are missing where a part is."""
    parts = [missing.blank(table[part]) for part in columns_of(table, name, flag)]
    if len(parts) == 1:
        return parts[0]
    words = [pd.Series(codes).map(dict(enumerate(levels))).astype(str) for codes, levels in map(read_categories, parts)]
    return words[0].str.cat(words[1:], sep=":").astype("category").rename(name)


def _read_groups(table: pd.DataFrame, name: str | None) -> tuple[np.ndarray, list[str]]:
    if name is None:
        return np.arange(len(table)), ["With no --group column, rows are taken to be independent."]
    column = table[find_column(table, name, "--group")]
    values, levels = read_categories(column)
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise UserError(f"The --group column {name!r} is missing in {name_rows(missing)}. Give those rows an ID.")
    note = f"Group {name!r} puts {len(table):,} rows into {len(levels):,} groups."
    return pd.factorize(values)[0], [note, *_spelling_notes(column, name, levels)]


def _spelling_notes(column: pd.Series, name: str, levels: tuple[str, ...]) -> list[str]:
    others = sorted(word for word in set(distinct_words(column)[1]) - set(levels) if fold(word) not in MISSING_WORDS)
    return [f"In {name!r}, letter case and spaces are ignored, which merged {name_some(others)}."] if others else []
