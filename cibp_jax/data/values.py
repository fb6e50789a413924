"""Reading the cells of one column as numbers or as categories, and telling which it holds."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cibp_jax.data.cells import MISSING_NUMBERS, MISSING_WORDS, fold, is_ambiguous, parse_dates, parse_number, spell
from cibp_jax.data.identifiers import is_named_as_codes
from cibp_jax.data.naming import name_rows
from cibp_jax.errors import UserError

FEW_VALUES = 10  # Whole numbers with no more values than this are taken for codes.
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d[\d.,'’/:\s-]*(e[-+]?\d+)?\s*[^\d\s]{0,6}", re.IGNORECASE)
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
    r"([T ]\d\d?:\d\d.*)?"
)


def read_numbers(column: pd.Series, advice: str = "") -> np.ndarray:
    """A column as float64, NaN where it is missing. Dates count in years. `advice` ends the message about text."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, words = distinct_words(column)
        numbers = _years(column, codes, words) if _are_dates(words) else _numbers(column, codes, words, advice)
        values = np.append(numbers, np.nan)[codes]
    if len(infinite := np.flatnonzero(np.isinf(values))):
        raise UserError(f"The column {column.name!r} is infinite in {name_rows(infinite)}.")
    return values


def read_categories(column: pd.Series, genotypes: bool = True) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's index into the sorted categories, or NaN, and the commonest spelling of each category.

    Letter case does not count, except in a column of `genotypes` such as AA, Aa and aa.
    """
    codes, words = distinct_words(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(words))
    keys = words if genotypes and _are_genotypes(words) else [fold(word) for word in words]
    spelling: dict[str, str] = {}
    for index in np.argsort(-counts, kind="stable"):
        if fold(keys[index]) not in MISSING_WORDS:
            spelling.setdefault(keys[index], words[index])
    order = {key: index for index, key in enumerate(sorted(spelling, key=_numbers_first))}
    values = np.array([order.get(key, np.nan) for key in keys] + [np.nan])[codes]
    return values, tuple(spelling[key] for key in order)


def holds_words(column: pd.Series) -> bool:
    """Whether a column is text, as opposed to numbers or dates with a few bad cells."""
    if column.dtype.kind in "biuf":
        return False
    words = [word for word in distinct_words(column)[1] if fold(word) not in MISSING_NUMBERS]
    like_numbers = sum(
        bool(_LIKE_A_NUMBER.fullmatch(word)) and word.count(".") < 2 for word in words if word[0] not in "([{"
    )
    return like_numbers < len(words) / 2 and not _are_dates(words)


def holds_dates(column: pd.Series) -> bool:
    """Most of its values are, so that one number which a spreadsheet took for a date is still named as a bad cell."""
    if column.dtype.kind != "O":
        return column.dtype.kind == "M"
    words = distinct_words(column)[1]
    return sum(bool(_DATE.fullmatch(word)) for word in words) > len(words) / 2


def holds_amounts(column: pd.Series) -> bool:
    if column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "iuf":
        values = read_numbers(column)
        distinct = np.unique(values[~np.isnan(values)])
        few_codes = len(distinct) <= min(FEW_VALUES, len(values) / 2) and np.all(distinct % 1 == 0)
        return len(distinct) > 2 and not few_codes and not is_named_as_codes(column)
    words = [word for word in distinct_words(column)[1] if fold(word) not in MISSING_NUMBERS]
    if all(map(str.isdigit, words)):  # Digits are still text only if they are codes.
        return False
    # Ages with one ">89" among them must stop at that cell, and not become sixty categories.
    if len(words) <= FEW_VALUES:
        return sum(parse_number(word) is not None for word in words) > max(4, 0.8 * len(words))
    return _are_dates(words) or sum(bool(_LIKE_A_NUMBER.fullmatch(word)) for word in words) > len(words) / 2


def distinct_words(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The distinct cells as text, and each row's index into them: -1 for an empty cell."""
    codes, distinct = pd.factorize(column)
    return codes, [spell(value) for value in distinct.tolist()]


def _are_genotypes(words: Iterable[str]) -> bool:
    present = [word for word in words if fold(word) not in MISSING_WORDS]
    return all(map(_GENOTYPE.fullmatch, present)) and any(word not in (word.lower(), word.upper()) for word in present)


def _numbers_first(key: str) -> tuple[float, str]:
    number = parse_number(key)
    return (np.inf if number is None or np.isnan(number) else number), key


def _are_dates(words: list[str]) -> bool:
    return any(map(_DATE.fullmatch, words[:FEW_VALUES]))


def _years(column: pd.Series, codes: np.ndarray, words: list[str]) -> np.ndarray:
    if (dates := parse_dates(words)) is None:
        index = next(index for index, word in enumerate(words) if _DATE.fullmatch(word))
        raise _bad_cell(column, codes, words, index, "may have its day or its month first. Write the year first")
    for index in np.flatnonzero(dates.isna()).tolist():
        if words[index].casefold() not in MISSING_NUMBERS:
            raise _bad_cell(column, codes, words, index, "is not a date like the others, or like 2021-03-14")
    return 1970 + ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=365.2425)).to_numpy()


def _numbers(column: pd.Series, codes: np.ndarray, words: list[str], advice: str) -> np.ndarray:
    numbers = [parse_number(word) for word in words]
    if unread := [index for index, number in enumerate(numbers) if number is None]:
        # Blame a cell that is no number with either decimal mark, if there is one.
        index = next((index for index in unread if parse_number(words[index], ",") is None), unread[0])
        problem = f"is not a plain number such as 1234.5. Correct or empty the cell{advice}"
        raise _bad_cell(column, codes, words, index, problem)
    # Without a cell such as 2.5 to show the decimal mark, 1,234 and 1.234 are open to both readings.
    unclear = [index for index, word in enumerate(words) if is_ambiguous(word)]
    if unclear and all(parse_number(word, ",") is not None for word in words):
        problem = "may be a decimal or over a thousand. Save the table as xlsx, or as CSV with numbers such as 1234.5"
        raise _bad_cell(column, codes, words, unclear[0], problem)
    return np.array(numbers, dtype=np.float64)


def _bad_cell(column: pd.Series, codes: np.ndarray, words: list[str], index: int, problem: str) -> UserError:
    rows = name_rows(np.flatnonzero(codes == index))
    return UserError(f"The column {column.name!r} has {words[index]!r} in {rows}, which {problem}.")
