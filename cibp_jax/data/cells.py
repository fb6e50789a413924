"""What the text of a cell means: a number, a missing value or a word."""

import re
import unicodedata

import numpy as np
import pandas as pd

# Among words, only these are missing: "None" and "unknown" may well be categories.
MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
MISSING_NUMBERS = MISSING_WORDS | {"none", "unknown", "missing", "nat", "#null!", "n.a.", ".", "-", "--", "–", "—", "?"}
UNCALCULATED = "#UNCALCULATED!"  # Stands for a spreadsheet formula whose value the file does not hold.

_SPACE = "['’ \u00a0\u202f]"
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?((\d+|[1-9]\d{{0,2}}((\{other}|{_SPACE})\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?|[-+]?inf",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + _SPACE[1:-1])) for mark, other in (".,", ",.")
}
# Leading zeros, and more digits than a float holds, would be lost in a number.
_CODE = re.compile(r"0\d+|\d{16,}")
_DAY_AND_MONTH = ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
_LEDGER_NEGATIVE = re.compile(r"\(([\d,]+\.\d+)\)|([\d,]+\.\d+)-")  # Without a point, (1) and 2- may be grades.
_PAIR = re.compile(r"\d,1?\d|1\d,1\d")
_NUMBERED_CODE = re.compile(r"\d+\.[1-9]\d{0,2}")
_DATE = re.compile(r"(.*?\d)(?:[T, ]+(\d\d?:\d\d.*))?")
_BETWEEN_DATE_PARTS = re.compile(r"[-/., ]+|(?<=\d)(?=[A-Za-z])|(?<=[A-Za-z])(?=\d)")  # SAS writes 01JAN2020.
_DATE_ORDERS = ("%Y %m %d", "%Y %b %d", *(f"{start} {year}" for year in ("%Y", "%y") for start in _DAY_AND_MONTH))
_LAST_SHORT_YEAR = 2039  # A year such as 45 may be a birth in 1945.
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))


def fold(text: str) -> str:
    """The form in which names and categories are compared: letter case and stray spaces do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_INVISIBLE).casefold().split())


def spell(value: object) -> str:
    """A value as text, with 3.0 written as 3."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def parse_number(text: str, mark: str = ".") -> float | None:
    """The number that `text` spells with this decimal mark, NaN if it says "missing", and otherwise None."""
    if _NUMBER[mark].fullmatch(text):
        return float(text.translate(_TO_PLAIN[mark]))
    if negative := _LEDGER_NEGATIVE.fullmatch(text):
        return parse_number(f"-{negative[1] or negative[2]}", mark)
    if "．" in text:  # Typed in full-width forms.
        return parse_number(unicodedata.normalize("NFKC", text), mark)
    return np.nan if text.casefold() in MISSING_NUMBERS else None


def is_ambiguous(text: str) -> bool:
    """Whether `text` is one number with a decimal point and another with a decimal comma, as 1,234 is."""
    if "," not in text and "." not in text:
        return False
    point, comma = parse_number(text, "."), parse_number(text, ",")
    return point is not None and comma is not None and not np.isnan(point) and point != comma


def parse_dates(words: list[str]) -> pd.DatetimeIndex | None:
    """The dates of a column, NaT where a cell is none, or None if day and month could be either way round.

    >>> parse_dates(["01/02/2024", "25/02/2024"]).month.tolist()
    [2, 2]
    >>> parse_dates(["01/02/2024", "03/02/2024"]) is None
    True
    """
    standard = pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce")
    parts = pd.Series(words, dtype=object).str.extract(f"^{_DATE.pattern}$")
    days = parts[0].str.replace(_BETWEEN_DATE_PARTS, " ", regex=True).where(standard.isna())
    readings = {order: pd.to_datetime(days, format=order, utc=True, errors="coerce") for order in _DATE_ORDERS}
    most = max(reading.count() for reading in readings.values())
    if not most:
        return standard
    (order, dates), *others = ((order, reading) for order, reading in readings.items() if reading.count() == most)
    if not all(dates.equals(other) for _, other in others) or ("%y" in order and dates.max().year > _LAST_SHORT_YEAR):
        return None
    times = pd.to_datetime("1970-01-01 " + parts[1].fillna("0:00"), format="mixed", utc=True, errors="coerce")
    return pd.DatetimeIndex((dates + (times - pd.Timestamp(0, tz="UTC"))).fillna(pd.Series(standard)))


