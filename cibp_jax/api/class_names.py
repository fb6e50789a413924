"""Which class a value, or a column of scores or probabilities, belongs to."""

import math
import re
from collections.abc import Sequence

import numpy as np

from cibp_jax.data.cells import fold, parse_number
from cibp_jax.data.dataset import Variable
from cibp_jax.data.naming import name_some
from cibp_jax.errors import UserError, unknown_name

_NEGATIVE_NAMES = {"0", "-1", "false", "no", "n", "negative", "neg"}
_NOT_OF_A_CLASS = re.compile(r"(.*[\W_])?(seed|fold|run|rep|repeat|split|cv|model|epoch|step|version|not|non)")


def class_indices(names: Sequence[str], label: Variable) -> list[int | None]:
    """Where each name is among the label's classes, whatever its letter case. 1.0 and True are the class 1."""

    def key(name: str) -> object:
        number = {"true": 1.0, "false": 0.0}.get(fold(name), parse_number(name))
        return fold(name) if number is None or np.isnan(number) else number

    by_name = {fold(level): index for index, level in enumerate(label.levels or ())}
    by_key = {key(level): index for index, level in enumerate(label.levels or ())}
    return [by_name.get(fold(name), by_key.get(key(name))) for name in names]


def class_index(name: str, label: Variable, flag: str) -> int:
    (index,) = class_indices((name,), label)
    if index is None:
        raise unknown_name(f"{flag} class", name, label.levels or ())
    return index


def class_of_score(column: str, score: np.ndarray, label: Variable) -> tuple[int, bool]:
    """Which of two classes a higher (rows,) `score` stands for, and whether the scores themselves had to decide.

    >>> label = Variable("y", np.array([0.0, 1.0]), ("0", "1"))
    >>> [class_of_score(name, np.array([0.2, 0.9]), label)[0] for name in ("p_0", "pred_seed_0", "score_0")]
    [0, 1, 1]
    """
    named, is_sure = _named_class(column, label)
    if named is not None and is_sure:
        return named, False
    if named != 0 and _first_is_negative(label):
        return 1, False
    return int(score[label.values == 1].mean() >= score[label.values == 0].mean()), True


def columns_of_classes(
    columns: Sequence[str], probabilities: np.ndarray, label: Variable, given: Sequence[str]
) -> np.ndarray:
    """Each class's column of (rows, classes) `probabilities`: by `--classes`, by name, or in scikit-learn's order."""
    levels = label.levels or ()
    if given:
        named = [class_index(name, label, "--classes") for name in given]
        if sorted(named) != list(range(len(levels))):
            raise UserError(f"--classes must name each class of {label.name!r} once: {name_some(levels)}.")
        return np.argsort(named)
    found = [_named_class(column, label)[0] for column in columns]
    if set(found) == set(range(len(levels))):
        return np.argsort(np.array(found))
    are_numbers = all(parse_number(level) is not None for level in levels)
    order = np.arange(len(levels)) if are_numbers else np.argsort(np.argsort(levels))
    # Only some columns are named: the others keep their order. Numbers may then be mere positions.
    for column, index in enumerate(() if are_numbers else found):
        if index is not None:
            order[order == column], order[index] = order[index], column
    if not (len(levels) == 2 and _first_is_negative(label) and order[0] == 0):
        _refuse_if_contradicted(order, probabilities, label)
    return order


def _first_is_negative(label: Variable) -> bool:
    return fold((label.levels or "?")[0]) in _NEGATIVE_NAMES


def _named_class(column: str, label: Variable) -> tuple[int | None, bool]:
    """The class in a name such as p_yes, prob_yes or yes, and whether it is sure. A number may count something else."""
    prefix, _, ending = column.rpartition("_")
    names = [column, column.partition("_")[2], *([] if _NOT_OF_A_CLASS.fullmatch(fold(prefix)) else [ending])]
    if prefix and _NOT_OF_A_CLASS.fullmatch(fold(column.partition("_")[0])):
        del names[1]
    for name, index in zip(names, class_indices(names, label), strict=True):
        if index is not None:
            return index, parse_number(name) is None or fold(column) == f"p_{name}"
    return None, False


def _refuse_if_contradicted(order: np.ndarray, probabilities: np.ndarray, label: Variable) -> None:
    """A model that is far worse than chance cannot be told from one whose columns are in another order."""
    from scipy.optimize import linear_sum_assignment

    by_class = [probabilities[label.values == index] for index in range(len(order))]
    best = linear_sum_assignment(np.array([rows.mean(axis=0) for rows in by_class]), maximize=True)[1]
    gains = [rows[:, new] - rows[:, old] for rows, new, old in zip(by_class, best, order, strict=True)]
    error = np.sqrt(sum(gain.var() / len(gain) for gain in gains))
    # The best of all orders gains a few standard errors by chance alone.
    if sum(gain.mean() for gain in gains) > (2.5 + np.sqrt(math.lgamma(len(order) + 1))) * error + 1e-9:
        assumed, likely = (",".join(np.array(label.levels)[np.argsort(each)]) for each in (order, best))
        raise UserError(
            f"The columns of --prediction do not name their classes. In the sorted order, {assumed}, they fit "
            f"{label.name!r} far worse than in the order {likely}. Pass the true order as --classes, or name the "
            "columns p_<class>."
        )
