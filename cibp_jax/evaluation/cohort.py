"""Who is in the data: the table that describes it by class, and whether its gaps give a confounder away."""

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Dataset, Variable
from cibp_jax.evaluation.conditioning import principal_components
from cibp_jax.evaluation.independence import holm, independence_test
from cibp_jax.evaluation.records import Record
from cibp_jax.evaluation.strata import pool_rare, rows_by_level, sample_rows, stratify

_MOST_CLASSES = 10
_MOST_VARIABLES = 30
_GAP_ROWS = 10_000
_GAP_PATTERNS = 8


class Summary(Record):
    """One column, among some rows."""

    missing: int
    mean: float | None = None  # Of an amount.
    sd: float | None = None
    counts: dict[str, int] | None = None  # Of categories.


class Subgroup(Record):
    """All rows, or those of one class or one third of an amount."""

    name: str
    rows: int
    groups: int
    columns: dict[str, Summary]


class Missingness(Record):
    """The gaps among a table's features."""

    share: float  # Of all values.
    features: int  # Those with any gap.
    p_adjusted: dict[str, float]  # For each confounder: that the gaps are independent of it given the label.


def describe_cohort(dataset: Dataset) -> list[Subgroup]:
    """The confounders, the known columns and the held-out column: in all rows, then in the ten largest classes."""
    label = dataset.label
    described = (None if label.categorical else label, *dataset.confounders, dataset.partition, *dataset.known)
    variables = [pool_rare(variable) for variable in described if variable][:_MOST_VARIABLES]
    parts = dict(rows_by_level(stratify(label, 3)))
    largest = sorted(parts, key=lambda name: -len(parts[name]))[:_MOST_CLASSES]
    subgroups = {"All": np.arange(len(dataset))} | {f"{label.name} {k}": parts[k] for k in parts if k in largest}
    return [
        Subgroup(
            name, len(rows), len(np.unique(dataset.groups[rows])), {v.name: _summary(v.take(rows)) for v in variables}
        )
        for name, rows in subgroups.items()
    ]


def _summary(variable: Variable) -> Summary:
    values = pd.Series(variable.values).dropna()
    missing = len(variable.values) - len(values)
    if variable.levels is None:
        return Summary(missing, values.mean(), values.std())
    counts = np.bincount(values.astype(int), minlength=len(variable.levels))
    return Summary(missing, counts=dict(zip(variable.levels, counts.tolist(), strict=True)))


def audit_missingness(dataset: Dataset) -> Missingness | None:
    """Tests each row's share of gaps, with their main patterns, as the audit tests an embedding."""
    if (gaps := dataset.missing) is None:
        return None
    rows, has_gaps = sample_rows(len(dataset), _GAP_ROWS), gaps.any(0)
    mask = gaps[rows][:, has_gaps].astype(np.float64)
    patterns = np.column_stack([mask.mean(1), principal_components(mask, _GAP_PATTERNS)])
    label, groups = dataset.label.take(rows), dataset.groups[rows]
    tests = {each.name: independence_test(patterns, each.take(rows), label, groups) for each in dataset.confounders}
    adjusted = holm([test.p_value for test in tests.values()])
    return Missingness(float(gaps.mean()), int(has_gaps.sum()), dict(zip(tests, adjusted, strict=True)))
