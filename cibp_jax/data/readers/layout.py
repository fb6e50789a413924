"""Finding the header in a sheet of cells."""

import collections
from collections.abc import Sequence

from cibp_jax.data.cells import parse_number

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
    header = next(
        position
        for position, count in enumerate(counts)
        if count and (count + (not rows[position][0].strip()) >= usual or count > max(2, 0.75 * usual))
    )
    # Numbers right below several names are data under a header that is too short, and no header under a title.
    if header and counts[header - 1] > max(1, usual / 2) and any(parse_number(c.strip()) for c in rows[header] if c):
        return header - 1
    return header


def column_names(header: Sequence[object]) -> list[str]:
    return [str(cell).strip() or f"Unnamed: {position}" for position, cell in enumerate(header)]


def _is_comment(row: Sequence[str]) -> bool:
    return bool(row) and row[0].startswith("# ") and not row[0].startswith("# of ")
