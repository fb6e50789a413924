"""The size and direction of a confounder's effect on one score, among rows of the same label."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.conditioning import Conditioner, indicators
from cibp_jax.evaluation.findings import Estimate, Overlap, StratumShift
from cibp_jax.evaluation.strata import columns_of, pool_rare, rows_by_level, stratify

_PROFILE_BINS = 6
_FEWEST_GROUPS = 5  # Behind an interval.
_HISTOGRAM_BINS = 24
_MOST_CURVES = 8
_BEND = 0.3  # A line that misses the profile by this share of its range does not describe it.


class Effects(NamedTuple):
    profile: list[StratumShift]  # For each category, or each sixth of an amount.
    partial_correlation: Estimate | None = None  # Of an amount or a two-valued confounder.
    slope: Estimate | None = None  # For each unit of an amount.
    curved: bool = False  # Whether that slope would misdescribe the profile.


def effects(score: np.ndarray, confounder: Variable, label: Variable, groups: np.ndarray) -> Effects:
    """Effects on a (rows,) score, with 95% intervals that are robust to grouping. Each group counts once.

    Nothing may be missing, and `groups` are numbered from 0.
    """
    sizes = np.bincount(groups)
    root_weights = 1 / np.sqrt(sizes[groups, None])
    conditioner = Conditioner(label, 1 / sizes[groups], len(sizes))
    members = indicators(groups).T
    # A sandwich estimate runs low when groups are few.
    spare = max(1, len(sizes) - 3)
    reach = stdtrit(spare, 0.975) * np.sqrt(len(sizes) / spare) if len(sizes) >= _FEWEST_GROUPS else np.nan
    target = conditioner.residuals(score[:, None]) * root_weights

    def regress(target: np.ndarray, design: np.ndarray, contrasts: np.ndarray) -> list[Estimate]:
        inverse = np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)
        coefficients = inverse @ (design.T @ target)
        influence = members @ (design * (target - design @ coefficients)) @ (inverse @ contrasts.T)
        values, margins = (contrasts @ coefficients)[:, 0], reach * np.linalg.norm(influence, axis=0)
        return [Estimate(v, v - m, v + m) for v, m in zip(values.tolist(), margins.tolist(), strict=True)]

    strata = stratify(pool_rare(confounder), _PROFILE_BINS)
    in_stratum = columns_of(strata)
    shares = np.average(in_stratum, axis=0, weights=1 / sizes[groups])
    by_stratum = conditioner.residuals(in_stratum) * root_weights, np.eye(len(shares)) - shares
    shifts = regress(target, *by_stratum)
    profile = []
    for (name, rows), shift in zip(rows_by_level(strata), shifts, strict=True):
        shown = shift if len(np.unique(groups[rows])) >= _FEWEST_GROUPS else Estimate(shift.value)
        profile.append(StratumShift(*dataclasses.astuple(shown), stratum=name, rows=len(rows)))

    if confounder.categorical and len(shares) != 2:
        return Effects(profile)
    amount = conditioner.residuals(columns_of(confounder)[:, -1:]) * root_weights
    if not (amount.any() and target.any()):
        return Effects(profile)
    u, v = target / np.linalg.norm(target), amount / np.linalg.norm(amount)
    r = float(np.clip(np.vdot(u, v), -1 + 1e-12, 1 - 1e-12))
    margin = reach * np.linalg.norm(members @ (u * v - r * (u**2 + v**2) / 2)) / (1 - r**2)
    correlation = Estimate(r, *np.tanh(np.arctanh(r) + np.array([-margin, margin])).tolist())
    if confounder.categorical:
        return Effects(profile, correlation)
    (slope,) = regress(target, amount, np.eye(1))
    misses = regress(target - slope.value * amount, *by_stratum)
    is_large = np.ptp([miss.value for miss in misses]) > _BEND * np.ptp([shift.value for shift in shifts])
    is_sure = any(abs(miss.value) > 1.5 * (miss.high - miss.value) for miss in misses)  # About 3 standard errors.
    return Effects(profile, correlation, slope, bool(is_large and is_sure))


def overlap(confounder: Variable, label: Variable) -> Overlap:
    """The confounder's histogram in each of the eight largest classes, or in each third of an amount."""
    parts = dict(rows_by_level(stratify(label, 3)))
    largest = sorted(parts, key=lambda name: -len(parts[name]))[:_MOST_CURVES]
    confounder = pool_rare(confounder)
    if confounder.levels is None:
        edges = np.histogram_bin_edges(confounder.values, min(_HISTOGRAM_BINS, 1 + int(np.sqrt(len(label.values)))))
    else:
        edges = np.arange(len(confounder.levels) + 1) - 0.5
    counts = {
        name: np.histogram(confounder.values[rows], edges)[0].tolist()
        for name, rows in parts.items()
        if name in largest
    }
    return Overlap(counts, edges.tolist()) if confounder.levels is None else Overlap(counts, None, [*confounder.levels])
