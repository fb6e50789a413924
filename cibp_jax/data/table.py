"""Reading and writing the user's tables."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from cibp_jax.data.atomic import replacing
from cibp_jax.data.cells import UNCALCULATED, fold, parse_number, settle_types
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.readers.delimited import OPENERS, read_delimited
from cibp_jax.data.readers.layout import Sheet, check_unpacked_size
from cibp_jax.data.readers.workbook import is_workbook, read_workbook
from cibp_jax.errors import UserError, import_extra, unknown_name

type TableSource = str | os.PathLike[str] | pd.DataFrame

_TEXT_SUFFIXES = tuple(text + packed for text in (".csv", ".tsv", ".txt", ".tab") for packed in ("", *OPENERS))
_PARQUET_SUFFIXES = (".parquet", ".pq")
_OTHER_FORMATS = {".zip", ".xlsb", ".ods", ".numbers", ".json", ".pkl", ".pickle", ".npy", ".npz", ".sav", ".dta"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_table(source: TableSource) -> pd.DataFrame:
    """A text, Excel or Parquet file, or a DataFrame, with its rows numbered from 0.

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
            table, notes, likely_mark = _from_file(path, sheet)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    else:
        raise UserError(f"--table must be a file or a DataFrame, not {type(source).__name__}.")
    if len(table) == 0:
        raise UserError(f"{where} has no rows.")
    table = _number_repeats(table.reset_index(drop=True))
    _refuse_repeated_header(table, where)
    table = settle_types(table, likely_mark)
    table.attrs = {"notes": notes}
    return table


def is_table_file(source: object) -> bool:
    """Whether a flag that may also name columns names a table."""
    suffixes = (*_TEXT_SUFFIXES, *_PARQUET_SUFFIXES, ".xlsx", ".xlsm", ".xls")
    return isinstance(source, str | os.PathLike) and _locate(source)[0].name.lower().endswith(suffixes)


def folder_of(source: TableSource | None) -> Path:
    """Where the relative paths in a table start from."""
    return _locate(source)[0].parent if isinstance(source, str | os.PathLike) else Path()


def find_column(table: pd.DataFrame, name: str, flag: str = "") -> str:
    """The table's own spelling of a column's name. A column that is in doubt is refused here, once it is used."""
    matches = [name] if name in table.columns else [other for other in table.columns if fold(other) == fold(name)]
    if len(matches) > 1:
        raise UserError(f"The column {name!r} could be any of {name_some(matches)}. Spell it exactly.")
    if not matches:
        if fold(f"{name} (2)") in map(fold, table.columns):
            raise UserError(
                f"The table has more than one column named {name!r}, and they differ. "
                f"Rename them, or choose one as '{name} (1)' or '{name} (2)'."
            )
        raise unknown_name(f"{flag} column".strip(), name, table.columns)
    column = table[matches[0]]
    if column.dtype.kind == "O" and len(rows := np.flatnonzero(column.isin([UNCALCULATED]))):
        raise UserError(
            f"The column {name!r} has a formula with no stored value in {name_rows(rows)}. "
            "Open the workbook in a spreadsheet, recalculate it and save it."
        )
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
    if match := re.fullmatch(r"(.*\.xls[xm]?):(.+)", text, re.IGNORECASE):
        text, sheet = match.groups()
    return Path(os.path.expanduser(text)), sheet


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    index_columns = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index_columns) if index_columns else frame
    frame = frame.set_axis([str(name).strip() for name in frame.columns], axis="columns")
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "m":
            frame.isetitem(position, (frame.iloc[:, position] / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan))
        elif isinstance(dtype, pd.ArrowDtype):  # These lack much of NumPy's arithmetic.
            frame.isetitem(position, pd.Series(frame.iloc[:, position].to_numpy(), frame.index))
    return frame


def _from_file(path: Path, sheet: str | None) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise UserError(f"Cannot read a {suffix} file as a table. Save {path} as CSV, TSV, xlsx or Parquet.")
    check_unpacked_size(path, path.stat().st_size)
    if suffix in _PARQUET_SUFFIXES:
        return Sheet(_from_frame(_read_parquet(path)))
    table, notes, likely_mark = read_workbook(path, sheet) if is_workbook(path) else read_delimited(path)
    blank = np.column_stack([_is_blank(column) for _, column in table.items()])
    empty_rows = blank.all(axis=1)
    if empty_rows.any():
        notes += (f"Skipped {empty_rows.sum():,} empty row(s) of {path.name}.",)
    spare_columns = blank.all(axis=0) & table.columns.str.startswith("Unnamed: ")
    return Sheet(table.loc[~empty_rows, ~spare_columns], notes, likely_mark)


def _read_parquet(path: Path) -> pd.DataFrame:
    pyarrow = import_extra("pyarrow", "parquet")
    size = 0
    try:
        # Only decoding tells the size, since a repeated value is stored once.
        for batch in import_extra("pyarrow.dataset", "parquet").dataset(path).to_batches(batch_size=4096):
            check_unpacked_size(path, size := size + batch.nbytes)
        return pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from error


def _number_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of one name become one if they are equal, and otherwise `name (1)`, `name (2)` and so on."""
    if not table.columns.has_duplicates:
        return table
    columns = {}
    for name in table.columns.unique():
        first, *others = (column for _, column in table[[name]].items())
        if all(map(first.equals, others)):
            columns[name] = first
        else:
            columns |= {f"{name} ({number})": column for number, column in enumerate([first, *others], 1)}
    return pd.DataFrame(columns)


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
