"""DICOM tags as columns of the table. Only the tags that the user names are read."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from cibp_jax.config.data import ColumnOptions
from cibp_jax.data.cells import fold, settle_types
from cibp_jax.data.naming import name_some
from cibp_jax.data.readers import dicom
from cibp_jax.data.readers.files import each_file, locate, names_example, resolve
from cibp_jax.data.table import folder_of, read_table
from cibp_jax.errors import UserError, import_extra, unknown_name

PREFIX = "dicom."
_ROLES = ("label", "confounders", "known", "group", "id", "split", "folds", "holdout")
_PER_YEAR = {"Y": 1, "M": 12, "W": 365.25 / 7, "D": 365.25}


def read_tagged_table(options: ColumnOptions) -> pd.DataFrame:
    """`options.table`, with the DICOM tags that any flag gives a role."""
    values = [getattr(options, name, None) for name in _ROLES]
    names = [name for value in values for name in (value if isinstance(value, tuple) else str(value).split(","))]
    return with_tags(read_table(options.table), names, getattr(options, "inputs", None), folder_of(options.table))


def with_tags(table: pd.DataFrame, names: Iterable[str | None], paths_column: Any, folder: Path) -> pd.DataFrame:
    """`table` with a column for each name such as `dicom.ViewPosition` that it lacks, blank where a file has no value.

    Args:
        table: From `read_table`.
        names: The columns that flags name. Others are passed over, and `sex:dicom.Modality` asks for its tag.
        paths_column: The column of DICOM files or folders. If it is no column, the table must have exactly one such.
        folder: Where relative paths start.
    """
    asked = {fold(part): part.strip() for name in names if name for part in name.split(":")}
    present = {fold(column): column for column in table.columns}
    wanted = [name for key, name in asked.items() if key.startswith(PREFIX) and key not in present]
    if not wanted:
        return table
    keywords = [_keyword(name) for name in wanted]
    column = present.get(fold(paths_column)) if isinstance(paths_column, str) else None
    paths = locate(table[column or _dicom_column(table, wanted, folder)], folder)
    rows = list(each_file(lambda path: _read_tags(path, keywords), paths))
    tags = pd.DataFrame(rows, table.index, wanted, dtype=object)
    tagged = pd.concat([table, settle_types(tags)], axis="columns")
    tagged.attrs = table.attrs
    return tagged


def _keyword(name: str) -> str:
    keywords = import_extra("pydicom.datadict", "dicom").keyword_dict
    tag = name[len(PREFIX) :]
    if keyword := next((keyword for keyword in keywords if keyword.lower() == tag.lower()), None):
        return keyword
    raise unknown_name("DICOM tag", tag, keywords)


def _dicom_column(table: pd.DataFrame, wanted: list[str], folder: Path) -> str:
    firsts = {name: resolve(column.dropna().iloc[0], folder) for name, column in table.items() if column.notna().any()}
    found = [str(name) for name, path in firsts.items() if names_example(path)]
    if len(found) != 1:
        raise UserError(
            f"{name_some(wanted)} is read from DICOM files, but the table has {len(found)} columns of their paths. "
            "Name one with --inputs."
        )
    return found[0]


def _read_tags(path: Path, keywords: list[str]) -> list[object]:
    if not dicom.is_dicom(path):
        raise ValueError("it is not DICOM, so it has no tags")
    for file in dicom.files(path):
        with dicom.opened(file) as dataset:
            if "Rows" in dataset:
                return [_cell(dataset, keyword) for keyword in keywords]
    raise dicom.Damaged("it holds no picture. It may be cut short, or not DICOM")


def _cell(dataset: Any, keyword: str) -> object:
    """Ages in years, dates with hyphens, and several values joined by DICOM's own backslash."""
    groups = [
        item for name in ("Shared", "PerFrame") for item in dataset.get(f"{name}FunctionalGroupsSequence", ())[:1]
    ]
    places = [dataset, *(inner for item in groups for group in item if group.VR == "SQ" for inner in group.value)]
    element = next((place[keyword] for place in places if keyword in place), None)
    if element is None or element.is_empty:
        return None
    if element.VR == "SQ" or isinstance(element.value, bytes):
        raise dicom.Damaged(f"its tag {keyword} holds no plain value")
    if element.VM > 1:
        return "\\".join(map(str, element.value))
    text = str(element.value).strip()
    if element.VR == "AS" and (age := re.fullmatch(r"(\d+)([YMWD]?)", text)):
        return int(age[1]) / _PER_YEAR[age[2] or "Y"]
    if element.VR == "DA":
        return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    return float(element.value) if element.VR in ("DS", "IS") else text
