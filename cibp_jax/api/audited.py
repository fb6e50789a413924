"""Working out what `--prediction` holds: classes, probabilities, a score, an amount or an embedding."""

import os
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.config.audit import AuditOptions
from cibp_jax.data.cells import fold, parse_number
from cibp_jax.data.columns import read_categories, read_numbers
from cibp_jax.data.dataset import Variable
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.readers.arrays import is_array_file, read_array
from cibp_jax.data.readers.features import select_columns
from cibp_jax.data.table import find_column, is_table_file, read_table
from cibp_jax.errors import Caution, UserError, unknown_name
from cibp_jax.evaluation.audit import Audited, from_predictions
from cibp_jax.evaluation.scores import Predictions

MAX_NUMBERS = 2**26  # Rows times columns.
_NEGATIVE_NAMES = {"0", "-1", "false", "no", "n", "negative", "neg"}


def read_audited(table: pd.DataFrame, label: Variable, options: AuditOptions) -> tuple[Audited, Variable, list[str]]:
    """What to audit; the label, reordered if need be so that a score's class comes second; and notes."""
    frame, notes = _select(table, options)
    if frame.size > MAX_NUMBERS:
        raise UserError(
            f"--prediction holds {frame.size:,} numbers, over the limit of {MAX_NUMBERS:,}. Pass fewer rows."
        )
    classes = _as_classes(frame.iloc[:, 0], label) if frame.shape[1] == 1 else None
    numbers = classes[:, None] if classes is not None else np.column_stack([read_numbers(frame[c]) for c in frame])
    if len(missing := np.flatnonzero(np.isnan(numbers).any(axis=1))):
        column = frame.columns[np.isnan(numbers[missing[0]]).argmax()]
        raise UserError(f"The prediction {column!r} is missing in {name_rows(missing)}. Fill in or delete those rows.")

    is_binary = len(label.levels or ()) == 2
    is_score = is_binary and classes is None and frame.shape[1] == 1
    if options.threshold is not None and not is_score:
        raise UserError("--threshold needs a label with two classes, and one column of scores in --prediction.")
    if options.positive is not None and not is_binary:
        raise UserError(f"--positive needs a label with two classes, which {label.name!r} is not.")
    if is_score:
        audited, label, reading = _from_score(numbers[:, 0], str(frame.columns[0]), label, options)
    elif options.positive is not None and _class_index(options.positive, label) == 0:
        numbers = 1 - numbers if classes is not None else numbers
        audited, reading = _from_columns(numbers, frame.columns, _swapped(label), classes is not None, swapped=True)
        label = _swapped(label)
    else:
        audited, reading = _from_columns(numbers, frame.columns, label, classes is not None, swapped=False)
    notes.append(f"The prediction is read as {reading}.")
    if not np.ptp(numbers, axis=0).any():
        notes.append(Caution("the prediction is the same in every row, so it depends on nothing."))
    return audited, label, notes


def _select(table: pd.DataFrame, options: AuditOptions) -> tuple[pd.DataFrame, list[str]]:
    source = options.prediction
    if source is None:
        raise UserError(f"Pass --prediction, the model's output. The table has {name_some(table.columns)}.")
    if is_table_file(source) and source not in table.columns:
        source = read_table(source)
    elif isinstance(source, str | os.PathLike) and not is_array_file(source):
        text = os.fspath(source)
        source = [text] if text in table.columns else [name.strip() for name in text.split(",") if name.strip()]
    roles = {find_column(table, name): "--confounders" for name in options.confounders}
    roles |= {find_column(table, name): f"--{flag}" for flag in ("label", "group") if (name := getattr(options, flag))}
    try:
        if _are_names(source, table):
            names, notes = select_columns(table, list(source), roles)
            return table[names], [note.replace("--inputs", "--prediction") for note in notes if "Left out" in note]
        frame = _as_frame(source)
    except UserError as error:  # These readers know their source as --inputs.
        raise UserError(str(error).replace("--inputs", "--prediction")) from error
    if len(frame) != len(table):
        raise UserError(f"--prediction has {len(frame):,} rows, but the table has {len(table):,}.")
    return frame, []


def _are_names(source: Any, table: pd.DataFrame) -> bool:
    """Whether a list names columns, as opposed to holding one prediction for each row."""
    is_text = isinstance(source, list | tuple | pd.Index) and len(source) and all(isinstance(x, str) for x in source)
    return bool(is_text) and (len(source) != len(table) or source[0] in table.columns)


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        frame = source.rename(columns=str)
        others = [name for name in frame if name != "prediction"]
        # `predict` gives the class beside its probabilities, which already imply it.
        return frame[others] if others and all(name.startswith("p_") for name in others) else frame
    if np.ndim(source) == 1:
        return pd.DataFrame({"--prediction": np.asarray(source)})
    array = read_array(source)
    return pd.DataFrame(array.reshape(len(array), -1), copy=False).rename(columns="column {}".format)


