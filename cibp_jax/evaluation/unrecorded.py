"""An audit's search for what nobody recorded: factors are found on some groups, and tested on the others."""

import dataclasses
from collections.abc import Callable, Sequence
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from cibp_jax.data.dataset import InputSpec, Variable
from cibp_jax.evaluation.audit import canonical_order
from cibp_jax.evaluation.factor_findings import FactorFinding, FactorSearch, FailingSlice
from cibp_jax.evaluation.factor_measures import Association, association, ranking, reliance, wholes
from cibp_jax.evaluation.independence import holm, independence_test
from cibp_jax.evaluation.portraits import Portrait
from cibp_jax.evaluation.scores import Predictions
from cibp_jax.statistics.factors import Factors, find_factors, rows_to_search

SEARCHED_SHARE = 0.6  # Finding a factor takes more rows than showing a dependence on it that matters.
_BLOCK_VALUES = 2**24
_DRAWS_BEYOND_LEVEL = 2.5
_DESCRIBING, _LEAST_DESCRIPTION = 3, 0.25
_SLICES, _FEWEST_GROUPS, _MOST_CLASSES = 5, 5, 20


class Discovery(NamedTuple):
    search: FactorSearch
    scores: np.ndarray  # (rows, factors) in rank order: a switch's logit, or the place along an axis.

    @property
    def values(self) -> dict[str, np.ndarray]:
        """For each factor, 0 or 1 in each row, or the place along its axis."""
        found = zip(self.search.factors.items(), self.scores.T, strict=True)
        return {name: (scores > 0).astype(np.int8) if one.is_switch else scores for (name, one), scores in found}


class Illustrations(NamedTuple):
    """Real examples of what a search found."""

    spec: InputSpec
    portraits: dict[str, Portrait]  # Of the first few factors.
    mistakes: list[np.ndarray]  # For each slice, (1, count, *shape).


