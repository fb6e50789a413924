"""Seeded, stratified splits in which no group is in two parts."""

import dataclasses
import heapq
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cibp_jax.config.data import MAX_FOLDS, DataOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.columns import read_column
from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.placeholders import Missing
from cibp_jax.data.table import find_column
from cibp_jax.data.values import read_categories
from cibp_jax.errors import Caution, UserError

TRAIN, VAL, TEST = 0.7, 0.15, 0.15
_SPELLINGS = {
    **dict.fromkeys(["train", "training", "trn", "tr"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "development", "tune", "tuning"], "val"),
    **dict.fromkeys(["test", "testing", "tst", "te", "holdout", "hold_out", "heldout", "held_out"], "test"),
}


def make_folds(dataset: Dataset, folds: int | str | None, seed: int) -> list[Fold]:
    """The dataset's own split or partition, or one of 70/15/15, or `folds` for cross-validation.

    Each has validation rows. Where the user's own division puts a group on two sides, as --holdout does to a patient
    seen at two sites, the group is tested and its other rows are not trained on.
    """
    random = np.random.default_rng(seed)
    rows, tests = np.arange(len(dataset)), {}
    if (split := dataset.split) is not None:
        tests = {str(name): np.flatnonzero(split == name) for name in sorted(pd.unique(split)) if name[:4] == "test"}
        rows = np.flatnonzero(np.isin(split, ["train", "val", "test"]))

    def apart(rows: np.ndarray, *others: np.ndarray) -> np.ndarray:
        taken = dataset.groups[np.concatenate([rows[:0], *others])]
        return rows[~np.isin(dataset.groups[rows], taken)]

    if dataset.partition is not None or isinstance(folds, int):
        if dataset.partition is not None:
            parts = _whole_levels(dataset.partition, folds if isinstance(folds, int) else None, random)
        elif isinstance(folds, int):
            parts = [("", test) for test in _deal(dataset, rows, (1 / folds,) * folds, random, f"--folds={folds}")]
        result = []
        for name, test in parts:
            train, val = keep_for_validation(dataset, apart(rows, test), random)
            result.append(Fold(train, val, {"test": test} | {k: v for k, v in tests.items() if k != "test"}, name))
    elif split is None:
        train, test, val = _deal(dataset, rows, (TRAIN, TEST, VAL), random, "A split into train, val and test")
        result = [Fold(train, val, {"test": test})]
    else:
        val = apart(np.flatnonzero(split == "val"), *tests.values())
        train = apart(np.flatnonzero(split == "train"), val, *tests.values())
        if len(train) == 0:
            raise UserError("Every train row of --split is a copy of a val or test row. Leave out --split.")
        if len(val) == 0:
            train, val = keep_for_validation(dataset, train, random)
        result = [Fold(train, val, tests)]
    _refuse_constant(dataset.label, result)
    return result


