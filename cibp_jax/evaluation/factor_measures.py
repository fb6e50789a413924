"""What can be said of a found factor, whoever found it: how it goes with columns and with a model, and its rank.

A factor's `values` are (rows,): 0 or 1 for a switch, or any number for an axis.
"""

from collections.abc import Sequence

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.conditioning import Conditioner
from cibp_jax.evaluation.records import Record

_STRAY = 0.1  # The share of a subtype's rows that may lie outside its level.


class Association(Record):
    """How a factor goes with a column. An axis counts as on in its upper half."""

    strength: float | None  # From 0 to 1: Cramér's V, the correlation ratio, or the absolute correlation.
    mean_when_on: float | None = None  # Of an amount.
    mean_when_off: float | None = None
    on_by_level: dict[str, float] | None = None  # Of categories: the share of rows in which it is on.


def association(values: np.ndarray, column: Variable) -> Association:
    """On the rows where `column` is recorded.

    >>> association(np.array([0, 0, 1, 1]), Variable("view", np.array([0.0, 0, 1, 1]), ("AP", "PA")))
    Association(strength=1.0, mean_when_on=None, mean_when_off=None, on_by_level={'AP': 0.0, 'PA': 1.0})
    """
    recorded = np.flatnonzero(~np.isnan(column.values))
    values, column = values[recorded].astype(float), column.take(recorded)
    if not len(values) or not np.ptp(values) or not np.ptp(column.values):
        return Association(None)
    middle = np.median(values)
    on = values > middle if middle < values.max() else values == middle
    if column.levels is None:
        strength = abs(np.corrcoef(values, column.values)[0, 1])
        return Association(float(strength), float(column.values[on].mean()), float(column.values[~on].mean()))
    codes = column.values.astype(int)
    counts = np.bincount(codes)
    expected = np.bincount(codes, values)[codes] / counts[codes]
    rates = {column.levels[code]: float(on[codes == code].mean()) for code in np.flatnonzero(counts)}
    return Association(float(expected.std() / values.std()), on_by_level=rates)


def reliance(values: np.ndarray, outputs: np.ndarray, label: Variable) -> float:
    """How much a model's (rows, columns) `outputs` follow a factor at the same label: a partial correlation, 0 to 1.

    >>> label, factor = Variable("y", np.array([0.0, 0, 1, 1]), ("a", "b")), np.array([0, 1, 0, 1])
    >>> [round(reliance(factor, each[:, None], label), 6) for each in (label.values, label.values + factor)]
    [0.0, 1.0]
    """
    left = Conditioner(label).residuals(np.column_stack([values, outputs]))
    scale = np.linalg.norm(left[:, 0]) * np.linalg.norm(left[:, 1:])
    return float(np.linalg.norm(left[:, 0] @ left[:, 1:]) / scale) if scale else 0.0


def wholes(on: np.ndarray) -> list[int | None]:
    """For each column of the (rows, switches) booleans, the broadest switch of which it is a subtype, if any.

    A subtype's rarer side lies within one side of a more even switch, as one machine's X-rays lie within a view.

    >>> wholes(np.arange(100)[:, None] < [10, 50])
    [1, None]
    """
    rare = on ^ (on.mean(0) > 0.5)
    sizes = rare.sum(0)
    inside = rare.T.astype(float) @ rare / np.maximum(sizes, 1)[:, None]
    # By more than sampling noise, so that levels of equal standing, such as colours, are not each other's subtypes.
    broader = sizes - sizes[:, None] > 2 * np.sqrt(sizes + sizes[:, None])
    nested = broader & (np.minimum(inside, 1 - inside) < _STRAY) & (sizes > 0)[:, None]
    nested &= ~nested.any(1)  # A whole is itself no subtype.
    return [int(np.argmax(row * sizes)) if row.any() else None for row in nested]


def ranking(concerns: Sequence[float], whole_of: Sequence[int | None]) -> list[int]:
    """Factors in order of `concerns`, but each whole stands before its subtypes, as high as the highest of them.

    >>> ranking([0.9, 0.2, 0.5], [1, None, None])
    [1, 0, 2]
    """
    heights = list(concerns)
    for part, whole in enumerate(whole_of):
        if whole is not None:
            heights[whole] = max(heights[whole], concerns[part])
    return sorted(range(len(heights)), key=lambda at: (-heights[at], whole_of[at] is not None))
