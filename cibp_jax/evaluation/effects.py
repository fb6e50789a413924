"""The size and direction of a confounder's effect on one score, among rows of the same label."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.conditioning import Conditioner, indicators
from cibp_jax.evaluation.strata import columns_of, pool_rare, rows_by_level, stratify

_PROFILE_BINS = 6
_FEWEST_GROUPS = 5  # Behind an interval.
_HISTOGRAM_BINS = 24
_MOST_CURVES = 8


def effects(score: np.ndarray, confounder: Variable, label: Variable, groups: np.ndarray) -> dict[str, Any]:
    """Effects with 95% intervals that are robust to grouping. As in the test, each group counts once.

    "profile" has the score in each stratum of the confounder, less its mean and adjusted for the label. An amount
    also gets its "slope", and an amount or a two-valued confounder its "partial_correlation". Nothing may be missing,
    and `groups` are numbered from 0.
    """
    sizes = np.bincount(groups)
    root_weights = 1 / np.sqrt(sizes[groups, None])
    conditioner = Conditioner(label, 1 / sizes[groups], len(sizes))
    members = indicators(groups).T
    # A sandwich estimate runs low when groups are few.
    spare = max(1, len(sizes) - 3)
    reach = stdtrit(spare, 0.975) * np.sqrt(len(sizes) / spare) if len(sizes) >= _FEWEST_GROUPS else np.nan
    target = conditioner.residuals(score[:, None]) * root_weights

    def regress(design: np.ndarray, contrasts: np.ndarray) -> list[dict[str, float]]:
        inverse = np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)
        coefficients = inverse @ (design.T @ target)
        influence = members @ (design * (target - design @ coefficients)) @ (inverse @ contrasts.T)
        values, margins = (contrasts @ coefficients)[:, 0], reach * np.linalg.norm(influence, axis=0)
        return [{"value": v, "low": v - m, "high": v + m} for v, m in zip(values, margins, strict=True)]

    strata = stratify(pool_rare(confounder), _PROFILE_BINS)
    in_stratum = columns_of(strata)
    shares = np.average(in_stratum, axis=0, weights=1 / sizes[groups])
    shifts = regress(conditioner.residuals(in_stratum) * root_weights, np.eye(len(shares)) - shares)
    result: dict[str, Any] = {"profile": []}
    for (name, rows), shift in zip(rows_by_level(strata), shifts, strict=True):
        if len(np.unique(groups[rows])) < _FEWEST_GROUPS:
            shift |= {"low": np.nan, "high": np.nan}
        result["profile"].append({"stratum": name, "rows": len(rows), **shift})

    if not confounder.categorical or len(shares) == 2:
        amount = conditioner.residuals(columns_of(confounder)[:, -1:]) * root_weights
        if amount.any() and target.any():
            u, v = target / np.linalg.norm(target), amount / np.linalg.norm(amount)
            r = float(np.clip(np.vdot(u, v), -1 + 1e-12, 1 - 1e-12))
            margin = reach * np.linalg.norm(members @ (u * v - r * (u**2 + v**2) / 2)) / (1 - r**2)
            low, high = np.tanh(np.arctanh(r) + np.array([-margin, margin]))
            result["partial_correlation"] = {"value": r, "low": low, "high": high}
            if not confounder.categorical:
                (result["slope"],) = regress(amount, np.eye(1))
    return result


def overlap(confounder: Variable, label: Variable) -> dict[str, Any]:
    """Counts of the confounder's "levels", or between "edges", for the eight largest classes or the label thirds."""
    parts = dict(rows_by_level(stratify(label, 3)))
    largest = sorted(parts, key=lambda name: -len(parts[name]))[:_MOST_CURVES]
    confounder = pool_rare(confounder)
    if confounder.levels is None:
        edges = np.histogram_bin_edges(confounder.values, min(_HISTOGRAM_BINS, 1 + int(np.sqrt(len(label.values)))))
        axis: dict[str, Any] = {"edges": edges}
    else:
        edges, axis = np.arange(len(confounder.levels) + 1) - 0.5, {"levels": confounder.levels}
    counts = {name: np.histogram(confounder.values[rows], edges)[0] for name, rows in parts.items() if name in largest}
    return axis | {"counts": counts}
