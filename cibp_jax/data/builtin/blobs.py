"""CF-Net's synthetic images: four Gaussian bumps, two that carry the class and two that carry a confounder."""

import dataclasses

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options, option
from cibp_jax.data.builtin.source import Source

# A third of each class lies where the ranges of sigma overlap, and half of those are guessed wrongly.
BEST_ACCURACY_WITHOUT_CONFOUNDER = 5 / 6
_HALF = 16


@dataclasses.dataclass(frozen=True)
class Parameters(Options):
    """How many images to draw."""

    train_rows: int = option(1024, "Training images.", low=8, high=200_000)
    val_rows: int = option(1024, "Validation images.", low=8, high=200_000)
    test_rows: int = option(4000, "Images in each test set.", low=8, high=200_000)

    @property
    def rows(self) -> dict[str, int]:
        return {"train": self.train_rows, "val": self.val_rows, "test": self.test_rows}


def diagonal_mask() -> np.ndarray:
    """(32, 32), true on the two quadrants that carry the class."""
    return np.kron(np.eye(2), np.ones((_HALF, _HALF))).astype(bool)


def draw_blobs(diagonal: np.ndarray, off_diagonal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(rows, 32, 32, 1) images whose bumps sum to the given magnitudes, with noise of 0.01."""
    profile = np.exp(-0.5 * ((np.arange(_HALF) - (_HALF - 1) / 2) / 2.15) ** 2)
    bumps = np.tile(np.outer(profile, profile) / profile.sum() ** 2, (2, 2)).astype(np.float32)
    magnitudes = np.stack([off_diagonal, diagonal], axis=1).astype(np.float32)
    images = magnitudes[:, diagonal_mask().astype(int)] * bumps
    return np.ascontiguousarray(images + 0.01 * rng.standard_normal(images.shape, np.float32))[..., None]


def load(options: DataOptions, parameters: Parameters) -> Source:
    rows = {**parameters.rows, "test_reversed": parameters.test_rows}
    images, tables = [], []
    for index, (part, count) in enumerate(rows.items()):
        # A generator for each part, so that the size of one leaves the others as they are.
        rng = np.random.default_rng([options.data_seed, index])
        group = rng.permutation(count) % 2
        sigma = rng.uniform(1, 4, count) + 2 * group
        c = rng.uniform(1, 4, count) + 2 * (1 - group if part == "test_reversed" else group)
        images.append(draw_blobs(sigma, c, rng))
        tables.append(pd.DataFrame({"group": group, "c": c, "sigma": sigma}))
    return Source(
        np.concatenate(images),
        pd.concat(tables, ignore_index=True),
        "group",
        confounders=("c",),
        known=("sigma",),
        categorical=("group",),
        split=np.repeat(list(rows), list(rows.values())),
        shifted=("test_reversed",),
    )
