"""Who gets a planted factor: independently of the label, or in agreement with it."""

import numpy as np


def plant(classes: np.ndarray, split: np.ndarray, levels: int, seed: int, agreement: float | None = None) -> np.ndarray:
    """A level for each row, in equal shares within every class of every part of the split.

    With `agreement`, that share of each class's train and val rows gets the level with the class's own index, and
    the rest get the other levels. The test rows are the same whatever `agreement` is, so results can be compared.
    """
    planted = np.zeros(len(classes), np.int64)
    for part_index, part in enumerate(np.unique(split)):
        rng = np.random.default_rng([seed, part_index])
        for index in np.unique(classes):
            rows = rng.permutation(np.flatnonzero((split == part) & (classes == index)))
            turns = np.arange(len(rows)) + rng.integers(levels)
            if agreement is None or part not in ("train", "val"):
                planted[rows] = turns % levels
            else:
                agrees = np.arange(len(rows)) < round(agreement * len(rows))
                planted[rows] = np.where(agrees, index, (index + 1 + turns % (levels - 1)) % levels)
    return planted


def yes_or_no(present: np.ndarray) -> np.ndarray:
    return np.where(present, "yes", "no")
