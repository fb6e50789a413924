"""CSV and its relatives: cells apart by commas, tabs, semicolons, bars or spaces."""

import bz2
import collections
import csv
import gzip
import io
import itertools
import lzma
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import charset_normalizer
import numpy as np
import pandas as pd

from cibp_jax.data.readers.layout import (
    HEAD_ROWS,
    Sheet,
    check_unpacked_size,
    column_names,
    filled,
    find_header,
    is_comment,
)
from cibp_jax.errors import UserError

SEPARATORS = "\t;|,"  # On a tie the earlier wins, since commas also occur in numbers and names.
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK_BYTES = 2**24
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")


class _Survey(NamedTuple):
    """What pandas must be told, or would get wrong."""

    width: int  # The cells of the widest row.
    padded: set[int]  # The columns that have leading zeros.


def read_delimited(path: Path) -> Sheet:
    """Columns of plain decimals come back as numbers. All others are still text, so that 007 is not yet 7."""
    try:
        stream = _open_text(path)
        lines = list(itertools.islice(stream, HEAD_ROWS))
        if not any(line.strip() for line in lines):
            raise UserError(f"{path} is empty.")
        separator = _choose_separator(lines)
        head = list(_split(lines, separator))
        if separator == " ":  # The mark of a comment is no cell.
            head = [[f"# {row[1]}", *row[2:]] if row[0:1] == ["#"] and row[1:] else row for row in head]
        header, start, notes = find_header(head, path)
        if len(head[0]) == 1 and start == 1 and all(line.startswith('"') for line in lines):
            header, notes = head[0], ()  # R's one name over row names and numbers is no title.
        if _has_row_names(header, head[start:], separator, lines[-1]):
            header = ["", *header]
            notes += (f"The header of {path.name} is one name short, so its first column is read as row names.",)
        survey = _survey(_seek(stream, separator, start), header, path, separator)
        has_commas = separator != "," and any(_DECIMAL_COMMA.fullmatch(cell) for row in head for cell in row)
        table = _parse(stream, separator, start, survey, has_commas)
    except (csv.Error, pd.errors.ParserError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"Cannot read {path}: {error}. Is the file cut short, or a quote left open?") from error
    table.columns = column_names(header + [""] * (survey.width - len(header)))
    return Sheet(table, notes, None if separator == ";" else ".")


def _open_text(path: Path) -> TextIO:
    content = io.BytesIO()
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            content.write(block)
            check_unpacked_size(path, content.tell())
    data = content.getvalue()
    # Tables are no prose, so the library's own ranking misleads. Only UTF-16 has NUL bytes, read the wrong way round
    # it has no line breaks, and text that is valid UTF-8 is that.
    candidates = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in data[:64] else ["utf_8", "cp1252"]
    matches = charset_normalizer.from_bytes(data, cp_isolation=candidates, threshold=math.inf)
    if not matches:
        raise UserError(f'{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as "CSV UTF-8", xlsx or Parquet.')
    best = max(matches, key=lambda match: (match.encoding in ("utf_8", "utf_16"), "\n" in str(match)))
    return io.TextIOWrapper(io.BytesIO(_without_footer(best.output())), encoding="utf-8-sig")


def _without_footer(text: bytes) -> bytes:
    """Drops DOS's end mark, and the comment that `numpy.savetxt` writes below the rows."""
    text = text.removesuffix(b"\x1a")
    start = text.rfind(b"\n", 0, -1) + 1
    is_note = start and text.startswith(b"# ", start) and not re.search(rb"[\t;|,\"]", text[start:])
    return text[:start] if is_note else text


def _split(lines: Any, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _choose_separator(lines: list[str]) -> str:
    """Spaces are the last resort, since a file of one column may have them in its cells."""
    body = [line for line in lines if line.strip() and not is_comment([line])] or lines
    separator = max(SEPARATORS, key=lambda candidate: _regularity(body, candidate))
    has_names = _regularity(body[:1], " ") or body[0].startswith('"')  # R has one name over row names and a column.
    is_spaced = has_names and _regularity(body[1:], " ") == len(body) - 1
    return " " if is_spaced and _regularity(body, separator) < len(body) / 2 else separator


def _regularity(lines: list[str], separator: str) -> int:
    """How many lines this separator cuts into the same number of cells, two or more."""
    try:
        widths = [len(row) for row in _split(map(str.strip, lines) if separator == " " else lines, separator)]
    except csv.Error:
        return 0
    width, count = collections.Counter(widths).most_common(1)[0] if widths else (0, 0)
    return count if width > 1 else 0


def _has_row_names(header: list[str], rows: list[list[str]], separator: str, last_line: str) -> bool:
    """Whether each row starts with a name of its own that the header leaves out, as R's `write.table` has it."""
    rows = [row for row in rows if filled(row)]
    if not rows or any(len(row) != len(header) + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    counted = any(names == [str(first + row) for row in range(len(names))] for first in (0, 1))
    # An extra comma is more often a stray one.
    return len(set(names)) == len(names) and (separator != "," or counted or last_line.startswith('"'))


def _seek(stream: TextIO, separator: str, start: int) -> Iterator[list[str]]:
    stream.seek(0)
    reader = _split(stream, separator)
    collections.deque(itertools.islice(reader, start), maxlen=0)
    return reader


def _survey(reader: Any, header: list[str], path: Path, separator: str) -> _Survey:
    """Refuses ragged rows, which pandas would pad."""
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
    return _Survey(width, padded)


def _parse(stream: TextIO, separator: str, start: int, survey: _Survey, has_commas: bool) -> pd.DataFrame:
    def read(text_columns: set[int]) -> pd.DataFrame:
        _seek(stream, separator, start)
        return pd.read_csv(
            stream,
            sep=separator,
            names=range(survey.width),
            index_col=False,
            dtype=dict.fromkeys(text_columns, str),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )

    # Where semicolons part the cells, 1.234 may be a thousand and more: pandas must not decide.
    table = read(set(range(survey.width)) if separator == ";" else survey.padded)
    changed = {position for position, column in table.items() if _loses_text(column, has_commas)}
    return read(survey.padded | changed) if changed else table


def _loses_text(column: pd.Series, has_commas: bool) -> bool:
    """Whether pandas respelt TRUE, rounded a long ID, or may have misread the code 1.10 or the thousands 1.200."""
    if column.dtype.kind != "f":
        return pd.api.types.infer_dtype(column) == "boolean"
    values = np.abs(column.dropna().to_numpy())
    if (values >= 2**53).any():
        return True
    if not (values.round(3) == values).all():
        return False
    dotted = values[values % 1 > 0] if 2 * column.nunique() <= len(values) else values
    return has_commas or bool((dotted % 1 > 0.099).all() and (dotted.round(1) == dotted).any())
