"""CSV and its relatives: cells apart by commas, tabs, semicolons or bars."""

import collections
import csv
import gzip
import itertools
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cibp_jax.data.readers.layout import HEAD_ROWS, column_names, filled, header_position
from cibp_jax.errors import UserError

SEPARATORS = "\t;|,"  # On a tie the earlier wins, since commas also occur in numbers and names.


def read_delimited(path: Path) -> tuple[pd.DataFrame, str, int]:
    """The table, its separator, and the number of rows above its header.

    Columns of plain decimals come back as numbers. All others are still text, so that 007 is not yet 7.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            head = list(itertools.islice(stream, HEAD_ROWS))
            if not any(line.strip() for line in head):
                raise UserError(f"{path} is empty.")
            separator = max(SEPARATORS, key=lambda candidate: _regularity(head, candidate))
            above = header_position(list(csv.reader(head, delimiter=separator, skipinitialspace=True)))
            header, width, padded = _survey(stream, path, separator, above)
            table = _parse(stream, separator, above, width, padded)
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", xlsx or Parquet.') from error
    except (csv.Error, pd.errors.ParserError, EOFError) as error:
        raise UserError(f"Cannot read {path}: {error}. Is the file cut short, or a quote left open?") from error
    table.columns = column_names(header + [""] * (width - len(header)))
    return table, separator, above


def _regularity(lines: list[str], separator: str) -> int:
    """How many lines this separator cuts into the same number of cells, two or more."""
    try:
        widths = [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if filled(row)]
    except csv.Error:
        return 0
    width, count = collections.Counter(widths).most_common(1)[0] if widths else (0, 0)
    return count if width > 1 else 0


def _seek_data(stream: TextIO, separator: str, above: int) -> tuple[list[str], Any]:
    stream.seek(0)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    return next(itertools.islice(reader, above, None)), reader


def _survey(stream: TextIO, path: Path, separator: str, above: int) -> tuple[list[str], int, set[int]]:
    """The header, the widest row and the columns with leading zeros. Refuses ragged rows, which pandas would pad."""
    header, reader = _seek_data(stream, separator, above)
    named = max((position + 1 for position, cell in enumerate(header) if cell.strip()), default=0)
    width = len(header)
    padded: set[int] = set()
    for row in reader:
        if len(row) != len(header):
            if filled(row) and (len(row) < named or filled(row[len(header) :])):
                raise UserError(
                    f"Line {reader.line_num} of {path} has {len(row)} cells, but the header has {len(header)}. "
                    f"Is the file cut short, is this line a note, or does a cell hold {separator!r} without quotes?"
                )
            width = max(width, len(row))
        padded.update(position for position, cell in enumerate(row) if "00" <= cell < "0:")
    return header, width, padded


def _parse(stream: TextIO, separator: str, above: int, width: int, padded: set[int]) -> pd.DataFrame:
    def read(text_columns: set[int]) -> pd.DataFrame:
        _seek_data(stream, separator, above)
        return pd.read_csv(
            stream,
            sep=separator,
            names=range(width),
            index_col=False,
            dtype=dict.fromkeys(text_columns, str),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )

    # Where semicolons part the cells, 1.234 may be a thousand and more: pandas must not decide.
    table = read(set(range(width)) if separator == ";" else padded)
    changed = {position for position, column in table.items() if _loses_text(column)}
    return read(padded | changed) if changed else table


def _loses_text(column: pd.Series) -> bool:
    """Whether pandas respelt TRUE as True, or rounded a long ID."""
    if column.dtype.kind == "f":
        return bool((np.abs(column.to_numpy()) >= 2**53).any())
    return pd.api.types.infer_dtype(column) == "boolean"
