"""The blob images with a continuous label and a binary confounder, in the shape of CF-Net's bone-age study.

The diagonal bumps show skeletal maturity, a noisy sign of age that runs ahead in girls. The other two show sex. The
boys are older than the girls, so a plain network uses sex as a hint, and predicts a boy to be older than a girl of
the same age. In `test_balanced` the sexes have the same ages, and that shows as a gap between their mean errors.
"""

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin.blobs import Parameters, draw_blobs
from cibp_jax.data.builtin.source import Source

OLDEST_MONTHS = 228


def draw_children(rows: int, rng: np.random.Generator, balanced: bool = False) -> pd.DataFrame:
    """The columns `age` and `maturity`, both in months, and `sex`."""
    male = rng.permutation(rows) % 2 == 1
    older = rng.permutation(male) if balanced else male
    age = np.clip(rng.normal(np.where(older, 150, 110), 30), 12, OLDEST_MONTHS)
    maturity = age + np.where(male, 0, 10) + rng.normal(0, 22, rows)
    return pd.DataFrame({"age": age, "sex": np.where(male, "M", "F"), "maturity": maturity})


def load(options: DataOptions, parameters: Parameters) -> Source:
    rows = {**parameters.rows, "test_balanced": parameters.test_rows}
    images, tables = [], []
    for index, (part, count) in enumerate(rows.items()):
        rng = np.random.default_rng([options.data_seed, index])
        children = draw_children(count, rng, balanced=part == "test_balanced")
        sex_cue = rng.normal(np.where(children["sex"] == "M", 4.5, 2.5), 0.5)
        images.append(draw_blobs(1 + 5 * children["maturity"].to_numpy() / OLDEST_MONTHS, sex_cue, rng))
        tables.append(children)
    return Source(
        np.concatenate(images),
        pd.concat(tables, ignore_index=True),
        "age",
        confounders=("sex",),
        known=("maturity",),
        split=np.repeat(list(rows), list(rows.values())),
        shifted=("test_balanced",),
    )
