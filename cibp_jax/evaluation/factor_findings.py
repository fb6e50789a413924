"""What an audit finds in the inputs: the entry "unrecorded" of audit.json."""

import dataclasses

from cibp_jax.evaluation.factor_measures import Association


@dataclasses.dataclass(frozen=True, kw_only=True)
class FactorFinding:
    """One factor of the inputs. It is a finding to look at, and may be the disease."""

    is_switch: bool  # Else it is an axis.
    on: float  # The share of rows. NaN for an axis.
    stability: float  # How well a fresh search of two thirds of the searched groups finds it again.
    label_association: float
    reliance: float  # Its partial correlation with the model's output, at the same label.
    p_value: float  # On the tested rows. NaN if it does not vary there at the same label.
    p_adjusted: float  # Corrected for all the factors.
    detected: bool
    described_by: dict[str, Association]  # The recorded columns that go best with it.
    part_of: str | None = None  # The broader switch of which it is a subtype.


@dataclasses.dataclass(frozen=True)
class FailingSlice:
    """Rows of one class, on one side of a factor, on which the model errs more than on the rest of that class."""

    factor: str
    side: str  # "on" or "off"; or "high" or "low", the outer quarters of an axis.
    label: str | None  # None for rows of any label, if it is an amount or has many classes.
    rows: int
    error: float  # The share of mistakes, or the mean absolute error.
    others_error: float
    p_adjusted: float  # On the tested rows, corrected for all the slices.
    described_by: dict[str, Association]  # What tells these rows from the others. "On" is inside the slice.
    examples: list[int]  # Rows that the model gets wrong, counted from 0.


@dataclasses.dataclass(frozen=True)
class FactorSearch:
    searched_rows: int
    tested_rows: int  # Of other groups.
    factors: dict[str, FactorFinding]  # In rank order, named as in factors.csv.
    slices: list[FailingSlice]  # The worst first.
