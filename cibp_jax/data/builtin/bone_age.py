"""The hand X-rays of the RSNA Pediatric Bone Age Challenge, from the user's own copy."""

import dataclasses

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options, option
from cibp_jax.data.builtin.source import Source, dataset_cache, read_csv, require_folder
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.readers.files import read_files
from cibp_jax.errors import UserError

# The table's name in Kaggle's copy and in RSNA's own.
TABLES = ("boneage-training-dataset.csv", "train.csv")
PICTURES = "boneage-training-dataset"
SIMULATED_MARKER = "SIMULATED.txt"
SIMULATED_NOTE = "These hands are simulated drawings, not X-rays. Results on them say nothing about real children."


@dataclasses.dataclass(frozen=True)
class Parameters(Options):
    """The size of the pictures."""

    size: int = option(64, "The side that the X-rays are resized to.", low=16, high=1024)


def load(options: DataOptions, parameters: Parameters) -> Source:
    origin = f"Get the training set of the RSNA Pediatric Bone Age Challenge: {TABLES[0]} and the folder {PICTURES}."
    folder = require_folder(options.data_dir, "bone_age", *TABLES, origin=origin)
    path = next(folder / name for name in TABLES if (folder / name).is_file())
    listed = read_csv(path, "id", "boneage", "male")
    sex = listed["male"].astype(str).str.strip().str.lower().map({"true": "M", "false": "F", "1": "M", "0": "F"})
    if sex.isna().any():
        raise UserError(f"In {path}, 'male' is neither True nor False for the id {listed['id'][sex.isna()].iloc[0]}.")
    # Kaggle's archive nests the folder inside itself.
    nested = folder / PICTURES / PICTURES
    pictures = nested if nested.is_dir() else nested.parent
    spec = InputSpec("image", (parameters.size, parameters.size, 1), "uint8")
    examples = read_files(listed["id"].astype(str) + ".png", pictures, spec, dataset_cache() / "bone_age")
    # The study tests on 3,153 of the 12,611 children, a quarter, and does not say which.
    tested = np.random.default_rng(options.data_seed).permutation(len(listed)) % 4 == 0
    return Source(
        examples.inputs,
        pd.DataFrame({"id": listed["id"], "boneage": listed["boneage"], "sex": sex}),
        "boneage",
        confounders=("sex",),
        continuous=("boneage",),
        split=np.where(tested, "test", "train"),
        spec=spec,
        notes=(SIMULATED_NOTE,) if (folder / SIMULATED_MARKER).exists() else (),
    )
