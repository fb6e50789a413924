"""Inputs that are columns of a table."""

import fnmatch
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cibp_jax.data.cells import fold
from cibp_jax.data.columns import read_numbers
from cibp_jax.data.dataset import Variable
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.table import find_column
from cibp_jax.errors import Caution, UserError

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|eid|mrn)|index|(subject|patient|participant)(id)?|unnamed: \d+)|.*[a-z]I[dD]")


def select_columns(
    table: pd.DataFrame, patterns: Sequence[str], roles: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """The columns that names and globs stand for, and notes.

    `roles` gives the flag of each column that has another job. A glob leaves those out, and IDs too.
    """
    chosen: list[str] = []
    left_out: dict[str, str] = {}
    notes = []
    for pattern in patterns:
        if pattern in table.columns or not any(mark in pattern for mark in "*?["):
            name = find_column(table, pattern, "--inputs")
            if roles.get(name) in ("--label", "--group", "--split"):
                raise UserError(
                    f"The column {name!r} is in --inputs and is also {roles[name]}. Take it out of --inputs."
                )
            if name in roles:
                notes.append(Caution(f"{name!r} is in both --inputs and {roles[name]}, so the model sees it."))
            chosen.append(name)
            continue
        matches = [name for name in table.columns if fnmatch.fnmatchcase(fold(name), fold(pattern))]
        if not matches:
            raise UserError(f"--inputs={pattern} matches no column. The table has {name_some(table.columns)}.")
        for name in matches:
            if name in roles or _is_id(table[name]):
                left_out[name] = roles.get(name, "an ID, by its name")
            else:
                chosen.append(name)
    if skipped := ", ".join(f"{name!r} ({why})" for name, why in left_out.items() if name not in chosen):
        notes.append(f"Left out of --inputs: {skipped}.")
    if not chosen:
        raise UserError(f"--inputs matches only columns that cannot be inputs: {skipped}.")
    return list(dict.fromkeys(chosen)), notes


def read_features(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """The columns, in the order of `names`, as a finite float32 matrix."""
    features = np.empty((len(table), len(names)), dtype=np.float32)
    for position, name in enumerate(names):
        values = read_numbers(table[find_column(table, name, "feature")], ", or leave the column out of --inputs")
        with np.errstate(over="ignore"):
            features[:, position] = values
    bad = ~np.isfinite(features)
    if len(columns := np.flatnonzero(bad.any(axis=0))):
        others = f" So are values of {name_some(names[i] for i in columns[1:])}." if len(columns) > 1 else ""
        raise UserError(
            f"The input column {names[columns[0]]!r} is missing or too large in "
            f"{name_rows(np.flatnonzero(bad[:, columns[0]]))}.{others} Fill them in, or delete those rows or columns."
        )
    return features


def feature_warnings(features: np.ndarray, names: Sequence[str], label: Variable) -> list[str]:
    """Warnings about columns that are constant, repeat another, or repeat the label."""
    constant, repeated, leaks = [], [], []
    seen: set[int] = set()
    target = label.values - label.values.mean()
    for name, column in zip(names, features.T, strict=True):
        centred = column - column.mean(dtype=np.float64)
        if column.min() == column.max():
            constant.append(name)
        elif (key := hash(column.tobytes())) in seen:
            repeated.append(name)
        else:
            seen.add(key)
            if abs(centred @ target) > (1 - 1e-6) * np.linalg.norm(centred) * np.linalg.norm(target):
                leaks.append(name)
    findings = {
        "are constant": constant,
        "repeat another column": repeated,
        f"give away the label {label.name!r}": leaks,
    }
    return [Caution(f"these inputs {what}: {name_some(found)}.") for what, found in findings.items() if found]


def _is_id(column: pd.Series) -> bool:
    """Named like an ID, and without the fractions of a measurement."""
    return bool(_ID_NAME.fullmatch(str(column.name))) and not (column.dtype.kind == "f" and (column % 1 > 0).any())
