"""The IDs that a .npz may hold beside its array."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.data.identity import positions_by_id
from cibp_jax.data.readers.arrays import archive_path
from cibp_jax.data.table import read_table

_ID_BYTES = 2048  # For each row. A path of 500 characters takes that.


def in_table_order(array: np.ndarray, source: Any, table: pd.DataFrame | None, id_column: str | None) -> np.ndarray:
    """`array`, from `read_array(source)`, with its rows joined to the table's if `source` is a .npz with their IDs."""
    if table is None or (path := archive_path(source)) is None:
        return array
    columns = {}
    with np.load(path, allow_pickle=False) as content:
        for member in content.zip.infolist():
            name = member.filename.removesuffix(".npy")
            if member.file_size <= _ID_BYTES * len(array):
                with contextlib.suppress(ValueError):  # Python objects are never unpickled.
                    values = np.asarray(content[name])
                    if values.shape == (len(array),) and values.dtype.kind in "iuSU":
                        columns[name[:-1] if name.casefold().endswith("ids") else name] = values.astype(str)
    if not columns:
        return array
    positions = positions_by_id(table, read_table(pd.DataFrame(columns)), id_column, f"--inputs={source}")
    return array if positions is None or np.array_equal(positions, np.arange(len(array))) else array[positions]
