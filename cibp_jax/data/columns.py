"""Turning columns into labels, confounders and groups, and saying how each was read."""

import collections
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.config.data import ColumnOptions
from cibp_jax.data.cells import MISSING_NUMBERS, MISSING_WORDS, fold, is_ambiguous, parse_dates, parse_number, spell
from cibp_jax.data.dataset import Variable
from cibp_jax.data.identifiers import is_named_as_codes, repeating_id
from cibp_jax.data.identity import read_ids
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.overlap import overlap_warnings
from cibp_jax.data.placeholders import Missing
from cibp_jax.data.table import find_column
from cibp_jax.errors import Caution, UserError

FEW_VALUES = 10  # Whole numbers with no more values than this are taken for codes.
MAX_LEVELS = 1000
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d[\d.,'’/:\s-]*(e[-+]?\d+)?\s*[^\d\s]{0,6}", re.IGNORECASE)
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
    r"([T ]\d\d?:\d\d.*)?"
)


class Roles(NamedTuple):
    label: Variable
    confounders: tuple[Variable, ...]
    groups: np.ndarray
    notes: tuple[str, ...]


def read_roles(table: pd.DataFrame, options: ColumnOptions, taken: Iterable[str] = ()) -> Roles:
    """The label, confounders and groups of a table from `read_table`. The columns `taken` have other jobs."""
    if options.label is None:
        raise UserError(f"Pass --label, the column to predict. The table has {name_some(table.columns)}.")
    label_column = find_column(table, options.label, "--label")
    parts = [columns_of(table, name, "--confounders") for name in options.confounders]
    columns = [":".join(sorted(names)) for names in parts]
    if any(label_column in names for names in parts):
        raise UserError(f"{label_column!r} is both --label and in --confounders: it cannot be separated from itself.")
    if repeated := [name for name, count in collections.Counter(columns).items() if count > 1]:
        raise UserError(f"--confounders names {name_some(repeated)} more than once.")

    label = read_variable(table, options.label, options)
    if len(missing := np.flatnonzero(np.isnan(label.values))):
        raise UserError(f"The label {label.name!r} is missing in {name_rows(missing)}. Fill in or delete those rows.")
    if np.ptp(label.values) == 0:
        raise UserError(f"The label {label.name!r} is the same in every row, so there is nothing to predict.")
    confounders = tuple(read_variable(table, name, options) for name in options.confounders)
    if options.id is not None:
        read_ids(table, options.id)
    if options.group is None:
        refuse_forgotten_group(table, label, {*role_flags(table, options), *taken})
    groups, group_notes = _read_groups(table, group_column(table, options))

    notes = [*table.attrs.get("notes", ()), *describe(table, label, "Label")]
    for confounder in confounders:
        notes += describe(table, confounder, "Confounder")
    return Roles(label, confounders, groups, (*notes, *group_notes, *overlap_warnings(label, confounders)))


def role_flags(table: pd.DataFrame, options: ColumnOptions) -> dict[str, str]:
    """The flag that gives each column a job other than being an input. Of two flags the later wins."""
    named = {
        "--id": (options.id,),
        "--confounders": options.confounders,
        "--group": (group_column(table, options),),
        "--label": (options.label,),
    }
    return {
        column: flag
        for flag, names in named.items()
        for name in names
        if name
        for column in columns_of(table, name, flag)
    }


def group_column(table: pd.DataFrame, options: ColumnOptions) -> str | None:
    """`--group`, unless it says that rows are independent."""
    name = options.group
    return None if name is None or (fold(name) == "none" and name not in table.columns) else name


def refuse_forgotten_group(table: pd.DataFrame, label: Variable, roles: set[str]) -> None:
    if name := repeating_id(table.drop(columns=label.name, errors="ignore"), label.values, roles):
        raise UserError(
            f"The column {name!r} has {table[name].nunique():,} IDs in {len(table):,} rows. Treating one person's rows "
            f"as independent makes noise look like a result. Pass --group={shlex.quote(name)}, or --group=none if "
            "the rows really are independent."
        )


def columns_of(table: pd.DataFrame, name: str, flag: str = "") -> list[str]:
    """The table's spelling of a column, or of each column of an intersection such as sex:site."""
    if ":" not in name or fold(name) in map(fold, table.columns):
        return [find_column(table, name, flag)]
    return [find_column(table, part.strip(), flag) for part in name.split(":")]


