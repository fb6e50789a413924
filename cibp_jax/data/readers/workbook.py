"""Excel workbooks: xlsx, and the older xls."""

import contextlib
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cibp_jax.data.cells import UNCALCULATED, spell
from cibp_jax.data.readers.layout import HEAD_ROWS, Sheet, check_unpacked_size, column_names, filled, find_header
from cibp_jax.errors import UserError, import_extra, unknown_name

MAX_WORKBOOK_BYTES = 100 * 2**20
MAX_CELLS = 2**26
_XLS_START = b"\xd0\xcf\x11\xe0"
_WHOLE_OR_EMPTY = re.compile(r"(0|-?[1-9][0-9]{0,14})?")

type Rows = list[list[Any]]  # A cell is text, or a float where it has a fraction.


class _Book(NamedTuple):
    visible: dict[str, bool]  # By the title of each sheet.
    read: Callable[[str], Rows]


def is_workbook(path: Path) -> bool:
    """By its first bytes, since many programs name their text exports .xls."""
    return path.suffix.lower() in (".xlsx", ".xlsm") or _start(path) in (_XLS_START, b"PK\3\4")


def read_workbook(path: Path, sheet_name: str | None) -> Sheet:
    """The named sheet, or else the first visible one that holds a table."""
    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_WORKBOOK_BYTES >> 20} MiB. Save it as CSV or Parquet.")
    try:
        with (_open_xls if _start(path) == _XLS_START else _open_xlsx)(path) as book:
            if sheet_name is not None and sheet_name not in book.visible:
                raise unknown_name("sheet", sheet_name, book.visible)
            titles = [sheet_name] if sheet_name else [title for title, shown in book.visible.items() if shown]
            title, rows = _first_table(titles, book, path)
    except UserError:
        raise
    except Exception as error:  # The libraries raise all kinds of errors for a damaged file.
        raise UserError(f"Cannot read {path} as an Excel workbook: {error}") from error
    header, start, notes = find_header([list(map(spell, row)) for row in rows[:HEAD_ROWS]], path)
    width = max(map(len, rows))
    table = pd.DataFrame([row + [""] * (width - len(row)) for row in rows[start:]], columns=range(width), dtype=object)
    table = table.apply(_as_numbers)
    table.columns = column_names(header + [""] * (width - len(header)))
    if len(titles) > 1:
        notes = (f"Read the sheet {title!r}. For another, pass --table={path.name}:SHEET.", *notes)
    return Sheet(table, notes)


def _as_numbers(column: pd.Series) -> pd.Series:
    """A column of plain numbers, some with fractions, is spared being read as text."""
    words = [cell for cell in column.tolist() if isinstance(cell, str)]
    is_plain = len(words) < len(column) and all(map(_WHOLE_OR_EMPTY.fullmatch, words))
    return column.mask(column == "").astype(float) if is_plain else column


def _start(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(4)


def _first_table(titles: list[str], book: _Book, path: Path) -> tuple[str, Rows]:
    covers = []
    for title in titles:
        rows = book.read(title)
        wide = (row for row in rows if filled(list(map(str, row))) > 1)
        if next(wide, None) and next(wide, None):  # A cover sheet has only lines of text.
            return title, rows
        if any(map(any, rows)):
            covers.append((title, rows))
    if not covers:
        raise UserError(f"{path} is empty.")
    return covers[0]


@contextlib.contextmanager
def _open_xlsx(path: Path) -> Iterator[_Book]:
    openpyxl = import_extra("openpyxl", "excel")
    content = io.BytesIO(path.read_bytes())
    with zipfile.ZipFile(content) as archive:
        check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        # A writer that cannot calculate stores nothing or 0 for a formula, and asks for all to be calculated.
        never_calculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")

    def cells(book: Any, title: str) -> Iterator[tuple[Any, ...]]:
        book[title].reset_dimensions()  # Some writers state a wrong size.
        return book[title].iter_rows()

    def shown(cell: Any) -> str | float:
        return _shown(cell.value, lambda: cell.number_format)

    def result(cell: Any) -> str | float:
        is_absent = cell.data_type == "n" and (cell.value is None or (never_calculated and cell.value == 0))
        return UNCALCULATED if is_absent else shown(cell)

    def read(title: str) -> Rows:
        rows: Rows = []
        width = 0
        for row in cells(written, title):
            rows.append([None if cell.data_type == "f" else shown(cell) for cell in row])
            _check_cells(len(rows) * (width := max(width, len(row))), path)
        if any(None in row for row in rows):  # The results of formulas take a second reading.
            stored = cells(openpyxl.load_workbook(content, read_only=True, data_only=True), title)
            for first, again in zip(rows, stored, strict=True):
                first[:] = [result(cell) if known is None else known for known, cell in zip(first, again, strict=True)]
        return rows

    written = openpyxl.load_workbook(content, read_only=True)
    with contextlib.closing(written):
        yield _Book({sheet.title: sheet.sheet_state == "visible" for sheet in written.worksheets}, read)


@contextlib.contextmanager
def _open_xls(path: Path) -> Iterator[_Book]:
    xlrd = import_extra("xlrd", "excel")

    def shown(cell: Any) -> Any:
        value = cell.value
        if cell.ctype == xlrd.XL_CELL_DATE:
            value = xlrd.xldate_as_datetime(value, book.datemode)
        elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        elif cell.ctype == xlrd.XL_CELL_ERROR:
            value = xlrd.error_text_from_code[value]
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return _shown(value, lambda: style and style.format_str)

    def read(title: str) -> Rows:
        return [list(map(shown, row)) for row in book.sheet_by_name(title).get_rows()]

    with xlrd.open_workbook(path, logfile=io.StringIO(), formatting_info=True, ragged_rows=True) as book:
        yield _Book({sheet.name: not sheet.visibility for sheet in book.sheets()}, read)


def _check_cells(count: int, path: Path) -> None:
    if count > MAX_CELLS:
        raise UserError(f"A sheet of {path} is over the limit of {MAX_CELLS:,} cells. Save it as CSV or Parquet.")


def _shown(value: Any, number_format: Callable[[], str | None]) -> str | float:
    if value is None:
        return ""
    if isinstance(value, float) and not value.is_integer():
        return value
    text = spell(value)
    # An ID may be stored as 7 and shown as 007.
    if text.isdigit() and (zeros := re.fullmatch("00+", number_format() or "")):
        return text.zfill(zeros.end())
    return text
