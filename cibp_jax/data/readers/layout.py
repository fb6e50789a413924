"""What text files and workbooks share: a size limit, and a header to be found among the first rows."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cibp_jax.data.cells import parse_number
from cibp_jax.errors import UserError

HEAD_ROWS = 100  # The header is looked for in this many rows.
MAX_TABLE_BYTES = 2**30


class Sheet(NamedTuple):
    """The cells of a table file, before their types are settled."""

    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    likely_mark: str | None = "."  # The decimal mark to assume if the cells prove none.


def check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise UserError(
            f"{path} is over the limit of {MAX_TABLE_BYTES / 2**30:g} GiB, unpacked. "
            "Move its features to a .npy for --inputs."
        )


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def is_comment(row: Sequence[str]) -> bool:
    return bool(row) and row[0].startswith("# ") and not row[0].startswith("# of ")


def find_header(rows: Sequence[Sequence[str]], path: Path) -> tuple[list[str], int, tuple[str, ...]]:
    """The names of the columns, the position of the first row of data, and a note on what was skipped or assumed."""
    position = _first_full_row(rows)
    names, start = list(rows[position]), position + 1
    if position and (commented := _commented_names(rows[position - 1], names, rows[start:])):
        names, start, position = commented, position, position - 1
    elif _are_measurements(names):
        note = f"{path.name} has no header, so its columns are numbered from 0."
        return [str(number) for number in range(len(names))], position, (note,)
    return names, start, (f"Skipped {position} line(s) above the header of {path.name}.",) if position else ()


def column_names(header: Sequence[object]) -> list[str]:
    return [str(cell).strip() or f"Unnamed: {position}" for position, cell in enumerate(header)]


def _first_full_row(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as full as the rows of data. Above it are titles, comments and empty rows."""
    counts = [0 if is_comment(row) else filled(row) for row in rows]
    if not any(counts):
        return 0
    tally = collections.Counter(count for count in counts if count)
    usual = max(tally, key=lambda count: (tally[count], count))
    # Some writers leave the header of the first column, their row index, empty.
    header = next(
        position
        for position, count in enumerate(counts)
        if count and (count + (not rows[position][0].strip()) >= usual or count > max(2, 0.75 * usual))
    )
    # Numbers right below several names are data under a header that is too short, and no header under a title.
    if header and counts[header - 1] > max(1, usual / 2) and any(map(_is_number, rows[header])):
        return header - 1
    return header


def _commented_names(above: Sequence[str], first: Sequence[str], below: Sequence[Sequence[str]]) -> list[str]:
    """The names in a comment that has one for each column and stands right above data, as `numpy.savetxt` has it."""
    recurs = any(cell and [cell] == row[column : column + 1] for column, cell in enumerate(first) for row in below)
    if not is_comment(above) or not (recurs or any(map(_is_number, first))):
        return []
    cells = [above[0][1:], *above[1:]]
    if len(cells) != len(first) and all(parse_number(cell.strip()) is not None for cell in first):
        # The header's delimiter is the user's own.
        cells = re.split(r"[,;\s]+", " ".join(cells).strip())
    return cells if len(cells) == len(first) else []


def _are_measurements(row: Sequence[str]) -> bool:
    """Numbers are no names if they have fractions, unless they rise as wavelengths do, or if they repeat."""
    if not all(map(_is_number, row)):
        return False
    numbers = [parse_number(cell.strip()) or 0 for cell in row]
    if not any("." in cell for cell in row):
        return len(set(numbers)) < len(numbers)
    return len(row) < 8 or "e" in row[0] or any(left >= right for left, right in itertools.pairwise(numbers))


def _is_number(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and parse_number(cell.strip()) is not None