def read_variable(table: pd.DataFrame, name: str, options: ColumnOptions) -> Variable:
    """One column as categories or as amounts. Missing cells are NaN, but a column with nothing else is refused."""
    missing = Missing.of(options.missing)
    if len(parts := columns_of(table, name)) > 1:
        for part in parts:
            if not read_variable(table, part, options).categorical:
                raise UserError(
                    f"The intersection {name!r} needs categories, but {part!r} is an amount. "
                    f"Add a column of its bands, or pass --categorical={part} if it holds codes."
                )
    column = read_column(table, name, missing)
    as_codes = column.name in [find_column(table, other, "--categorical") for other in options.categorical]
    as_amounts = column.name in [find_column(table, other, "--continuous") for other in options.continuous]
    if as_codes and as_amounts:
        raise UserError(f"The column {name!r} is in both --categorical and --continuous.")
    if as_amounts or (not as_codes and _holds_amounts(column)):
        variable = Variable(name, read_numbers(column, "" if as_amounts else f", or pass --categorical={name}"))
        missing.refuse_others(variable.values, name)
    else:
        if column.dtype.kind in "iuf" and not as_codes:
            missing.refuse_others(read_numbers(column), name)
        variable = Variable(name, *read_categories(column))
        count = len(variable.levels or ())
        if count > MAX_LEVELS:
            raise UserError(f"The column {name!r} has {count:,} categories. The limit is {MAX_LEVELS:,}. Is it an ID?")
        if not as_codes and count > max(2 * FEW_VALUES, 0.9 * len(column)):
            raise UserError(
                f"The column {name!r} has {count} different values in {len(column)} rows, like an ID. "
                f"If they are categories, pass --categorical={name}."
            )
    if np.isnan(variable.values).all():
        raise UserError(f"The column {name!r} is empty.")
    return variable


def read_as_trained(
    table: pd.DataFrame, name: str, levels: tuple[str, ...] | None, codes: Sequence[str] = ()
) -> tuple[Variable, list[str]]:
    """A confounder of new rows, coded as it was in training. A category that training never saw counts as missing."""
    column = read_column(table, name, Missing.of(codes), "confounder")
    notes = []
    if levels is None:
        values = read_numbers(column)
        Missing.of(codes).refuse_others(values, name)
        missing = np.isnan(values)
    else:
        indices, found = read_categories(column)
        missing = np.isnan(indices)
        # A spreadsheet may have turned the site 01 into 1 since training.
        by_number = {parse_number(level): index for index, level in enumerate(levels) if level[0].isdigit()}
        by_number.pop(None, None)
        key = str if len(set(map(fold, levels))) < len(levels) else fold
        by_name = {key(level): index for index, level in enumerate(levels)}
        lookup = [by_name.get(key(level), by_number.get(parse_number(level), np.nan)) for level in found]
        values = np.array([*lookup, np.nan])[np.where(missing, -1, indices).astype(int)]
        if unseen := [level for level, index in zip(found, lookup, strict=True) if np.isnan(index)]:
            rows = name_rows(np.flatnonzero(np.isnan(values) & ~missing))
            notes.append(Caution(f"training never saw {name_some(unseen)} in {name!r} ({rows}). It counts as missing."))
    if missing.any():
        notes.append(Caution(f"{name!r} is missing in {name_rows(np.flatnonzero(missing))}."))
    return Variable(name, values, None if levels is None else tuple(levels)), notes


def read_numbers(column: pd.Series, advice: str = "") -> np.ndarray:
    """A column as float64, NaN where it is missing. Dates count in years. `advice` ends the message about text."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, words = _words(column)
        numbers = _years(column, codes, words) if _are_dates(words) else _numbers(column, codes, words, advice)
        values = np.append(numbers, np.nan)[codes]
    if len(infinite := np.flatnonzero(np.isinf(values))):
        raise UserError(f"The column {column.name!r} is infinite in {name_rows(infinite)}.")
    return values


def read_categories(column: pd.Series, genotypes: bool = True) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's index into the sorted categories, or NaN, and the commonest spelling of each category.

    Letter case does not count, except in a column of `genotypes` such as AA, Aa and aa.
    """
    codes, words = _words(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(words))
    keys = words if genotypes and _are_genotypes(words) else [fold(word) for word in words]
    spelling: dict[str, str] = {}
    for index in np.argsort(-counts, kind="stable"):
        if fold(keys[index]) not in MISSING_WORDS:
            spelling.setdefault(keys[index], words[index])
    order = {key: index for index, key in enumerate(sorted(spelling, key=_numbers_first))}
    values = np.array([order.get(key, np.nan) for key in keys] + [np.nan])[codes]
    return values, tuple(spelling[key] for key in order)


def _are_genotypes(words: Iterable[str]) -> bool:
    present = [word for word in words if fold(word) not in MISSING_WORDS]
    return all(map(_GENOTYPE.fullmatch, present)) and any(word not in (word.lower(), word.upper()) for word in present)