def keep_for_validation(dataset: Dataset, rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """`rows`, as training and validation rows."""
    return _deal(dataset, rows, (1 - VAL, VAL), random, "Keeping some training rows for validation")


def folds_of_label(dataset: Dataset, folds: Sequence[Fold], label: Variable) -> list[Fold]:
    """The shared `folds` of several labels, training and validating only where `label` is known.

    Test rows all stay, so that they can be predicted. A fold that tests no known row, as at a site that never recorded
    this label, is left out.
    """
    known = ~np.isnan(label.values)
    result: list[Fold] = []
    for index, part in enumerate(folds):
        if len(folds) > 1 and not known[part.tests["test"]].any():
            continue
        train, val = part.train[known[part.train]], part.val[known[part.val]]
        if len(train) == 0:
            where = f" while {part.name} is held out" * bool(part.name)
            raise UserError(f"The label {label.name!r} is blank in all training rows{where}. Take it out of --label.")
        if len(val) == 0:
            train, val = keep_for_validation(dataclasses.replace(dataset, label=label), train, np.random.default_rng(0))
        result.append(Fold(train, val, part.tests, part.name or ("" if len(result) == index else str(index))))
    _refuse_constant(label, result)
    return result


def _refuse_constant(label: Variable, folds: Sequence[Fold]) -> None:
    if any(np.ptp(label.values[part.train]) == 0 for part in folds):
        raise UserError(
            f"The label {label.name!r} is the same in all training rows. "
            "Training needs more rows or groups of the other values, or another split."
        )


def split_notes(dataset: Dataset, folds: Sequence[Fold]) -> tuple[str, ...]:
    """Warnings about classes and categories that are held out but never trained on."""
    notes: list[str] = []
    known = ~np.isnan(dataset.label.values)
    parts = (np.concatenate([part.train, part.val, *part.tests.values()]) for part in folds)
    unused = [int(known.sum() - known[rows].sum()) for rows in parts]
    if any(unused):
        notes.append(
            Caution(
                f"up to {max(unused):,} row(s) a fold are not trained on, because their group, or a copy of their "
                "inputs, is held out."
            )
        )
    held_out = dataset.partition and fold(dataset.partition.name)
    for variable in (dataset.label, *dataset.confounders):
        if variable.levels is not None and held_out not in fold(variable.name).split(":"):
            found = set(np.unique(variable.values[known & ~np.isnan(variable.values)]))
            unseen = set().union(*(found - set(np.unique(variable.values[part.train])) for part in folds))
            if unseen:
                names = name_some(variable.levels[int(index)] for index in sorted(unseen))
                where = " of some fold" if len(folds) > 1 else ""
                effect = "predict it" if variable is dataset.label else "learn to remove its effect"
                notes.append(
                    Caution(
                        f"{variable.name!r} is never {names} in the training rows{where}, so the model cannot {effect}."
                    )
                )
    return tuple(notes)


def read_split(table: pd.DataFrame, name: str, groups: np.ndarray, group_name: str | None) -> np.ndarray:
    """The user's split column as "train", "val", "test" and "test_…"."""
    values, levels = read_categories(table[find_column(table, name, "--split")])
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise UserError(f"The --split column {name!r} is missing in {name_rows(missing)}.")
    parts = []
    for index, level in enumerate(levels):
        key = re.sub(r"[\W_]+", "_", fold(level))
        if key not in _SPELLINGS and not re.fullmatch(r"test[_\d].*", key):
            raise UserError(
                f"The --split column {name!r} has {level!r} in {name_rows(np.flatnonzero(values == index))}. "
                "Use train, val, test, or test_NAME for a further test set."
            )
        parts.append(_SPELLINGS.get(key) or "test_" + key.removeprefix("test").lstrip("_"))
    if "train" not in parts:
        raise UserError(f"The --split column {name!r} has no train rows.")
    names, part_of_level = np.unique(parts, return_inverse=True)
    codes = part_of_level[values.astype(int)]
    _refuse_straddling(table, Variable(name, codes, tuple(names)), "--split", groups, group_name)
    return names[codes]


def read_partition(
    table: pd.DataFrame, options: DataOptions, groups: np.ndarray, group_name: str | None
) -> Variable | None:
    """The column of `--holdout`, or of `--folds` if that names one."""
    if options.holdout and isinstance(options.folds, str):
        raise UserError("With --holdout, --folds is a number: how many folds to deal its levels into.")
    name, flag = (options.holdout, "--holdout") if options.holdout else (options.folds, "--folds")
    if not isinstance(name, str):
        return None
    values, levels = read_categories(read_column(table, name, Missing.of(options.missing), flag))
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise UserError(f"The {flag} column {name!r} is missing in {name_rows(missing)}. Fill in or delete those rows.")
    count = options.folds if isinstance(options.folds, int) else None
    if len(levels) < (count or 2):
        raise UserError(f"{flag}={name} needs at least {count or 2} levels, but has {name_some(levels)}.")
    if count is None and len(levels) > MAX_FOLDS:
        advice = " Pass --folds=10 to test several at a time." if options.holdout else ""
        raise UserError(f"{flag}={name} would make {len(levels):,} folds. The limit is {MAX_FOLDS}.{advice}")
    partition = Variable(name, values, levels)
    Missing.of(options.missing).refuse_among_categories(partition)
    if not options.holdout:
        _refuse_straddling(table, partition, flag, groups, group_name)
    return partition


def _refuse_straddling(table: pd.DataFrame, parts: Variable, flag: str, groups: np.ndarray, name: str | None) -> None:
    straddles = pd.Series(parts.values).groupby(groups).transform("nunique").to_numpy() > 1
    if name is not None and straddles.any():
        rows = np.flatnonzero(groups == groups[straddles.argmax()])
        where = " and ".join((parts.levels or ())[int(code)] for code in np.unique(parts.values[rows]))
        raise UserError(
            f"{name} {str(table[find_column(table, name)].iloc[rows[0]])!r} is in {where} of the {flag} column "
            f"{parts.name!r} ({name_rows(rows)}). {len(np.unique(groups[straddles])):,} group(s) straddle splits, "
            f"which inflates the scores. Keep each in one split, or leave out {flag}."
        )


def _whole_levels(partition: Variable, count: int | None, random: np.random.Generator) -> list[tuple[str, np.ndarray]]:
    """The name and test rows of each fold: one a level, or `count` of them that are about equal in size."""
    codes, levels = partition.values.astype(int), np.array(partition.levels)
    fold_of_level = np.arange(len(levels))
    if count is not None:
        sizes, order = np.bincount(codes), random.permutation(len(levels))
        order = order[np.argsort(-sizes[order], kind="stable")]
        fold_of_level = _assign(order, np.zeros_like(sizes), sizes, (1 / count,) * count)
    return [
        (" + ".join(levels[fold_of_level == index]), np.flatnonzero(fold_of_level[codes] == index))
        for index in range(count or len(levels))
    ]


def _deal(
    dataset: Dataset, rows: np.ndarray, shares: Sequence[float], random: np.random.Generator, purpose: str
) -> list[np.ndarray]:
    """Divides `rows` by whole groups into parts, none empty, that hold about these shares of each stratum."""
    groups = pd.factorize(dataset.groups[rows])[0]
    sizes = np.bincount(groups)
    if len(sizes) < len(shares):
        raise UserError(f"{purpose} needs at least {len(shares)} independent rows or groups, but has {len(sizes)}.")
    order = random.permutation(len(sizes))
    parts = _assign(order, _strata(dataset.label.take(rows), groups, sizes), sizes, shares)
    if len(np.unique(parts)) < len(shares):  # The strata are too small to reach every part.
        parts = _assign(order, np.zeros_like(sizes), sizes, shares)
    part_of_row = parts[groups]
    return [rows[part_of_row == part] for part in range(len(shares))]


def _strata(label: Variable, groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each group, its rarest class, so that rare classes reach every part; or a quantile of its mean label."""
    if label.categorical:
        classes = label.values.astype(int)
        rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
        return pd.Series(rarity[classes]).groupby(groups).min().to_numpy()
    ranks = np.argsort(np.argsort(np.bincount(groups, label.values) / sizes, kind="stable"))
    return ranks * np.clip(len(sizes) // 20, 1, 10) // len(sizes)


def _assign(order: np.ndarray, strata: np.ndarray, sizes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Gives each group in turn to the part that is furthest below its share of the group's stratum."""
    parts = np.empty(len(sizes), dtype=int)
    totals = np.zeros(len(shares))
    order = order[np.argsort(strata[order], kind="stable")]
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        # Among equals the largest share wins, so a class with one group is trained on; then the emptiest part.
        queue = sorted((0.0, -share, float(totals[part]), part) for part, share in enumerate(shares))
        chosen = []
        for size in sizes[members].tolist():
            load, rank, total, part = queue[0]
            heapq.heapreplace(queue, (load + size / shares[part], rank, total, part))
            chosen.append(part)
        parts[members] = chosen
        totals += np.bincount(chosen, sizes[members], len(shares))
    return parts