def _class_indices(names: tuple[str, ...], label: Variable) -> list[int | None]:
    """Where each name is among the label's classes, whatever its letter case. 1.0 and True are the class 1."""

    def key(name: str) -> object:
        number = {"true": 1.0, "false": 0.0}.get(fold(name), parse_number(name))
        return fold(name) if number is None or np.isnan(number) else number

    by_name = {fold(level): index for index, level in enumerate(label.levels or ())}
    by_key = {key(level): index for index, level in enumerate(label.levels or ())}
    return [by_name.get(fold(name), by_key.get(key(name))) for name in names]


def _class_index(name: str, label: Variable) -> int:
    (index,) = _class_indices((name,), label)
    if index is None:
        raise unknown_name("--positive class", name, label.levels or ())
    return index


def _named_class(column: str, label: Variable) -> int | None:
    """The class in a column name such as p_yes, prob_yes or yes."""
    found = _class_indices((column, column.partition("_")[2], column.rpartition("_")[2]), label)
    return next((index for index in found if index is not None), None)


def _as_classes(column: pd.Series, label: Variable) -> np.ndarray | None:
    """The column as indices of the label's classes, or None if it holds other numbers."""
    if label.levels is None or (column.dtype.kind in "iuf" and column.nunique() > len(label.levels)):
        return None
    codes, names = read_categories(column)
    indices = _class_indices(names, label)
    if None not in indices:
        return np.array([*indices, np.nan])[np.nan_to_num(codes, nan=-1).astype(int)]
    if column.dtype.kind in "biuf" or any(parse_number(name) is not None for name in names[: len(label.levels) + 1]):
        return None
    stranger = indices.index(None)
    raise UserError(
        f"The prediction {column.name!r} is {names[stranger]!r} in {name_rows(np.flatnonzero(codes == stranger))}, "
        f"which is not a class of {label.name!r}: {name_some(label.levels)}."
    )


def _swapped(label: Variable) -> Variable:
    return Variable(label.name, 1 - label.values, (label.levels or ())[::-1])


def _from_score(score: np.ndarray, name: str, label: Variable, options: AuditOptions) -> tuple[Audited, Variable, str]:
    assert label.levels is not None
    means = [score[label.values == code].mean() for code in (0, 1)]
    positive = _named_class(name, label) if options.positive is None else _class_index(options.positive, label)
    advice = ""
    if positive is None and fold(label.levels[0]) in _NEGATIVE_NAMES:
        positive = 1
    elif positive is None:
        positive, advice = int(means[1] >= means[0]), " (the class with the higher mean; --positive overrides this)"
    label = label if positive else _swapped(label)
    threshold, why = options.threshold, ""
    is_probability = score.min() >= 0 and score.max() <= 1
    if threshold is None and is_probability:
        threshold, why = 0.5, " (--threshold overrides this)"
    elif threshold is None:
        threshold, why = float(np.mean(means)), " (midway between the classes' means; --threshold overrides this)"
    predictions = Predictions((score >= threshold).astype(int), np.column_stack([-score, score]))
    what = f"the {'probability of' if is_probability else 'score for'} {label.name} = {(label.levels or ())[1]}"
    reading = f"{what}{advice}. A row counts as that class from {threshold:.4g}{why}"
    return Audited(score[:, None], predictions, score, what), label, reading


def _from_columns(
    numbers: np.ndarray, names: pd.Index, label: Variable, are_classes: bool, swapped: bool
) -> tuple[Audited, str]:
    if are_classes or (label.levels is None and len(names) == 1):
        return from_predictions(label, Predictions(numbers[:, 0])), "classes" if are_classes else "the predicted amount"
    if len(names) == 1:
        reading = f"one score. It is not a class of {label.name!r}, so there is no accuracy to report"
        if all(parse_number(level) is not None for level in label.levels or ()):
            reading += f". If the label is an amount, pass --continuous={label.name}"
        return Audited(numbers, None, numbers[:, 0]), reading
    if len(names) == len(label.levels or ()) and numbers.min() >= 0 and np.allclose(numbers.sum(axis=1), 1, atol=0.02):
        named = [_named_class(name, label) for name in names]
        if set(named) == set(range(len(names))):
            order = np.argsort(np.array(named))
        else:
            order = np.arange(len(names))[:: -1 if swapped else 1]
        pairs = (f"{names[column]} for {level}" for column, level in zip(order, label.levels or (), strict=True))
        predictions = Predictions(numbers[:, order].argmax(axis=1), numbers[:, order])
        return from_predictions(label, predictions), f"class probabilities: {name_some(pairs)}"
    return Audited(numbers), f"an embedding of {len(names):,} columns"
