"""The c-independent subset: rows matched so that the confounders say next to nothing about the label."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError
from cibp_jax.evaluation.conditioning import standardise
from cibp_jax.evaluation.strata import as_variable, columns_of, recorded, rows_by_code, rows_by_level, stratify

CALIPER = 0.2
_BLOCK_ROWS = 2000
_LABEL_BINS = 3
_FEWEST_IN_ARM = 10


def optimal_pairs(first: np.ndarray, second: np.ndarray, caliper: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the pairs of rows that maximise Σ(caliper − distance). No pair is farther apart than the caliper.

    Asking for the most pairs instead would stretch each to the caliper, all in one direction, and leave imbalance.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import.
    from scipy.spatial.distance import cdist

    cost = np.minimum(cdist(first, second) - caliper, 0)
    left, right = linear_sum_assignment(cost)
    close = cost[left, right] < 0
    return left[close], right[close]


def matched_rows(label: Any, confounders: Sequence[Any], caliper: float = CALIPER, seed: int = 0) -> np.ndarray:
    """Sorted indices of the matched rows, equally many from each class.

    Categories must agree exactly. Amounts must lie within `caliper` standard deviations, as a root mean square if
    there are several. Every class is matched to the smallest one. The match is optimal among up to 2,000 rows that
    share their categories; more are first cut into blocks of neighbours. Rows that lack a confounder are not matched.
    """
    if not caliper > 0:
        raise UserError(f"--caliper must be above 0, not {caliper}.")
    arms, covariates = _arms(as_variable(label), [as_variable(confounder) for confounder in confounders])
    # Shuffled, because ties are broken by position and tables are often sorted.
    rows = np.random.default_rng(seed).permutation(recorded(arms, *covariates))
    members = sorted((rows[part] for _, part in rows_by_level(arms.take(rows))), key=len)
    # One tiny class among many would shrink the subset to nothing.
    members = [part for part in members[:-2] if len(part) >= _FEWEST_IN_ARM] + members[-2:]
    if len(members) < 2:
        return np.zeros(0, int)

    points, cells = np.zeros((len(arms.values), 1)), np.zeros(len(arms.values), int)
    if amounts := [covariate.values[rows] for covariate in covariates if not covariate.categorical]:
        scaled = standardise(np.column_stack(amounts))
        points = np.zeros((len(arms.values), max(1, scaled.shape[1])))
        points[rows, : scaled.shape[1]] = scaled / np.sqrt(points.shape[1])
    if codes := [covariate.values[rows] for covariate in covariates if covariate.categorical]:
        cells[rows] = pd.DataFrame(np.column_stack(codes)).groupby(list(range(len(codes)))).ngroup()

    anchors, partners = members[0], []
    for others in members[1:]:
        partner = np.full(len(arms.values), -1)
        both = np.concatenate([anchors, others])
        both_points = points[both]
        for cell in rows_by_code(cells[both]):
            tight = caliper / 2 if len(cell) > _BLOCK_ROWS else 0
            for block, is_tight in _blocks(np.random.default_rng(seed).permutation(cell), both_points, tight):
                first, second = both[block[block < len(anchors)]], both[block[block >= len(anchors)]]
                left = right = np.arange(min(len(first), len(second)))  # In a tight block any pair is close.
                if not is_tight:
                    left, right = optimal_pairs(points[first], points[second], caliper)
                partner[first[left]] = second[right]
        anchors = anchors[partner[anchors] >= 0]
        partners.append(partner)
    return np.sort(np.concatenate([anchors, *(partner[anchors] for partner in partners)]))


def imbalance(label: Any, confounder: Any, rows: np.ndarray | None = None) -> float:
    """The largest standardised difference in the confounder's mean between two classes. Under 0.1 counts as balanced.

    `rows` picks a subset. The standard deviation is always that of all rows, so that before and after compare.
    """
    arms, (covariate,) = _arms(as_variable(label), [as_variable(confounder)])
    known = recorded(arms, covariate)
    if not len(known):
        return np.nan
    columns = standardise(columns_of(covariate.take(known)))
    chosen = np.ones(len(known), bool) if rows is None else np.isin(known, rows)
    means = [columns[chosen][part].mean(axis=0) for _, part in rows_by_level(arms.take(known[chosen]))]
    return float(np.ptp(means, axis=0).max(initial=0).round(10)) if len(means) > 1 else np.nan


def _arms(label: Variable, confounders: list[Variable]) -> tuple[Variable, list[Variable]]:
    """The sets of rows to match with each other, and what to match them on.

    A continuous label has no classes. The levels of a lone categorical confounder are then matched on the label, as
    boys and girls are on bone age. Otherwise the label's thirds stand in for classes.
    """
    if not label.categorical and len(confounders) == 1 and confounders[0].categorical:
        return confounders[0], [label]
    return stratify(label, _LABEL_BINS), confounders


def _blocks(rows: np.ndarray, points: np.ndarray, tight: float) -> Iterator[tuple[np.ndarray, bool]]:
    """Halves `rows`, keeping their order, until each part is at most `tight` across or fits a dense assignment."""
    own = points[rows]
    is_tight = bool(np.linalg.norm(np.ptp(own, axis=0)) <= tight)
    if is_tight or len(rows) <= _BLOCK_ROWS:
        yield rows, is_tight
        return
    for half in np.array_split(np.argsort(own[:, own.std(axis=0).argmax()], kind="stable"), 2):
        yield from _blocks(rows[np.sort(half)], points, tight)