def holds_words(column: pd.Series) -> bool:
    """Whether a column is text, as opposed to numbers or dates with a few bad cells."""
    if column.dtype.kind in "biuf":
        return False
    words = [word for word in _words(column)[1] if fold(word) not in MISSING_NUMBERS]
    like_numbers = sum(
        bool(_LIKE_A_NUMBER.fullmatch(word)) and word.count(".") < 2 for word in words if word[0] not in "([{"
    )
    return like_numbers < len(words) / 2 and not _are_dates(words)


def describe(table: pd.DataFrame, variable: Variable, role: str) -> list[str]:
    """How a column was read, and what is odd about it."""
    name, column = variable.name, read_column(table, variable.name, Missing.of(()))
    missing = np.isnan(variable.values)
    present = variable.values[~missing]
    if variable.levels is None:
        notes = [f"{role} {name!r} is read as an amount, from {present.min():g} to {present.max():g}."]
        if column.dtype.kind in "iuf" and np.all(present % 1 == 0) and len(np.unique(present)) <= len(present) / 2:
            notes[0] += f" If these are codes, pass --categorical={name}."
    else:
        count = "1 category" if len(variable.levels) == 1 else f"{len(variable.levels)} categories"
        notes = [f"{role} {name!r} is read as {count}: {name_some(variable.levels)}."]
        if column.dtype.kind in "iuf" and len(variable.levels) > 2:
            notes[0] += f" If these are amounts, pass --continuous={name}."
        notes += _spelling_notes(column[~missing], name, variable.levels)
        if len(lonely := np.flatnonzero(np.bincount(present.astype(int)) == 1)):
            notes.append(Caution(f"{name!r} has only one row of {name_some(variable.levels[i] for i in lonely)}."))
    if missing.any():
        rows = name_rows(np.flatnonzero(missing))
        notes.append(Caution(f"{name!r} is missing in {rows}. Those rows stay, and count for everything else."))
    if np.ptp(present) == 0:
        notes.append(Caution(f"{name!r} is constant, so it cannot confound anything in this table."))
    return notes


def read_column(table: pd.DataFrame, name: str, missing: Missing, flag: str = "") -> pd.Series:
    """A column without its missing codes. An intersection's cells read as f:Guys, and are missing where a part is."""
    parts = [missing.blank(table[part]) for part in columns_of(table, name, flag)]
    if len(parts) == 1:
        return parts[0]
    words = [pd.Series(codes).map(dict(enumerate(levels))).astype(str) for codes, levels in map(read_categories, parts)]
    return words[0].str.cat(words[1:], sep=":").astype("category").rename(name)


def _read_groups(table: pd.DataFrame, name: str | None) -> tuple[np.ndarray, list[str]]:
    if name is None:
        return np.arange(len(table)), ["With no --group column, rows are taken to be independent."]
    column = table[find_column(table, name, "--group")]
    values, levels = read_categories(column)
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise UserError(f"The --group column {name!r} is missing in {name_rows(missing)}. Give those rows an ID.")
    note = f"Group {name!r} puts {len(table):,} rows into {len(levels):,} groups."
    return pd.factorize(values)[0], [note, *_spelling_notes(column, name, levels)]


def _spelling_notes(column: pd.Series, name: str, levels: tuple[str, ...]) -> list[str]:
    others = sorted(word for word in set(_words(column)[1]) - set(levels) if fold(word) not in MISSING_WORDS)
    return [f"In {name!r}, letter case and spaces are ignored, which merged {name_some(others)}."] if others else []


def _words(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The distinct cells as text, and each row's index into them: -1 for an empty cell."""
    codes, distinct = pd.factorize(column)
    return codes, [spell(value) for value in distinct.tolist()]


def _numbers_first(key: str) -> tuple[float, str]:
    number = parse_number(key)
    return (np.inf if number is None or np.isnan(number) else number), key


def _holds_amounts(column: pd.Series) -> bool:
    if column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "iuf":
        values = read_numbers(column)
        distinct = np.unique(values[~np.isnan(values)])
        few_codes = len(distinct) <= min(FEW_VALUES, len(values) / 2) and np.all(distinct % 1 == 0)
        return len(distinct) > 2 and not few_codes and not is_named_as_codes(column)
    words = [word for word in _words(column)[1] if fold(word) not in MISSING_NUMBERS]
    if all(map(str.isdigit, words)):  # Digits are still text only if they are codes.
        return False
    # Ages with one ">89" among them must stop at that cell, and not become sixty categories.
    if len(words) <= FEW_VALUES:
        return sum(parse_number(word) is not None for word in words) > max(4, 0.8 * len(words))
    return _are_dates(words) or sum(bool(_LIKE_A_NUMBER.fullmatch(word)) for word in words) > len(words) / 2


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
