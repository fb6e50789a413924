"""Chest X-rays from NIH's ChestX-ray8. Pneumonia is the label, and the view, AP or PA, confounds it."""

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options
from cibp_jax.data.builtin.source import Source, dataset_cache, read_csv, require_folder
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.readers.files import read_files

Parameters = Options

PAGE = "https://nihcc.app.box.com/v/ChestXray-NIHCC"
CREDIT = (
    f"The X-rays are provided by the NIH Clinical Center: {PAGE}. Cite X. Wang, Y. Peng, L. Lu, Z. Lu, M. Bagheri and "
    "R. M. Summers, ChestX-ray8: Hospital-scale Chest X-ray Database and Benchmarks on Weakly-Supervised "
    "Classification and Localization of Common Thorax Diseases, CVPR 2017."
)
TABLE = "nih_cxr.csv"
SIDE = 224


def load(options: DataOptions, parameters: Options) -> Source:
    origin = f"Download ChestX-ray8 from {PAGE} and run: cibp prepare nih_cxr"
    folder = require_folder(options.data_dir, "nih_cxr", TABLE, origin=origin)
    table = read_csv(folder / TABLE, "image", "patient", "age", "sex", "view", "pneumonia")
    spec = InputSpec("image", (SIDE, SIDE, 1), "uint8")
    examples = read_files(table["image"], folder, spec, dataset_cache() / "nih_cxr")
    return Source(
        examples.inputs,
        table,
        "pneumonia",
        confounders=("view",),
        known=("age", "sex"),
        group="patient",
        continuous=("age",),
        spec=examples.spec,
        notes=(CREDIT,),
    )