def _divided(order: np.ndarray, groups: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` rows to search, and the rows of the other groups, in `order`. The first `groups` are searched."""
    totals = np.cumsum(np.bincount(groups))
    count = np.clip(np.searchsorted(totals, min(SEARCHED_SHARE * len(groups), most)), 1, len(totals) - 1)
    return order[groups[order] < count][:most], order[groups[order] >= count]


def discover(
    inputs: np.ndarray,
    outputs: np.ndarray,
    predictions: Predictions | None,
    label: Variable,
    groups: np.ndarray,
    columns: Sequence[Variable] = (),
    *,
    permutations: int = 1000,
    significance: float = 0.05,
    seed: int = 0,
) -> Discovery:
    """Finds the factors of `inputs`, and tests whether a model's `outputs` depend on them at the same label.

    The search never sees the outputs. So only the tests need held-out rows, and all rows serve for description.

    Args:
        inputs: (rows, ...). Only features, of shape (rows, columns), may be NaN.
        outputs: (rows, columns) of scores, probabilities or an embedding.
        predictions: The model's decisions, if it made any.
        groups: (rows,) integers from 0, of at least two groups.
        columns: Recorded columns, which may describe the factors.
    """
    order = canonical_order(outputs, label, (), groups, seed)
    groups = np.argsort(np.random.default_rng(seed).permutation(pd.unique(groups[order])))[groups]
    searched, tested = _divided(order, groups, rows_to_search(inputs[0].size))
    scale = _scaling(inputs[searched])
    y = label.values.astype(int) if label.categorical else label.values
    factors = find_factors(scale(inputs[searched]), y[searched], groups[searched], seed=seed)
    step = max(1, _BLOCK_VALUES // inputs[0].size)
    scores = np.concatenate([factors.scores(scale(inputs[at : at + step])) for at in range(0, len(inputs), step)])
    values = np.where(factors.is_switch, scores > 0, scores).astype(np.float64)

    permutations = max(permutations, round(_DRAWS_BEYOND_LEVEL * values.shape[1] / significance))
    held_out = outputs[tested], label.take(tested), groups[tested]
    p_values = [
        independence_test(
            held_out[0], _variable(each[tested], is_switch), *held_out[1:], permutations=permutations, seed=seed
        ).p_value
        for each, is_switch in zip(values.T, factors.is_switch, strict=True)
    ]
    findings = [
        FactorFinding(
            is_switch=bool(factors.is_switch[at]),
            on=float(each.mean()) if factors.is_switch[at] else nan,
            stability=float(factors.stability[at]),
            label_association=association(each, label).strength or 0.0,
            reliance=reliance(each, outputs, label),
            p_value=p_value,
            p_adjusted=adjusted,
            detected=adjusted <= significance,
            described_by=_describing(each, columns),
        )
        for at, (each, p_value, adjusted) in enumerate(zip(values.T, p_values, holm(p_values).tolist(), strict=True))
    ]
    order, named = _ranked(findings, values, factors)
    slices = []
    if predictions is not None:
        errors = predictions.values != label.values if label.categorical else abs(predictions.values - label.values)
        sides = [
            (name, *side)
            for (name, finding), each in zip(named.items(), values[:, order].T, strict=True)
            if finding.detected  # So that the slices raise no false alarm of their own.
            for side in _sides(each, finding.is_switch)
        ]
        slices = _failing(sides, errors.astype(np.float64), label, groups, tested, columns, significance)
    return Discovery(FactorSearch(len(searched), len(tested), named, slices), scores[:, order])


def _scaling(searched: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Standardises each feature or lead, and fills gaps with the mean. A picture's channels share their units."""
    axes = tuple(range(searched.ndim - 1)) if searched.ndim < 4 else None
    known = np.ma.masked_invalid(searched.astype(np.float64)) if searched.ndim == 2 else searched
    mean, spread = (np.ma.filled(moment(axis=axes, dtype=np.float64), 0) for moment in (known.mean, known.std))
    mean, spread = mean if searched.ndim < 4 else 0, np.where(spread > 1e-12 * np.abs(mean), spread, np.inf)
    return lambda x: np.nan_to_num((x - mean) / spread).astype(np.float32)


def _variable(values: np.ndarray, is_switch: bool) -> Variable:
    return Variable("factor", values, ("off", "on") if is_switch else None)


def _ranked(
    findings: list[FactorFinding], values: np.ndarray, factors: Factors
) -> tuple[list[int], dict[str, FactorFinding]]:
    """Those that the model depends on come first. Within that, a shortcut goes with both the label and the output."""
    whole_of = wholes(values[:, factors.is_switch] > 0) + [None] * np.count_nonzero(~factors.is_switch)
    order = ranking([2 * one.detected + one.label_association + one.reliance for one in findings], whole_of)
    names = {at: f"factor_{rank}" for rank, at in enumerate(order)}
    return order, {names[at]: dataclasses.replace(findings[at], part_of=names.get(whole_of[at])) for at in order}  # type: ignore[arg-type]


def _describing(values: np.ndarray, columns: Sequence[Variable]) -> dict[str, Association]:
    """The recorded columns that go best with `values`, beyond what their number of levels would give by chance."""
    found = {column.name: association(values, column) for column in columns}

    def beyond_chance(column: Variable) -> float:
        freedom, rows = len(column.levels or "01") - 1, max(1, np.count_nonzero(~np.isnan(column.values)))
        return (found[column.name].strength or 0) ** 2 - (freedom + 3 * (2 * freedom) ** 0.5) / rows

    best = sorted(columns, key=beyond_chance, reverse=True)[:_DESCRIBING]
    return {column.name: found[column.name] for column in best if beyond_chance(column) > _LEAST_DESCRIPTION**2}


def _sides(values: np.ndarray, is_switch: bool) -> list[tuple[str, np.ndarray]]:
    if is_switch:
        return [("on", values > 0), ("off", values == 0)]
    low, high = np.quantile(values, [0.25, 0.75])
    return [("high", values >= high), ("low", values <= low)]


def _failing(
    sides: list[tuple[str, str, np.ndarray]],
    errors: np.ndarray,
    label: Variable,
    groups: np.ndarray,
    tested: np.ndarray,
    columns: Sequence[Variable],
    significance: float,
) -> list[FailingSlice]:
    """Slices of a class whose errors, on the `tested` rows, are significantly above those of the rest of the class."""
    classes: dict[str | None, np.ndarray] = {None: np.ones(len(errors), bool)}
    if label.levels is not None and len(label.levels) <= _MOST_CLASSES:
        classes = {level: label.values == code for code, level in enumerate(label.levels)}

    def by_group(rows: np.ndarray) -> np.ndarray:
        members = np.unique(groups[own := tested[rows[tested]]], return_inverse=True)[1]
        return np.bincount(members, errors[own]) / np.bincount(members)

    candidates, p_values = [], []
    for factor, side, inside in sides:
        for level, peers in classes.items():
            samples = by_group(peers & inside), by_group(peers & ~inside)
            if min(map(len, samples)) >= _FEWEST_GROUPS:
                candidates.append((factor, side, level, inside, np.flatnonzero(peers)))
                p_values.append(mannwhitneyu(*samples, alternative="greater").pvalue)

    slices: list[FailingSlice] = []
    covered = np.zeros(len(errors), bool)
    for (factor, side, level, inside, peers), adjusted in zip(candidates, holm(p_values).tolist(), strict=True):
        rows, others = peers[inside[peers]], peers[~inside[peers]]
        is_new = errors[rows[covered[rows]]].sum() < errors[rows].sum() / 2
        if adjusted <= significance and is_new and len(slices) < _SLICES:
            covered[rows] = True
            described_by = _describing(inside[peers], [column.take(peers) for column in columns])
            worst = rows[np.argsort(-errors[rows], kind="stable")]
            figures = len(rows), float(errors[rows].mean()), float(errors[others].mean()), adjusted
            slices.append(
                FailingSlice(factor, side, level, *figures, described_by, worst[errors[worst] > 0][:8].tolist())
            )
    return sorted(slices, key=lambda found: found.others_error - found.error)
