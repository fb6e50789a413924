"""Working out what `--prediction` holds: classes, probabilities, a score, an amount or an embedding."""

import os
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.api.class_names import class_index, class_indices, class_of_score, columns_of_classes
from cibp_jax.config.audit import AuditOptions
from cibp_jax.data.cells import fold, parse_number
from cibp_jax.data.columns import read_categories, read_numbers, role_flags
from cibp_jax.data.dataset import Variable
from cibp_jax.data.identity import join
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.placeholders import Missing
from cibp_jax.data.readers.archive_ids import in_table_order
from cibp_jax.data.readers.arrays import is_array_file, read_array
from cibp_jax.data.readers.features import select_columns
from cibp_jax.data.table import is_table_file
from cibp_jax.errors import Caution, UserError
from cibp_jax.evaluation.audit import Audited, from_predictions
from cibp_jax.evaluation.scores import Predictions

MAX_NUMBERS = 2**26  # Rows times columns.


def read_audited(table: pd.DataFrame, label: Variable, options: AuditOptions) -> tuple[Audited, Variable, list[str]]:
    """What to audit; the label, reordered if need be so that the positive class comes second; and notes."""
    frame, notes = _select(table, label, options)
    if frame.size > MAX_NUMBERS:
        raise UserError(
            f"--prediction holds {frame.size:,} numbers, over the limit of {MAX_NUMBERS:,}. Pass fewer rows."
        )
    is_binary = len(label.levels or ()) == 2
    if options.positive is not None and not is_binary:
        raise UserError(f"--positive needs a label with two classes, which {label.name!r} is not.")
    positive = None if options.positive is None else class_index(options.positive, label, "--positive")
    decided, frame = _split_off_classes(frame, label)
    numbers = _numbers(frame, Missing.of(options.missing))
    is_score = is_binary and frame.shape[1] == 1
    are_probabilities = frame.shape[1] == len(label.levels or ()) > 1 and _sum_to_one(numbers)
    if options.threshold is not None and not is_score:
        raise UserError("--threshold needs a label with two classes, and one column of scores in --prediction.")
    if options.classes and not are_probabilities:
        raise UserError("--classes needs a column of probabilities for each class in --prediction, summing to 1.")

    if is_score:
        decided = decided if options.threshold is None else None
        audited, label, reading = _from_score(numbers[:, 0], str(frame.columns[0]), label, positive, decided, options)
    elif are_probabilities or frame.columns.empty:
        probabilities, reading = None, "classes"
        values = np.zeros(0, int) if decided is None else decided.to_numpy()
        if are_probabilities:
            order = columns_of_classes(list(frame.columns), numbers, label, options.classes)
            pairs = zip(frame.columns[order], label.levels or (), strict=True)
            probabilities = numbers[:, order]
            reading = f"class probabilities: {name_some(f'{column} for {level}' for column, level in pairs)}"
            values, reading = probabilities.argmax(axis=1) if decided is None else values, reading + _whence(decided)
        if positive == 0:
            label, values = _swapped(label), 1 - values
            probabilities = None if probabilities is None else probabilities[:, ::-1]
        audited = from_predictions(label, Predictions(values, probabilities))
    else:
        audited, reading = _from_numbers(numbers, label)
    notes.append(f"The prediction is read as {reading}.")
    if not np.ptp(audited.columns, axis=0).any():
        notes.append(Caution("the prediction is the same in every row. Check that --prediction names the right one."))
    return audited, label, notes


def prediction_columns(table: pd.DataFrame, label: Variable, options: AuditOptions) -> tuple[str, ...]:
    """The table's own columns that hold `--prediction`."""
    return tuple(name for name in _select(table, label, options)[0] if name in table)


