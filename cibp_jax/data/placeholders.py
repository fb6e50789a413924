"""Codes that stand for a missing value: blanking those that `--missing` names, and refusing those that it does not."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.data.cells import fold, parse_number, spell
from cibp_jax.data.dataset import Variable
from cibp_jax.data.identifiers import name_words
from cibp_jax.data.naming import name_rows
from cibp_jax.errors import UserError

_LONG_CODE = re.compile(r"(9{2,}[5-9]|8{3,}|7{3,})(\.9+)?|99\.9+|-(9+[5-9]|8{2,}|7{2,}|6{3,}|10{3,})(\.9+)?|-9\.9+")
_SHORT_CODE = re.compile(r"-[1-9]|9[789]|88|77|255")
_ROUND = re.compile(r"-?[1-9]\d?0+")
_SPREADSHEET_ERROR = re.compile(r"#(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|UNCALCULATED)!|#NAME\?")
_TYPE_LIMITS = (-(2**15), 2**15 - 1, 2**16 - 1, -(2**31), 2**31 - 1, 2**31, 2**32 - 1, 2**32)
_NO_AGE_IN_YEARS = r"day|week|month|hour|gestat|diff|gap|delta|change|accel|resid|cent|\b(d|wks?|mos?|z)\b"
_AGE = re.compile(rf"(?!.*({_NO_AGE_IN_YEARS}))(.* )?age( .*)?")
_OLDEST, _HUGE = 125, 1e19
_MOST_CODES = 5  # At each end of a column.
_MANY_VALUES = 15
_LOWEST_ON_A_SCALE = -7  # Ratings and copy numbers go below zero, but not so far.
_BLOCK_VALUES = 2**24


class Missing(NamedTuple):
    """`--missing`, parsed."""

    codes: tuple[tuple[str | None, str], ...]  # The column, or None for all, and the code.
    rest_is_real: bool

    @classmethod
    def of(cls, items: Sequence[str]) -> Missing:
        parts = [fold(item).rpartition("=") for item in items if fold(item) != "none"]
        return cls(tuple((name.strip() or None, code.strip()) for name, _, code in parts), len(parts) < len(items))

    def words(self, column: str) -> list[str]:
        return [code for name, code in self.codes if name in (None, fold(column))]

    def numbers(self, column: str) -> list[float]:
        return [number for code in self.words(column) if (number := parse_number(code)) is not None]

    def blank(self, column: pd.Series) -> pd.Series:
        """The column with its codes made missing, and as numbers if only the codes kept it from being so."""
        name = str(column.name)
        if not (words := self.words(name)) or column.dtype.kind == "b":
            return column
        numbers = self.numbers(name)
        if column.dtype.kind in "iuf":
            coded = np.isin(column.to_numpy(np.float32, na_value=np.nan), np.array(numbers, np.float32))
            return column.astype(float).mask(coded) if coded.any() else column
        cells = column.dropna().unique()
        codes = [cell for cell in cells if fold(spell(cell)) in words or parse_number(spell(cell)) in numbers]
        return column.mask(column.isin(codes))

    def refuse_others(self, values: np.ndarray, name: str, usual: tuple[float, float] | None = None) -> None:
        """Raises if `values` hold what looks like a code. `usual` is their range in training, for new rows."""
        if self.rest_is_real or not (codes := find_placeholders(values, name, usual)):
            return
        spelled = ",".join(_spell(code) for code in codes)
        rows = name_rows(np.flatnonzero(np.isin(values, codes)))
        raise UserError(
            f"{name!r} is {spelled} in {rows}, far from its other values, like a code for a missing value. "
            f"If it is one, add it to --missing, as in --missing={spelled}. If all are real, pass --missing=none."
        )

    def refuse_among_categories(self, variable: Variable, is_label: bool = False) -> None:
        """Raises for a category that stands for no value: a code among words, or a spreadsheet's error.

        So does -1 beside the two classes of a label, which is how CheXpert writes an uncertain finding.
        """
        levels = variable.levels or ()
        numbers = {level: number for level in levels if (number := parse_number(level)) is not None}
        codes = [level for level, number in numbers.items() if _is_code(number)]
        if len(numbers) == len(levels):
            negative = [level for level in numbers if numbers[level] < 0]
            suspects = negative if is_label and len(levels) == 3 and len(negative) == 1 and negative[0] in codes else []
        else:
            numbers = {level: number for level, number in numbers.items() if not np.isnan(number)}  # Such as "none".
            suspects = codes if len(codes) == len(numbers) and len(levels) - len(codes) > 1 else []
        suspects += [level for level in levels if _SPREADSHEET_ERROR.fullmatch(level)]
        if suspects and not self.rest_is_real:
            rows = name_rows(np.flatnonzero(np.isin(variable.values, [levels.index(level) for level in suspects])))
            flag = ",".join(suspects)
            raise UserError(
                f"{variable.name!r} is {','.join(suspects)} in {rows}, like a code for a missing value. If it is one, "
                f"add it to --missing, as in --missing={shlex.quote(flag)}. If it is a category, pass --missing=none."
            )

    def in_features(self, features: np.ndarray, names: Sequence[str], usual: np.ndarray | None = None) -> np.ndarray:
        """(rows, features) with NaN for each named code. Refuses other codes. `usual` is (features, 2)."""
        names = names or [f"column {index + 1} of --inputs" for index in range(features.shape[1])]
        given, step = features, max(1, _BLOCK_VALUES // len(features))
        for start in range(0, len(names), step):
            block = np.asarray(given[:, start : start + step], np.float32)
            for index, values in enumerate(block.T.copy(), start):
                if self.codes and (coded := np.isin(values, np.array(self.numbers(names[index]), np.float32))).any():
                    features = features.astype(np.float32) if features is given else features
                    features[coded, index] = values[coded] = np.nan
                if given.dtype.itemsize > 1:  # Bytes are pixels, in which no value is special.
                    self.refuse_others(values, names[index], None if usual is None else tuple(usual[index]))
        return features


def feature_ranges(inputs: np.ndarray) -> list[tuple[float, float]]:
    """The least and greatest value of each feature, against which a new row's code stands out. Empty for pictures."""
    ends = [
        np.nan_to_num(end.reduce(inputs), nan=0).astype(np.float32).tolist()
        for end in (np.fmin, np.fmax)
        if inputs.ndim == 2
    ]
    return list(zip(*ends, strict=True))


