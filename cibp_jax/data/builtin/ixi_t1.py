"""T1 brain volumes of the IXI subjects at 32³. Sex is the label, and head size confounds it."""

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options
from cibp_jax.data.builtin.source import Source, load_arrays, read_csv, require_folder
from cibp_jax.errors import UserError

Parameters = Options


def load(options: DataOptions, parameters: Options) -> Source:
    origin = "Download the T1 scans from https://brain-development.org/ixi-dataset/ and run: cibp prepare ixi"
    folder = require_folder(options.data_dir, "ixi_t1", "t1_32.npz", origin=origin)
    (volumes,) = load_arrays(folder / "t1_32.npz", "volumes")
    table = read_csv(folder / "subjects.csv", "subject_id", "age", "sex")
    if len(table) != len(volumes):
        raise UserError(f"{folder / 'subjects.csv'} has {len(table)} rows, but t1_32.npz has {len(volumes)} volumes.")
    size = "head_ml" if "head_ml" in table.columns else "brain_ml"
    return Source(
        volumes[..., None], table, "sex", confounders=(size,), known=("age",), group="subject_id", continuous=("age",)
    )
