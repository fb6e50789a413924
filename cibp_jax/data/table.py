"""Reading and writing the user's tables."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from cibp_jax.data.atomic import replacing
from cibp_jax.data.cells import fold, parse_number, settle_types
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.readers.delimited import read_delimited
from cibp_jax.data.readers.workbook import read_workbook
from cibp_jax.errors import UserError, import_extra, unknown_name

type TableSource = str | os.PathLike[str] | pd.DataFrame

MAX_TABLE_BYTES = 2**30
MAX_WORKBOOK_BYTES = 100 * 2**20
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".pkl", ".pickle", ".npy", ".npz", ".sav", ".dta"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_table(source: TableSource) -> pd.DataFrame:
    """A CSV, TSV, xlsx or Parquet file, or a DataFrame, with its rows numbered from 0.

    A column becomes numbers only if that loses nothing, so IDs keep their leading zeros. `attrs["notes"]` says what
    was skipped.
    """
    notes: tuple[str, ...] = ()
    likely_mark: str | None = "."
    if isinstance(source, pd.DataFrame):
        table, where = _from_frame(source), "The table"
    elif isinstance(source, str | os.PathLike):
        path, sheet = _locate(source)
        where = str(path)
        try:
            table, likely_mark, notes = _from_file(path, sheet)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    else:
        raise UserError(f"--table must be a file or a DataFrame, not {type(source).__name__}.")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()].unique()
        raise UserError(f"{where} has more than one column named {name_some(twice)}. Rename or delete the extra ones.")
    if len(table) == 0:
        raise UserError(f"{where} has no rows.")
    table = table.reset_index(drop=True)
    _refuse_repeated_header(table, where)
    table = settle_types(table, likely_mark)
    table.attrs = {"notes": notes}
    return table


def is_table_file(source: object) -> bool:
    """Whether a flag that may also name columns names a table."""
    suffixes = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(suffixes)


def folder_of(source: TableSource | None) -> Path:
    """Where the relative paths in a table start from."""
    return _locate(source)[0].parent if isinstance(source, str | os.PathLike) else Path()


def find_column(table: pd.DataFrame, name: str, flag: str = "") -> str:
    """The table's own spelling of a column's name."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if fold(column) == fold(name)]
    if len(matches) > 1:
        raise UserError(f"The column {name!r} could be any of {name_some(matches)}. Spell it exactly.")
    if not matches:
        raise unknown_name(f"{flag} column".strip(), name, table.columns)
    return matches[0]


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes all of `frame` or nothing. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(as_text))
    safe.columns = [as_text(name) for name in frame.columns]
    try:
        with replacing(Path(path).expanduser()) as scratch:
            safe.to_csv(scratch, index=False, sep="\t" if scratch.suffix.lower() == ".tsv" else ",")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and len(cell) > 1 and cell.startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula and parse_number(str(cell)) is None else cell


def _locate(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    text, sheet = os.fspath(source), None
    if match := re.fullmatch(r"(.*\.xls[xm]):(.+)", text, re.IGNORECASE):
        text, sheet = match.groups()
    return Path(text).expanduser(), sheet


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    index_columns = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index_columns) if index_columns else frame
    return frame.set_axis([str(name).strip() for name in frame.columns], axis="columns")


def _from_file(path: Path, sheet: str | None) -> tuple[pd.DataFrame, str | None, tuple[str, ...]]:
    """The cells, the decimal mark to assume if they prove none, and notes."""
    suffix = path.suffix.lower()
    is_workbook = suffix in (".xlsx", ".xlsm")
    if suffix in _OTHER_FORMATS:
        raise UserError(f"Cannot read a {suffix} file as a table. Save {path} as CSV, TSV, xlsx or Parquet.")
    if path.stat().st_size > (limit := MAX_WORKBOOK_BYTES if is_workbook else MAX_TABLE_BYTES):
        raise UserError(f"{path} is over the limit of {limit >> 20:,} MiB. Move its features to a .npy for --inputs.")
    if suffix in (".parquet", ".pq"):
        pyarrow = import_extra("pyarrow", "parquet")
        try:
            return _from_frame(pd.read_parquet(path)), ".", ()
        except pyarrow.ArrowException as error:
            raise UserError(f"Cannot read {path} as Parquet: {error}") from error
    notes: tuple[str, ...] = ()
    separator = None
    if is_workbook:
        table, above, notes = read_workbook(path, sheet)
    else:
        table, separator, above = read_delimited(path)
    if above:
        notes += (f"Skipped {above} line(s) above the header of {path.name}.",)
    blank = np.column_stack([_is_blank(column) for _, column in table.items()])
    empty_rows = blank.all(axis=1)
    if empty_rows.any():
        notes += (f"Skipped {empty_rows.sum():,} empty row(s) of {path.name}.",)
    spare_columns = blank.all(axis=0) & table.columns.str.startswith("Unnamed: ")
    return table.loc[~empty_rows, ~spare_columns], None if separator == ";" else ".", notes


def _is_blank(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "iuf":
        return np.isnan(column.to_numpy())
    return (column.isna() | (column.astype(str).str.strip() == "")).to_numpy(dtype=bool)


def _refuse_repeated_header(table: pd.DataFrame, where: str) -> None:
    """Files joined end to end repeat their header, which would otherwise become a class of its own."""
    if table.shape[1] < 2 or any(map(pd.api.types.is_numeric_dtype, table.dtypes)):
        return
    rows = table
    for name in table.columns[-2:]:
        rows = rows[rows[name].astype(str).str.strip() == name]
    if len(rows):
        raise UserError(f"{where} repeats its header in {name_rows(rows.index)}. Delete the repeats.")
