"""Excel workbooks."""

import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from cibp_jax.data.cells import spell
from cibp_jax.data.readers.layout import HEAD_ROWS, column_names, filled, header_position
from cibp_jax.errors import UserError, import_extra, unknown_name


def read_workbook(path: Path, sheet_name: str | None) -> tuple[pd.DataFrame, int, tuple[str, ...]]:
    """The cells of one sheet as text, the number of rows above its header, and a note if there were other sheets."""
    openpyxl = import_extra("openpyxl", "excel")
    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"Cannot read {path} as an xlsx workbook: {error}") from error
    try:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if sheet_name is not None and sheet_name not in sheets:
            raise unknown_name("sheet", sheet_name, sheets)
        visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
        filled_sheets = {}
        for title in [sheet_name] if sheet_name else visible:
            sheets[title].reset_dimensions()  # Some writers state a wrong size.
            rows = [[_shown(cell) for cell in row] for row in sheets[title].iter_rows()]
            if sum(filled(row) > 1 for row in rows) > 1:  # A cover sheet has only lines of text.
                filled_sheets = {title: rows}
                break
            if any(map(any, rows)):
                filled_sheets[title] = rows
    finally:
        book.close()
    if not filled_sheets:
        raise UserError(f"{path} is empty.")
    title, rows = next(iter(filled_sheets.items()))
    above = header_position(rows[:HEAD_ROWS])
    cells = pd.DataFrame(rows[above:], dtype=object).fillna("")
    table = cells.iloc[1:].set_axis(column_names(cells.iloc[0].tolist()), axis="columns")
    chose = sheet_name is None and len(visible) > 1
    return table, above, (f"Read the sheet {title!r}. For another, pass --table={path.name}:SHEET.",) if chose else ()


def _shown(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):  # An ID, stored as 7 and shown as 007.
        return str(cell.value).zfill(len(cell.number_format))
    return spell(cell.value)
