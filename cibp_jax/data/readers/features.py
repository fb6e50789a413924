"""Inputs that are columns of a table."""

import dataclasses
import fnmatch
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from cibp_jax.data.cells import MISSING_WORDS, UNCALCULATED, fold
from cibp_jax.data.dataset import InputSpec, Variable
from cibp_jax.data.identifiers import is_counter, is_id
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.placeholders import Missing
from cibp_jax.data.table import find_column
from cibp_jax.data.values import holds_dates, holds_words, read_numbers
from cibp_jax.errors import Caution, UserError

_NEVER_INPUTS = ("--label", "--group", "--split", "--folds")
_FEWEST_ROWS = 20  # In fewer, a column may match the label by chance.
_MOST_COUNTERS = 3  # More than this are features that were turned into ranks.


def select_columns(
    table: pd.DataFrame, patterns: Sequence[str], roles: Mapping[str, str], keep: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """The columns that names and globs stand for, and notes.

    `roles` gives the flag of each column that has another job. A glob leaves those out, and columns that
    measure nothing, unless they are in `keep`.
    """
    chosen: list[str] = []
    left_out: dict[str, str] = {}
    notes: list[str] = []
    for pattern in patterns:
        matches = matching_columns(table, pattern)
        if not _is_glob(table, pattern):
            (name,) = matches
            if roles.get(name) in _NEVER_INPUTS:
                raise UserError(
                    f"The column {name!r} is in --inputs and is also {roles[name]}. Take it out of --inputs."
                )
            if name in roles:
                notes.append(Caution(f"{name!r} is in both --inputs and {roles[name]}, so the model sees it."))
            chosen.append(name)
            continue
        reasons = _not_features(table[[name for name in matches if name not in keep]], pattern) | dict(roles)
        chosen += [name for name in matches if name not in reasons]
        left_out |= {name: reasons[name] for name in matches if name in reasons}
    by_reason: dict[str, list[str]] = {}
    for name in (name for name in left_out if name not in chosen):
        by_reason.setdefault(left_out[name], []).append(name)
    if skipped := "; ".join(f"{name_some(names)} ({why})" for why, names in by_reason.items()):
        notes.append(f"Left out of --inputs: {skipped}.")
    if not chosen:
        raise UserError(f"--inputs matches only columns that cannot be inputs: {skipped}.")
    return list(dict.fromkeys(chosen)), notes


def matching_columns(table: pd.DataFrame, pattern: str) -> list[str]:
    """All that one name or glob matches."""
    if not _is_glob(table, pattern):
        return [find_column(table, pattern, "--inputs")]
    matches = [name for name in table.columns if fnmatch.fnmatchcase(fold(name), fold(pattern))]
    if not matches:
        raise UserError(f"--inputs={pattern} matches no column. The table has {name_some(table.columns)}.")
    return matches


def read_features(table: pd.DataFrame, names: Sequence[str], codes: Sequence[str] = ()) -> np.ndarray:
    """The columns, in the order of `names`, as a float32 matrix. Empty cells and the `--missing` codes are NaN."""
    features, missing = np.empty((len(table), len(names)), dtype=np.float32), Missing.of(codes)
    for position, name in enumerate(names):
        column = _truths_as_numbers(missing.blank(table[find_column(table, name, "feature")]))
        with np.errstate(over="ignore"):
            features[:, position] = read_numbers(column, ", or leave the column out of --inputs")
        if len(huge := np.flatnonzero(np.isinf(features[:, position]))):
            raise UserError(
                f"The input column {name!r} is too large in {name_rows(huge)}. Correct or empty those cells."
            )
    return features


def gap_notes(features: np.ndarray, names: Sequence[str]) -> list[str]:
    """Says how many values are missing. A row with no value at all is refused, since nothing predicts it."""
    gaps = np.isnan(features)
    if len(empty := np.flatnonzero(gaps.all(axis=1))):
        raise UserError(f"Every input is missing in {name_rows(empty)}. Fill in or delete those rows.")
    if not gaps.any():
        return []
    which = name_some(names[index] if names else index + 1 for index in np.flatnonzero(gaps.any(axis=0)))
    return [
        Caution(
            f"{gaps.sum():,} input value(s) in {gaps.any(axis=1).sum():,} row(s) are missing, in the columns {which}. "
            "Each is given its column's mean among the training rows."
        )
    ]


def without_label(features: np.ndarray, spec: InputSpec, label: Variable) -> tuple[np.ndarray, InputSpec, list[str]]:
    """Leaves out the label under another name or coding, which comes along when a whole table is the inputs."""
    leaks = np.array([_repeats(column, label) for column in features.T])
    if not leaks.any() or leaks.all() or np.sum(~np.isnan(label.values)) < _FEWEST_ROWS:
        return features, spec, []
    names = np.array(spec.channels)
    note = Caution(f"left out of --inputs, as copies of the label {label.name!r}: {name_some(names[leaks])}.")
    kept = tuple(names[~leaks].tolist())
    return (
        np.ascontiguousarray(features[:, ~leaks]),
        dataclasses.replace(spec, shape=(len(kept),), channels=kept),
        [note],
    )


def feature_warnings(features: np.ndarray, names: Sequence[str], labels: Sequence[Variable]) -> list[str]:
    """Warnings about columns that are constant, repeat another, or repeat a label."""
    constant, repeated, distinct = [], [], {}
    seen: set[int] = set()
    for name, column in zip(names, features.T, strict=True):
        if not np.fmin.reduce(column) < np.fmax.reduce(column):
            constant.append(name)
        elif (key := hash(column.tobytes())) in seen:
            repeated.append(name)
        else:
            seen.add(key)
            distinct[name] = column
    findings = {"are constant": constant, "repeat another column": repeated}
    for label in labels:
        findings[f"give away the label {label.name!r}"] = [name for name in distinct if _repeats(distinct[name], label)]
    return [Caution(f"these inputs {what}: {name_some(found)}.") for what, found in findings.items() if found]


def _repeats(column: np.ndarray, label: Variable) -> bool:
    """Whether a column is the label, up to a change of codes or units."""
    known = ~np.isnan(label.values)
    present = known & ~np.isnan(column)
    values, target = column[present].astype(np.float64), label.values[present]
    if 2 * len(values) < known.sum() or np.ptp(values) == 0 or np.ptp(target) == 0:
        return False
    if label.levels:
        code_of_class = np.zeros(len(label.levels))
        code_of_class[target.astype(int)] = values
        return np.array_equal(code_of_class[target.astype(int)], values)
    return abs(np.corrcoef(values, target)[0, 1]) > 1 - 1e-6


def _truths_as_numbers(column: pd.Series) -> pd.Series:
    """A column of true and false is text once it has a gap, or has been saved as CSV."""
    if column.dtype.kind != "O":
        return column
    words = {cell: fold(str(cell)) for cell in column.dropna().unique()}
    if not words or not set(words.values()) <= {"true", "false", *MISSING_WORDS}:
        return column
    return column.map({cell: {"true": 1, "false": 0}.get(word, np.nan) for cell, word in words.items()}).astype(float)


def _is_glob(table: pd.DataFrame, pattern: str) -> bool:
    return pattern not in table.columns and any(mark in pattern for mark in "*?[")


def _not_features(table: pd.DataFrame, pattern: str) -> dict[str, str]:
    """The columns that a glob should not pick up, and why."""
    reasons, counters = {}, []
    for name in table.columns:
        column = _truths_as_numbers(table[name])
        if is_id(column):
            reasons[name] = "an ID, by its name"
        elif fold(name).startswith("diagnostics_") and not fold(pattern).startswith("diagnostics_"):
            reasons[name] = "pyradiomics' record of its run"
        elif column.isna().all():
            reasons[name] = "empty"
        elif holds_words(column) and not column.isin([UNCALCULATED]).any():
            reasons[name] = "text"
        elif holds_dates(column):  # Like a counter, they give away a class that was recruited later.
            reasons[name] = "dates"
        elif is_counter(column):
            counters.append(name)
    return reasons | dict.fromkeys(counters if len(counters) <= _MOST_COUNTERS else (), "it numbers the rows")