def settle_types(table: pd.DataFrame, likely_mark: str | None = ".") -> pd.DataFrame:
    """Trims text, and turns each column of text into numbers if that loses nothing.

    The decimal mark is the one that the column's own cells prove, or else the one that the rest of the table does.
    Without proof a column such as 1.234 is read with `likely_mark`, and one such as 1,234 stays text.
    """
    texts = {name: _distinct(column) for name, column in table.items() if _holds_text(column)}
    readings = {name: _readings(words) for name, (_, words) in texts.items()}
    proven = {
        mark
        for name, reading in readings.items()
        for mark in reading
        if len(reading) == 1 and (mark == "." or not likely_mark or not _may_be_lists(texts[name][1]))
    }
    if any(_holds_fractions(column) for _, column in table.items()):
        proven.add(".")
    columns = dict(table.items())
    for name, (codes, words) in texts.items():
        numbers = _choose(readings[name], words, proven, likely_mark)
        if numbers is None or _are_numbered_codes(words, numbers):
            values = np.array([word or None for word in words] + [None], dtype=object)[codes]
        else:
            values = np.append(numbers, np.nan)[codes]
            if np.all(np.abs(values) < 2**53) and np.all(values % 1 == 0):
                values = values.astype(np.int64)
        columns[name] = pd.Series(values, index=table.index)
    return pd.DataFrame(columns, index=table.index)


def _are_numbered_codes(words: list[str], numbers: list[float]) -> bool:
    """Whether the column counts 1.1, 1.2, … 1.10, so that two of its codes are one number."""
    codes = {word: number for word, number in zip(words, numbers, strict=True) if not np.isnan(number)}
    if len(set(codes.values())) == len(codes):
        return False
    if any(word.endswith(".1") and f"{word}0" in codes for word in codes):  # Then 2 and 2.0 may be among them.
        return all(_NUMBERED_CODE.fullmatch(word) or word.removesuffix(".0").isdigit() for word in codes)
    return all(map(_NUMBERED_CODE.fullmatch, codes))


def _may_be_lists(words: list[str]) -> bool:
    """Whether cells such as 1,2 are too few, or too alike, to prove a decimal comma."""
    with_commas = [word for word in words if "," in word]
    return len(with_commas) < 3 or all(map(_PAIR.fullmatch, with_commas))


def _holds_fractions(column: pd.Series) -> bool:
    """Whether any cell is stored as a number with a fraction, which `spell` writes with a point."""
    if column.dtype == object:
        return any(isinstance(cell, float) and cell % 1 > 0 for cell in column)
    return column.dtype.kind == "f" and bool((column % 1 > 0).any())


def _holds_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    if column.dtype == object:  # Its cells may be of any type, lists among them.
        column = column.map(spell, na_action="ignore")
    codes, words = pd.factorize(column)
    return codes, [word.strip() for word in words.tolist()]


def _readings(words: list[str]) -> dict[str, list[float]]:
    """The column as numbers, for each decimal mark with which all of it can be read."""
    readings = {}
    for mark in _NUMBER:
        numbers = []
        for word in words:
            if (number := parse_number(word, mark)) is None or _CODE.fullmatch(word):
                break
            numbers.append(number)
        else:
            if not np.isnan(numbers).all():
                readings[mark] = numbers
    return readings


def _choose(
    readings: dict[str, list[float]], words: list[str], proven: set[str], likely_mark: str | None
) -> list[float] | None:
    if len(readings) < 2 or np.array_equal(readings["."], readings[","], equal_nan=True):
        return next(iter(readings.values()), None)
    if len(proven) == 1:
        return readings[next(iter(proven))]
    return readings[likely_mark] if likely_mark and not any("," in word for word in words) else None
