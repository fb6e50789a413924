"""Cortical thickness of the IXI subjects, as FreeSurfer measures it: a table, from three sites."""

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options
from cibp_jax.data.builtin.source import Source, read_csv, require_folder
from cibp_jax.data.dataset import InputSpec
from cibp_jax.errors import UserError

Parameters = Options


def load(options: DataOptions, parameters: Options) -> Source:
    origin = "docs/datasets.md says how to make ixi_fs.csv."
    path = require_folder(options.data_dir, "ixi_fs", "ixi_fs.csv", origin=origin) / "ixi_fs.csv"
    table = read_csv(path, "subject_id", "site", "age", "sex")
    columns = tuple(name for name in table.columns if name.endswith("_thickness"))
    if not columns:
        raise UserError(f"{path} has no column whose name ends in _thickness.")
    thickness = table[list(columns)].apply(pd.to_numeric, errors="coerce").to_numpy(np.float32)
    if len(gaps := np.argwhere(~np.isfinite(thickness))):
        row, column = gaps[0]
        raise UserError(f"{path} has no number in {columns[column]!r} for {table['subject_id'].iloc[row]}.")
    return Source(
        thickness,
        table,
        "age",
        confounders=("site", "sex"),
        group="subject_id",
        continuous=("age",),
        spec=InputSpec("features", (len(columns),), "float32", columns),
    )
