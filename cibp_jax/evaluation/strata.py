"""Arrays as variables, and the ways in which rows are divided and sampled."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Variable
from cibp_jax.errors import UserError

_MOST_INTEGER_CODES = 20
_MOST_LEVELS = 100


def as_variable(column: Any, name: str = "values") -> Variable:
    """Text, two-valued columns and integer arrays of up to 20 values are categories. Pass a `Variable` to choose."""
    if isinstance(column, Variable):
        return column
    series = pd.Series(np.asarray(column))
    if series.dtype.kind in "fiu" and series.nunique() > (2 if series.dtype.kind == "f" else _MOST_INTEGER_CODES):
        return Variable(name, series.to_numpy(np.float64))
    codes, levels = pd.factorize(series, sort=True)
    return Variable(name, np.where(codes < 0, np.nan, codes), tuple(str(level) for level in levels))


def as_matrix(array: Any, name: str = "features") -> np.ndarray:
    """Finite (rows, columns) float64."""
    matrix = np.asarray(array, np.float64)
    matrix = matrix.reshape(len(matrix), int(np.prod(matrix.shape[1:])))
    if not np.isfinite(matrix).all():
        row = np.flatnonzero(~np.isfinite(matrix).all(axis=1))[0]
        raise UserError(f"The {name} must be finite, but the row at index {row} is not.")
    return matrix


def as_groups(groups: Any, rows: int) -> np.ndarray:
    """Group numbers from 0, with no gaps. None puts each row in its own group."""
    if groups is None:
        return np.arange(rows)
    require_rows(rows, groups=groups)
    return pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]


def bundled(groups: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """`groups`, numbered from 0, dealt at random into `most` bundles if they are more. Bundles are independent too."""
    count = groups.max(initial=0) + 1
    return groups if count <= most else rng.permutation(count)[groups] % most


def require_rows(rows: int, **arrays: Any) -> None:
    for name, array in arrays.items():
        if len(array) != rows:
            raise UserError(f"Expected {rows} rows of {name}, not {len(array)}.")


def recorded(*variables: Variable) -> np.ndarray:
    """The rows in which none of `variables` is missing."""
    return np.flatnonzero(~np.isnan(np.stack([variable.values for variable in variables])).any(axis=0))


def columns_of(variable: Variable) -> np.ndarray:
    """The amount as one column, or a 0/1 column for each level that occurs."""
    values = variable.values[:, None]
    return (values == np.unique(values)).astype(np.float64) if variable.categorical else values


def stratify(variable: Variable, bins: int) -> Variable:
    """A continuous variable cut into at most `bins` ranges of about equal count. Categories stay as they are."""
    if variable.categorical:
        return variable
    known = variable.values[recorded(variable)]
    if not len(known):
        return Variable(variable.name, variable.values, ())
    tops = np.unique(np.quantile(known, np.arange(1, bins + 1) / bins, method="inverted_cdf"))
    if len(tops) == 1 and known.min() < tops[0]:  # Most rows share the largest value.
        tops = np.array([known[known < tops[0]].max(), tops[0]])
    known.sort()
    bottoms = [known[0], *known[np.searchsorted(known, tops[:-1], side="right")]]
    for digits in range(3, 18):
        names = tuple(
            " to ".join(dict.fromkeys(_rounded(end, digits) for end in ends))
            for ends in zip(bottoms, tops, strict=True)
        )
        if len(set(names)) == len(names):
            break
    codes = np.where(np.isnan(variable.values), np.nan, np.searchsorted(tops, variable.values))
    return Variable(variable.name, codes, names)


def pool_rare(variable: Variable) -> Variable:
    """Keeps the 100 commonest categories and makes one of the rest, which bounds time and memory."""
    if variable.levels is None or len(variable.levels) <= _MOST_LEVELS + 1:
        return variable
    counts = np.bincount(variable.values[recorded(variable)].astype(int), minlength=len(variable.levels))
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    codes = np.where(np.isin(variable.values, kept), np.searchsorted(kept, variable.values), _MOST_LEVELS)
    levels = (*(variable.levels[code] for code in kept), f"({len(counts) - _MOST_LEVELS} rarer categories)")
    return Variable(variable.name, np.where(np.isnan(variable.values), np.nan, codes), levels)


def strata_of(confounder: Variable) -> Variable:
    """The strata in which scores are given: the categories, or the lower and upper half of an amount."""
    return stratify(pool_rare(confounder), 2)


def rows_by_level(variable: Variable) -> Iterator[tuple[str, np.ndarray]]:
    """The name and rows of each level that occurs."""
    for code, level in enumerate(variable.levels or ()):
        if len(rows := np.flatnonzero(variable.values == code)):
            yield level, rows


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """The rows that share each distinct value of `codes`."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def sample_rows(rows: int, limit: int, seed: int = 0) -> np.ndarray:
    """All of `range(rows)`, or a sorted random `limit` of them."""
    return np.arange(rows) if rows <= limit else np.sort(np.random.default_rng(seed).choice(rows, limit, replace=False))


def _rounded(value: float, digits: int) -> str:
    whole_digits = len(f"{abs(value):.0f}")
    return f"{value:.{max(digits, min(whole_digits, 12))}g}"
