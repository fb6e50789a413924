"""Several labels over one set of rows: what their shared split balances, and the rows that each is known in."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cibp_jax.data.cache import cached_examples
from cibp_jax.data.dataset import Dataset, Fold, Variable

_QUANTILES = 4  # The strata of an amount.


def joint_strata(labels: Sequence[Variable]) -> Variable:
    """For each row, the rarest class that it has under any label, so that a split deals rare findings evenly.

    >>> common, rare = np.array([[0, 0, 1, 1, 1], [0, 0, 0, 1, np.nan]])
    >>> joint_strata([Variable("a", common, ("0", "1")), Variable("b", rare, ("0", "1"))]).values.tolist()
    [0.0, 0.0, 1.0, 2.0, 1.0]
    """
    classes = pd.DataFrame(
        [each.values if each.levels else np.ceil(_QUANTILES * pd.Series(each.values).rank(pct=True)) for each in labels]
    ).T
    sizes = classes.apply(lambda column: column.map(column.value_counts())).fillna(np.inf).to_numpy()
    rarest = sizes.argmin(1)
    its_class = classes.fillna(-1).to_numpy()[np.arange(len(rarest)), rarest]
    found, strata = np.unique(np.column_stack([rarest, its_class]), axis=0, return_inverse=True)
    name = ",".join(label.name for label in labels)
    return Variable(name, strata.astype(np.float64), tuple(map(str, range(len(found)))))


def where_known(dataset: Dataset, folds: list[Fold]) -> tuple[Dataset, list[Fold]]:
    """Both, without the rows in which `dataset.label` is blank."""
    known = ~np.isnan(dataset.label.values)
    if known.all():
        return dataset, folds
    rows, place = np.flatnonzero(known), np.cumsum(known) - 1

    def renumbered(part: np.ndarray) -> np.ndarray:
        return place[part[known[part]]]

    own_folds = [
        Fold(
            renumbered(fold.train),
            renumbered(fold.val),
            {name: renumbered(test) for name, test in fold.tests.items() if known[test].any()},
            fold.name,
        )
        for fold in folds
    ]
    own = dataclasses.replace(
        dataset,
        inputs=_take(dataset.inputs, rows),
        table=dataset.table.iloc[rows].reset_index(drop=True),
        label=dataset.label.take(rows),
        confounders=tuple(variable.take(rows) for variable in dataset.confounders),
        known=tuple(variable.take(rows) for variable in dataset.known),
        groups=dataset.groups[rows],
        split=None if dataset.split is None else dataset.split[rows],
        source_rows=rows if dataset.source_rows is None else dataset.source_rows[rows],
        partition=dataset.partition and dataset.partition.take(rows),
        pictures=None if dataset.pictures is None else _take(dataset.pictures, rows),
    )
    return own, own_folds


def _take(examples: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Examples that lie on disk may not fit in memory, so their copy lies there too."""
    if not isinstance(examples, np.memmap):
        return examples[rows]
    shape, dtype = examples.shape[1:], examples.dtype.name
    return cached_examples(lambda: (examples[row, None] for row in rows), [], "", shape, dtype, len(rows), None)[0]
