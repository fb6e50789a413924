"""Telling columns that identify rows or people from columns that measure them."""

import re

import numpy as np
import pandas as pd

_PERSON = "patient|pat|pt|subject|subj|sub|participant|person|individual|donor|animal|mouse|rat|volunteer|speaker"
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
_BARE_NAMES = {"case", "record", "recording", "exam", "sample", "name", "family"}
# Shared by many people, so such an ID does not make rows dependent in the way that a patient's does.
_SETTING = re.compile(
    "site|cent(er|re)|hospital|clinic|ward|scanner|device|machine|batch|plate|class|label|category|diagnos|dx|visit"
    "|session|fold|split|protocol|region|type|rater|reader|nurse|doctor"
)
_CODE_NAME = re.compile(
    r"(.* )?(site|cent(er|re)|hospital|clinic|institution|ward|scanner|device|machine|batch|plate|rater)"
    rf"( ?({_SERIAL}))?"
)
_SERIAL_TEXT = re.compile(r"[^\W\d]+[-_]?\d{2,}|\d+_[^\W\d]+_\d+")
_FEWEST_ROWS = 20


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
    if column.dtype.kind not in "iuf" or len(column) < _FEWEST_ROWS or column.hasnans or _has_fractions(column):
        return False
    values = column.to_numpy(np.float64)
    if column.is_unique:
        # Measurements packed this densely would collide.
        return column.is_monotonic_increasing or column.is_monotonic_decreasing or np.ptp(values) < 3 * len(values)
    steps = np.diff(values)
    if values[0] not in (0, 1) or np.ptp(values) < _FEWEST_ROWS:
        return False
    restarts = (steps < 0) & (values[1:] == values[0])  # As in tables that were joined end to end.
    return bool(np.all((steps == 0) | (steps == 1) | restarts))


def repeating_id(table: pd.DataFrame, label: np.ndarray, roles: set[str]) -> str | None:
    """The column, if any, which shows that several rows come from one person. Those in `roles` have another job."""
    suspects = []
    for name, column in table.items():
        words, named = name_words(name), is_id(column)
        if not (named or column.dtype.kind == "O") or (count := column.nunique()) in (0, 1, column.count()):
            continue
        if named and _PERSON_NAME.fullmatch(words):
            if count > 2:
                return str(name)
        elif name in roles or _SETTING.search(words) or count < max(_FEWEST_ROWS, len(table) / 50):
            continue
        elif (named and not is_row_number(str(name))) or (not named and _shares_label(column, label)):
            suspects.append(str(name))
    return next(iter(suspects), None)


def is_row_number(name: str) -> bool:
    """Whether this is what pandas or R call a saved index, which counts rows and says nothing of who they are."""
    return bool(re.fullmatch(r"index|level 0|unnamed \d+", name_words(name)))


def _shares_label(column: pd.Series, label: np.ndarray) -> bool:
    """Whether the cells look like S012, and rows with the same one nearly always have the same label."""
    if not all(_SERIAL_TEXT.fullmatch(str(cell)) for cell in column.dropna().iloc[:100]):
        return False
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