def _select(table: pd.DataFrame, label: Variable, options: AuditOptions) -> tuple[pd.DataFrame, list[str]]:
    """The columns of `--prediction`, in the order of the table's rows."""
    source = options.prediction
    if source is None:
        raise UserError(f"Pass --prediction, the model's output. The table has {name_some(table.columns)}.")
    is_table = isinstance(source, pd.DataFrame | pd.Series) or (is_table_file(source) and source not in table.columns)
    if isinstance(source, str | os.PathLike) and not is_table and not is_array_file(source):
        text = os.fspath(source)
        source = [text] if text in table.columns else [name.strip() for name in text.split(",") if name.strip()]
    try:
        if is_table:
            frame, notes = join(table, options.table, source, options.id, "--prediction")
            frame, left_out = _outputs_in(frame, table, label, options)
            return frame, [*notes, *left_out]
        if _are_names(source, table):
            return _named(table, list(source), role_flags(table, options))
        array = np.asarray(source) if np.ndim(source) == 1 else read_array(source)
        array = in_table_order(array, source, table, options.id)
    except UserError as error:  # These readers know their source as --inputs.
        raise UserError(str(error).replace("--inputs", "--prediction")) from error
    if len(array) != len(table):
        raise UserError(f"--prediction has {len(array):,} rows, but the table has {len(table):,}.")
    frame = pd.DataFrame(array.reshape(len(array), -1), copy=False)
    return frame.rename(columns=("column {}" if array.ndim > 1 else "--prediction").format), []


def _named(table: pd.DataFrame, patterns: list[str], roles: dict[str, str]) -> tuple[pd.DataFrame, list[str]]:
    # A class that is never predicted has a constant column, which a glob over features would leave out.
    kept = [name for name in table.columns if name == "prediction" or name.startswith("p_")]
    names, notes = select_columns(table, patterns, roles, kept)
    return table[names], [note.replace("--inputs", "--prediction") for note in notes if not isinstance(note, Caution)]


def _are_names(source: Any, table: pd.DataFrame) -> bool:
    """Whether a list names columns, as opposed to holding one prediction for each row."""
    is_text = isinstance(source, list | tuple | pd.Index) and len(source) and all(isinstance(x, str) for x in source)
    return bool(is_text) and (len(source) != len(table) or source[0] in table.columns)


def _outputs_in(
    frame: pd.DataFrame, table: pd.DataFrame, label: Variable, options: AuditOptions
) -> tuple[pd.DataFrame, list[str]]:
    """A table of predictions, less the columns that only describe its rows."""
    if frame.shape[1] == 1:
        return frame, []
    for name in (name for name in frame if fold(name) == fold(label.name)):
        if len(wrong := _mismatches(frame[name], label)):
            raise UserError(
                f"--prediction has another {name!r} than the table in {name_rows(wrong)}, so their rows do not match. "
                "Put an ID column in both, and pass it as --id."
            )
    if (own := f"prediction_{label.name}") in frame:  # As `predict` writes several labels.
        renamed = {own: "prediction", f"p_{label.name}": f"p_{label.name}"}
        renamed |= {f"p_{label.name}_{level}": f"p_{level}" for level in label.levels or ()}
        return frame[[name for name in renamed if name in frame]].rename(columns=renamed), []
    probabilities = [name for name in frame if name.startswith("p_") and name not in role_flags(table, options)]
    if "prediction" in frame and len(probabilities) == len(label.levels or ()):  # As `predict` writes them.
        return frame[["prediction", *probabilities]], []
    known = {"fold", *map(fold, role_flags(table, options))}
    names = [name for name in frame if fold(name) not in known]
    names = [name for name in names if name not in table.columns] or names
    if 1 < len(names) <= len(label.levels or "1") + 2:  # The label may be there under another name.
        names = [name for name in names if len(_mismatches(frame[name], label))] or names
    if not names:
        raise UserError(f"--prediction has no column of predictions, only {name_some(frame.columns)}.")
    left_out = [name for name in frame if name not in names]
    kept, notes = _named(frame[names], ["*"], {}) if len(names) > 1 else (frame[names], [])
    return kept, notes + [f"Left out of --prediction: {name_some(left_out)}."] * bool(left_out)


def _mismatches(column: pd.Series, label: Variable) -> np.ndarray:
    """The rows in which a column is not the label."""
    if label.levels is None:
        values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        return np.flatnonzero(~np.isclose(values, label.values, atol=0.01 * label.values.std()))
    return np.flatnonzero(_as_classes(column, label) != label.values)


def _as_classes(column: pd.Series, label: Variable) -> np.ndarray:
    """The column as indices of the label's classes: NaN where it is missing, and −1 where it holds something else."""
    if column.dtype.kind in "iuf" and column.nunique() > len(label.levels or ()):
        return np.full(len(column), -1.0)
    codes, names = read_categories(column)
    indices = [-1 if index is None else index for index in class_indices(names, label)]
    return np.array([*indices, np.nan])[np.nan_to_num(codes, nan=-1).astype(int)]


