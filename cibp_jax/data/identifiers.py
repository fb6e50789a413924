"""Telling columns that identify rows or people from columns that measure them."""

import re

import numpy as np
import pandas as pd

_PERSON = (
    "patient|pat|pt|subject|subj|sub|participant|person|individual|donor|animal|mouse|rat|volunteer|speaker|user|child"
    "|proband|respondent"
)
_SERIAL = "id|uid|uuid|key|no|nr|num|number|code|name|idx|index"
_PERSON_NAME = re.compile(
    rf"(.* )?({_PERSON}) ?({_SERIAL})|(id ?)({_PERSON})|patient|subject|subj|participant|person|individual|donor"
    r"|animal|mouse|(.* )?(eid|mrn)|rid|pid|sid|iid|usubjid"
)
_ROW_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid)|id .*|index|idx|row|level 0|unnamed \d+|seqn|accession"
    rf"|(row|case|record|sample|scan|study|image|exam|accession|serial) ?({_SERIAL})"
)
# With few values these may be anything, as "case" is beside "control".
_BARE_NAMES = {"case", "record", "recording", "exam", "sample", "name", "family", "pseudonym", "barcode"}
_BARE_NAMES |= set(_PERSON.split("|")) - {"pt"}  # PT is also a clotting time.
# Shared by many people, so such an ID does not make rows dependent in the way that a patient's does.
_SETTING = re.compile(
    "site|cent(er|re)|hospital|clinic|ward|scanner|device|machine|batch|plate|class|label|category|diagnos|dx|visit"
    "|session|fold|split|protocol|region|type|rater|reader|nurse|doctor|icd"
)
_CODE_NAME = re.compile(
    r"(.* )?(site|cent(er|re)|hospital|clinic|institution|ward|scanner|device|machine|batch|plate|rater)"
    rf"( ?({_SERIAL}))?"
)
_SERIAL_TEXT = re.compile(r"[^\W\d]+[-_]?\d{2,}|\d+_[^\W\d]+_\d+|(?=.*[a-fA-F])[\da-fA-F-]{6,}")
_FEWEST_ROWS, _MANY_ROWS = 20, 100
_LARGEST_FAMILY = _MOST_KINDS = 5


def is_id(column: pd.Series) -> bool:
    """Whether a column is named like an ID, and has none of the fractions of a measurement.

    >>> [is_id(pd.Series([1, 2], name=name)) for name in ("RID", "PatientID", "scan_no", "COVID", "lipid")]
    [True, True, True, False, False]
    """
    name = name_words(column.name)
    bare = name in _BARE_NAMES and column.nunique() >= _FEWEST_ROWS
    return bool(bare or _PERSON_NAME.fullmatch(name) or _ROW_NAME.fullmatch(name)) and not _has_fractions(column)


def is_named_as_codes(column: pd.Series) -> bool:
    """Whether a column of whole numbers that repeat is named like a site, a batch or an ID."""
    named = bool(_CODE_NAME.fullmatch(name_words(column.name))) or is_id(column)
    return named and not _has_fractions(column) and column.nunique() <= len(column) / 2


def is_counter(column: pd.Series) -> bool:
    """Whether a column's values number the rows, or runs of rows, whatever its name."""
    rows, column = len(column), column.dropna()
    if len(column) < max(_FEWEST_ROWS, rows / 2):
        return False
    if column.dtype.kind not in "iuf":  # Only leading zeros keep digits as text.
        return all(isinstance(cell, str) and cell.isdecimal() for cell in column) and column.is_unique
    if _has_fractions(column):
        return False
    values = np.unique(column.to_numpy(np.float64))
    if len(values) >= (0.95 * len(column) if len(column) >= _MANY_ROWS else len(column)):
        # Measurements packed this densely would collide.
        is_dense = np.median(np.diff(values)) == np.diff(values).min() and len(values) >= _MANY_ROWS
        is_sorted = column.is_monotonic_increasing or column.is_monotonic_decreasing
        return bool(is_dense or is_sorted or np.ptp(values) < 3 * len(values))
    values = column.to_numpy(np.float64)
    steps = np.diff(values)
    if values[0] not in (0, 1) or np.ptp(values) < _FEWEST_ROWS or "age" in name_words(column.name).split():
        return False
    restarts = (steps < 0) & (values[1:] == values[0])  # As in tables that were joined end to end.
    return bool(np.all((steps == 0) | (steps == 1) | restarts))


def repeating_id(table: pd.DataFrame, label: np.ndarray, roles: set[str]) -> str | None:
    """The column, if any, which shows that several rows come from one person. Those in `roles` have another job."""
    suspects, people_differ = [], _has_one_row_each(table)
    for name, column in table.items():
        words, named = name_words(name), is_id(column)
        if not (named or column.dtype.kind == "O") or (count := column.nunique()) in (0, 1, column.count()):
            continue
        if named and _PERSON_NAME.fullmatch(words):
            if count > 2 and not _are_kinds(column):
                return str(name)
        elif name in roles or _SETTING.search(words) or count < max(_FEWEST_ROWS, len(table) / 50):
            continue
        elif named and not is_row_number(str(name)):
            # A surgeon's or a postcode's ID makes few groups of many people. A family's makes many of few.
            if not (people_differ and count < len(table) / _LARGEST_FAMILY) or _shares_label(column, label):
                suspects.append(str(name))
        elif not named and _holds_serials(column) and _shares_label(column, label):
            suspects.append(str(name))
    return next(iter(suspects), None)


def _has_one_row_each(table: pd.DataFrame) -> bool:
    return any(_PERSON_NAME.fullmatch(name_words(name)) and column.is_unique for name, column in table.items())


def _are_kinds(column: pd.Series) -> bool:
    """Whether a few plain words fill the column, as living and deceased do under `donor`."""
    words = column.dropna().unique()
    return len(words) <= _MOST_KINDS and all(re.fullmatch(r"\D{2,}", str(word)) for word in words)


def _holds_serials(column: pd.Series) -> bool:
    """Whether the cells look like S012 or a hash."""
    return all(_SERIAL_TEXT.fullmatch(str(cell)) for cell in column.dropna().iloc[:100])


def is_row_number(name: str) -> bool:
    """Whether this is what pandas or R call a saved index, which counts rows and says nothing of who they are."""
    return bool(re.fullmatch(r"index|level 0|unnamed \d+", name_words(name)))


def _shares_label(column: pd.Series, label: np.ndarray) -> bool:
    """Whether rows with the same cell nearly always have the same label."""
    codes = pd.factorize(column)[0]

    def agreement(values: np.ndarray) -> float:
        found = pd.Series(values).groupby(codes).agg(["size", "nunique"]).query("size > 1")
        return (found["nunique"] == 1).mean() if len(found) >= _FEWEST_ROWS / 2 else 0

    # With a rare class, most agree by chance.
    return 1 - agreement(label) < 0.1 * (1 - agreement(np.random.default_rng(0).permutation(label)))


def name_words(name: object) -> str:
    """`PatientID` and `patient_id` as `patient id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))).casefold()


def _has_fractions(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and bool((column % 1 > 0).any())
