"""Which fold tested each example, so that predicting it later uses only models that never trained on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from cibp_jax.data.atomic import replacing
from cibp_jax.data.copies import example_keys
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.scaling import class_shares
from cibp_jax.errors import UserError

NEW = -1


def testing_folds(folds: Sequence[Fold], rows: int) -> np.ndarray:
    """(rows,) The fold that tests each row, or `NEW`."""
    tested_by = np.full(rows, NEW, np.int8)
    for index, fold in enumerate(folds):
        for test in fold.tests.values():
            tested_by[test] = index
    return tested_by


class Tested(NamedTuple):
    """What a cross-validation, or a job that was refitted, remembers of its examples."""

    keys: np.ndarray  # (examples,) A hash of each.
    folds: np.ndarray  # (examples,) The fold that tested it.
    shares: np.ndarray  # (folds, classes) Each class's share of that fold's training rows.

    @classmethod
    def of(cls, dataset: Dataset, folds: Sequence[Fold]) -> Tested:
        shares = np.array([class_shares(dataset.label, fold.train) or () for fold in folds])
        return cls(example_keys(dataset.inputs, dataset.spec.dtype), testing_folds(folds, len(dataset)), shares)

    @classmethod
    def read(cls, path: Path) -> Tested:
        try:
            with np.load(path, allow_pickle=False) as archive:
                return cls(*(archive[name] for name in cls._fields))
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise UserError(
                f"{path} is missing or damaged, so rows of the cross-validation cannot be told from new ones. "
                "Repeat the `cibp train` command to make it again."
            ) from error

    def write(self, path: Path) -> None:
        with replacing(path) as draft:
            np.savez(draft, allow_pickle=False, **self._asdict())

    def folds_of(self, inputs: np.ndarray, stored_as: str) -> np.ndarray:
        """The fold that tested each of these examples, or `NEW`.

        Equal rows of a discrete table lie in several folds. They count as new, unless the whole table is given again.
        """
        keys = example_keys(inputs, stored_as)
        if np.array_equal(keys, self.keys):
            return self.folds
        known = pd.Series(self.folds).groupby(self.keys).agg(["min", "max"]).query("min == max")["min"]
        return known.reindex(keys, fill_value=NEW).to_numpy()