def _split_off_classes(frame: pd.DataFrame, label: Variable) -> tuple[pd.Series | None, pd.DataFrame]:
    """The predicted classes, if they stand alone or beside a score or probabilities, and the other columns."""
    if label.levels is None or frame.shape[1] - 1 not in (0, len(label.levels), len(label.levels) == 2):
        return None, frame
    candidates = ["prediction"] if "prediction" in frame else list(frame.columns)
    found = {name: codes for name in candidates if not ((codes := _as_classes(frame[name], label)) < 0).any()}
    if len(found) == 1:
        ((name, codes),) = found.items()
        _refuse_missing(codes, name)
        return pd.Series(codes.astype(int), name=name), frame.drop(columns=name)
    column = frame[candidates[0]]
    if len(candidates) == 1 and column.dtype.kind not in "biuf":
        strangers = np.flatnonzero(_as_classes(column, label) < 0)
        if parse_number(word := str(column.iloc[strangers[0]])) is None:
            raise UserError(
                f"The prediction {column.name!r} is {word!r} in {name_rows(np.flatnonzero(column == word))}, "
                f"which is not a class of {label.name!r}: {name_some(label.levels)}."
            )
    return None, frame


def _numbers(frame: pd.DataFrame, missing: Missing) -> np.ndarray:
    numbers = np.empty(frame.shape, order="F")
    for values, (name, column) in zip(numbers.T, frame.items(), strict=True):
        values[:] = read_numbers(missing.blank(column))
        _refuse_missing(values, str(name))
        missing.refuse_others(values, str(name))
    return numbers


def _refuse_missing(values: np.ndarray, name: str) -> None:
    if len(rows := np.flatnonzero(np.isnan(values))):
        raise UserError(f"The prediction {name!r} is missing in {name_rows(rows)}. Fill in or delete those rows.")


def _sum_to_one(numbers: np.ndarray) -> bool:
    return bool(numbers.min() >= 0 and np.allclose(numbers.sum(axis=1), 1, atol=0.02))


def _swapped(label: Variable) -> Variable:
    return Variable(label.name, 1 - label.values, (label.levels or ())[::-1])


def _whence(decided: pd.Series | None) -> str:
    return "" if decided is None else f". The predicted classes are those in {decided.name!r}"


def _from_score(
    score: np.ndarray,
    name: str,
    label: Variable,
    positive: int | None,
    decided: pd.Series | None,
    options: AuditOptions,
) -> tuple[Audited, Variable, str]:
    is_guess = False
    if positive is None:
        positive, is_guess = class_of_score(name, score, label)
    label = label if positive else _swapped(label)
    is_probability = score.min() >= 0 and score.max() <= 1
    what = f"the {'probability of' if is_probability else 'score for'} {label.name} = {(label.levels or ())[1]}"
    reading = what + " (the class with the higher mean; --positive overrides this)" * is_guess + _whence(decided)
    if decided is None:
        threshold, why = options.threshold, ""
        if threshold is None and is_probability:
            threshold, why = 0.5, " (--threshold overrides this)"
        elif threshold is None:
            threshold = float(np.mean([score[label.values == code].mean() for code in (0, 1)]))
            why = " (midway between the classes' means; --threshold overrides this)"
        called, reading = score >= threshold, f"{reading}. A row counts as that class from {threshold:.4g}{why}"
    else:
        called = decided.to_numpy() == positive
    predictions = Predictions(called.astype(int), np.column_stack([-score, score]))
    return Audited(score[:, None], predictions, score, what), label, reading


def _from_numbers(numbers: np.ndarray, label: Variable) -> tuple[Audited, str]:
    if numbers.shape[1] > 1:
        return Audited(numbers), f"an embedding of {numbers.shape[1]:,} columns"
    if label.levels is None:
        return from_predictions(label, Predictions(numbers[:, 0])), "the predicted amount"
    reading = f"one score. It is not a class of {label.name!r}, so there is no accuracy to report"
    if all(parse_number(level) is not None for level in label.levels):
        reading += f". If the label is an amount, pass --continuous={label.name}"
    return Audited(numbers, None, numbers[:, 0]), reading
