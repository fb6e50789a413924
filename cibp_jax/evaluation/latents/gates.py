"""What 0/1 gates of shape (rows, K) tell: which are in use, which track a column, and which recur in other runs."""

from typing import NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.latents.findings import Usage

RARE = 0.01  # A gate that is open in fewer rows than this share is not in use.
NEARLY_FULL = 0.9
_ACTIVE_VARIANCE = 0.01  # Of a Gaussian unit's mean, over rows.


class Factor(NamedTuple):
    """A yes-or-no fact about a row: that `column` has the level at `position`."""

    name: str  # The column's, if it has two levels. Otherwise "column=level".
    column: str
    position: int
    level: str

    def presence(self, columns: tuple[Variable, ...]) -> np.ndarray:
        """1, 0, or NaN where the column is missing."""
        values = next(column.values for column in columns if column.name == self.column)
        return np.where(np.isnan(values), np.nan, values == self.position)


class Trigger(NamedTuple):
    """The gate that best tells a factor."""

    unit: int
    open_means_present: bool
    validation_accuracy: float

    def accuracy(self, gates: np.ndarray, presence: np.ndarray) -> float | None:
        """Balanced accuracy on other rows, with the gate and its polarity already fixed."""
        scores = _balanced_accuracies(gates[:, [self.unit]], presence)
        return None if scores is None else float(scores[0] if self.open_means_present else 1 - scores[0])


def switch_name(unit: int) -> str:
    """The gate's column in the table that `encode` writes."""
    return f"switch_{unit}"


def axis_name(unit: int) -> str:
    return f"axis_{unit}"


def factors_of(columns: tuple[Variable, ...]) -> list[Factor]:
    """Each two-level column, and each level of the other categorical columns against the rest."""
    factors = []
    for column in columns:
        levels = column.levels or ()
        if len(levels) == 2:
            factors.append(Factor(column.name, column.name, 1, levels[1]))
        elif len(levels) > 2:
            factors += [Factor(f"{column.name}={level}", column.name, at, level) for at, level in enumerate(levels)]
    return factors


def find_trigger(gates: np.ndarray, presence: np.ndarray) -> Trigger | None:
    """Searches every gate and both polarities. None unless the factor is both present and absent in these rows."""
    scores = _balanced_accuracies(gates, presence)
    if scores is None:
        return None
    either_way = np.maximum(scores, 1 - scores)
    unit = int(either_way.round(9).argmax())  # Among equals the earlier unit wins, as switches come first.
    return Trigger(unit, bool(scores[unit] >= 0.5), float(either_way[unit]))


def _balanced_accuracies(gates: np.ndarray, presence: np.ndarray) -> np.ndarray | None:
    present, absent = gates[presence == 1], gates[presence == 0]
    return (present.mean(0, float) + 1 - absent.mean(0, float)) / 2 if len(present) and len(absent) else None


def varying_units(gates: np.ndarray) -> np.ndarray:
    rates = gates.mean(0, float)
    return np.flatnonzero((rates >= RARE) & (rates <= 1 - RARE))


def usage(code: np.ndarray, gates: np.ndarray | None) -> Usage:
    """How much of the truncation K is used. A unit is in use if its code varies: an open gate alone may say nothing."""
    in_use = int(np.sum(code.var(0) > _ACTIVE_VARIANCE))
    units, nearly_full = code.shape[1], in_use >= NEARLY_FULL * code.shape[1]
    if gates is None:
        return Usage(units, in_use, nearly_full)
    return Usage(units, in_use, nearly_full, len(varying_units(gates)), float(gates.sum(1).mean()))


def means_by_level(values: np.ndarray, column: Variable) -> dict[str, np.ndarray]:
    """The mean of `values` over the rows of each level that has any."""
    rows = {level: column.values == index for index, level in enumerate(column.levels or ())}
    return {level: values[chosen].mean(0, float) for level, chosen in rows.items() if chosen.any()}


def agreement(gates: np.ndarray, other_gates: np.ndarray) -> np.ndarray:
    """(K, K′) correlations between two runs' gates on the same rows; 0 for a gate that is constant.

    The share of equal rows would not do: two gates that are nearly always closed agree by chance.
    """

    def standardised(values: np.ndarray) -> np.ndarray:
        centred = values - values.mean(0, float)
        return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)

    return np.clip(standardised(gates).T @ standardised(other_gates), -1, 1)