def find_placeholders(values: np.ndarray, name: str = "", usual: tuple[float, float] | None = None) -> list[float]:
    """The values that both look like a code and lie apart from the rest.

    Zeros, a pile at the end of the range and far values that are spelled like measurements are all real.

    >>> ages = np.arange(20.0, 90)
    >>> find_placeholders(np.append(ages, [-9999, 412.7])), find_placeholders(np.append(ages, [90] * 30))
    ([-9999.0], [])
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if usual is None:
        if len(distinct) < 3:
            return []
        first, last = _bulk(distinct)
        low, high = float(distinct[first]), float(distinct[last])
        continuous = last - first >= _MANY_VALUES
    else:
        (low, high), continuous = usual, True
    outside = np.flatnonzero((distinct < low) | (distinct > high))
    outliers = np.array([value for value in distinct[outside].tolist() if not _may_be_code(value)])
    found, bulk = [], (low, high)
    is_age = bool(_AGE.fullmatch(name_words(name))) and 1 < high <= _OLDEST and low > -high
    suspects = outside if is_age else outside[~np.isin(distinct[outside], outliers)]
    for index in suspects if high > low else ():
        value, count = float(distinct[index]), counts[index]
        # Real outliers on the way to it show a long tail, of which it may be the end.
        nearer = outliers[(outliers > value) & (outliers < bulk[0]) | (outliers < value) & (outliers > bulk[1])]
        low, high = nearer.min(initial=bulk[0]), nearer.max(initial=bulk[1])
        text, width = _spell(value), high - low
        gap = max(low - value, value - high) / width
        alone_below_zero = value < 0 <= low and all(map(_is_code, distinct[distinct < 0][: _MOST_CODES + 1]))
        if _LONG_CODE.fullmatch(text) or value in _TYPE_LIMITS or (abs(value) >= _HUGE and gap > 1e10):
            # One 999 may be the tail of a skewed count.
            is_code = alone_below_zero or gap > (1 if count > 1 else 20 if _is_skewed(values, width) else 2)
        elif is_age and value % 1 == 0:
            is_code = (value > _OLDEST and gap > 0.25) or (value < 0 and continuous)
        elif _SHORT_CODE.fullmatch(text):
            # One or two such values must lie further out to be told from real outliers.
            below, beyond = (0.25, 3) if count > 2 else (1, 10)
            on_a_scale = value > _LOWEST_ON_A_SCALE and (
                np.isin([-3, -2, -1, 0], distinct).all() or (not continuous and (low == 0 or distinct[0] == -high))
            )
            cannot_be_real = alone_below_zero and not on_a_scale
            is_code = gap > (below if cannot_be_real else beyond) and not _is_skewed(values, width)
        else:
            is_full_percentage = value == 100 and distinct[0] >= 0 and distinct[-1] == 100
            is_code = bool(_ROUND.fullmatch(text)) and continuous and count > 2 and gap > 2 and not is_full_percentage
        if is_code:
            found.append(value)
    return found


def _bulk(distinct: np.ndarray) -> tuple[int, int]:
    """The first and last of the sorted values that are not cut off from the middle by a wide gap."""
    trim = min(_MOST_CODES, (len(distinct) - 2) // 2)
    first, last = trim, len(distinct) - 1 - trim
    if len(distinct) < _MANY_VALUES:  # Too few to trim blindly.
        plain = [index for index, value in enumerate(distinct) if not _is_code(value)]
        first, last = (plain[0], plain[-1]) if plain else (0, len(distinct) - 1)
    values = distinct.astype(np.float64)
    while True:
        width = values[last] - values[first]
        if first > 0 and _joins(values[first - 1], values[first], width):
            first -= 1
        elif last + 1 < len(values) and _joins(values[last + 1], values[last], width):
            last += 1
        else:
            return first, last


def _joins(value: float, edge: float, width: float) -> bool:
    if value < 0 <= edge and _is_code(value):
        return False
    return abs(value - edge) <= (max(width / 4, 1) if value % 1 == 0 else width)


def _is_code(value: float) -> bool:
    text = _spell(value)
    spelled_as_one = _LONG_CODE.fullmatch(text) or _SHORT_CODE.fullmatch(text)
    return bool(spelled_as_one) or value in _TYPE_LIMITS or abs(value) >= _HUGE


def _may_be_code(value: float) -> bool:
    return _is_code(value) or bool(_ROUND.fullmatch(_spell(value)))


def _is_skewed(values: np.ndarray, width: float) -> bool:
    lower, upper = np.nanquantile(values, [0.25, 0.75])
    return len(values) > _MANY_VALUES and width > 8 * (upper - lower)


def _spell(value: float) -> str:
    """Seven digits, so that 999.9 is itself in float32."""
    return spell(value) if value % 1 == 0 and abs(value) < 1e15 else f"{value:.7g}"
