"""Putting the models of several folds on one scale, so that their outputs can be pooled.

Each held-out site is predicted by a model of its own, whose offset follows the labels of the other sites. Pooled as
they are, outputs of pure noise score below chance and depend on the site. So each model is given the same mean and
spread on one set of reference rows, whose labels are not used.
"""

from collections.abc import Sequence

import numpy as np

from cibp_jax.data.dataset import Dataset
from cibp_jax.evaluation.strata import sample_rows

_REFERENCE_ROWS = 1000


def reference_rows(dataset: Dataset) -> np.ndarray | None:
    """None for drawn folds, which are stratified and so alike already."""
    return None if dataset.partition is None else sample_rows(len(dataset), _REFERENCE_ROWS)


def align(values: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each model's `values`, given its outputs on the reference rows. Both are (rows, classes), or (rows, 1) amounts.

    >>> low, high = np.array([[0.0], [2]]), np.array([[10.0], [16]])
    >>> [each.ravel().tolist() for each in align([low, high], [low, high])]
    [[5.0, 9.0], [5.0, 9.0]]
    """
    from scipy.special import softmax

    scores = np.array([_scores(each) for each in references])
    centres = scores.mean(1)
    spreads = np.sqrt(scores.var(1).mean(1))
    moved = [
        centres.mean(0) + (_scores(each) - centre) * (spreads.mean() / spread if spread > 1e-9 else 0)
        for each, centre, spread in zip(values, centres, spreads, strict=True)
    ]
    return [softmax(each, axis=1) if each.shape[1] > 1 else each for each in moved]


def _scores(values: np.ndarray) -> np.ndarray:
    if values.shape[1] == 1:
        return values.astype(np.float64)
    logits = np.log(values.astype(np.float64).clip(1e-30))
    return logits - logits.mean(1, keepdims=True)
