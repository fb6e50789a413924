"""Whether the data can tell a confounder from the label at all."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import Caution

LITTLE_OVERLAP = 0.1
_SAME_ORDER = 0.999  # The rank correlation above which two amounts are one.


def inseparable(label: Variable, confounder: Variable) -> str | None:
    """A sentence that says why the confounder cannot be separated from the label, or None if it can."""
    label, confounder = _both_present(label, confounder)
    if not _both_vary(label, confounder):
        return None
    if _same(label, confounder):
        reason = "it equals the label, up to a change of names or scale"
    elif _overlap(label, confounder) == 0:
        reason = (
            "its values do not overlap between the classes"
            if label.categorical
            else "the label's values do not overlap between its categories"
        )
    elif label.categorical and confounder.categorical and _overlap(confounder, label) == 0:
        reason = "it never varies within a class"
    else:
        return None
    return (
        f"The confounder {confounder.name!r} cannot be separated from the label {label.name!r}: {reason}. "
        f"No method can tell their effects apart in these {len(label.values):,} rows."
    )


def overlap_warnings(label: Variable, confounders: Sequence[Variable]) -> list[str]:
    """Warnings about confounders that repeat the label or each other."""
    warnings: list[str] = []
    for confounder in confounders:
        pair = _both_present(label, confounder)
        if problem := inseparable(label, confounder):
            warnings.append(Caution(f"{problem}"))
        elif _both_vary(*pair) and (share := _overlap(*pair)) < LITTLE_OVERLAP:
            warnings.append(
                Caution(
                    f"{confounder.name!r} nearly gives away the label {label.name!r}. "
                    f"Only {share:.1%} of the rows, where they overlap, can tell the two apart."
                )
            )
    for first, second in itertools.combinations(confounders, 2):
        pair = _both_present(first, second)
        if _both_vary(*pair) and _same(*pair):
            warnings.append(Caution(f"the confounders {first.name!r} and {second.name!r} are redundant. One will do."))
    return warnings


def _both_present(first: Variable, second: Variable) -> tuple[Variable, Variable]:
    rows = ~(np.isnan(first.values) | np.isnan(second.values))
    return first.take(rows), second.take(rows)


def _both_vary(first: Variable, second: Variable) -> bool:
    return len(first.values) > 1 and bool(np.ptp(first.values) > 0 and np.ptp(second.values) > 0)


def _same(first: Variable, second: Variable) -> bool:
    if first.categorical or second.categorical:
        cells = pd.DataFrame({"first": first.values, "second": second.values}).drop_duplicates()
        return cells["first"].is_unique and cells["second"].is_unique
    ranks = [pd.Series(variable.values).rank() for variable in (first, second)]
    return bool(abs(np.corrcoef(*ranks)[0, 1]) > _SAME_ORDER)


def _overlap(label: Variable, confounder: Variable) -> float:
    """The share of rows whose confounder is also found with another label."""
    if label.categorical and confounder.categorical:
        by_level = pd.Series(label.values).groupby(confounder.values)
        return float(np.mean(by_level.transform("min") < by_level.transform("max")))
    if not label.categorical and not confounder.categorical:
        return 1.0
    classes, amounts = (label.values, confounder.values) if label.categorical else (confounder.values, label.values)
    by_class = pd.Series(amounts).groupby(classes)
    opened = np.searchsorted(np.sort(by_class.min()), amounts, side="right")
    closed = np.searchsorted(np.sort(by_class.max()), amounts, side="left")
    return float(np.mean(opened - closed > 1))  # How many classes' ranges hold the row, its own among them.
