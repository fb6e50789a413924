"""Finding the header in a sheet of cells."""

import collections
from collections.abc import Sequence

HEAD_ROWS = 100  # The header is looked for in this many rows.


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def header_position(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as full as the rows of data. Above it are titles, comments and empty rows."""
    counts = [0 if _is_comment(row) else filled(row) for row in rows]
    if not any(counts):
        return 0
    tally = collections.Counter(count for count in counts if count)
    usual = max(tally, key=lambda count: (tally[count], count))
    # Some writers leave the header of the first column, their row index, empty.
    return next(
        position
        for position, count in enumerate(counts)
        if count and (count + (not rows[position][0].strip()) >= usual or count > max(2, 0.75 * usual))
    )


def column_names(header: Sequence[object]) -> list[str]:
    return [str(cell).strip() or f"Unnamed: {position}" for position, cell in enumerate(header)]


def _is_comment(row: Sequence[str]) -> bool:
    return bool(row) and row[0].startswith("# ") and not row[0].startswith("# of ")
