"""Two cheap yardsticks for a removal: `linear`, which removes nothing, and a model of the confounders alone.

Both are fitted on each fold's own training and validation rows.
"""

import numpy as np
import scipy.optimize  # noqa: F401  Not left to the fits, since two threads that import SciPy at once can deadlock.

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.data.scaling import problem_of_fold
from cibp_jax.engine.trained import Trained
from cibp_jax.evaluation.runs.predictions import Output, held_out
from cibp_jax.evaluation.strata import pool_rare, sample_rows
from cibp_jax.methods import linear
from cibp_jax.protocol import Problem
from cibp_jax.statistics.ridge import Ridge

MOST_ROWS = 10_000  # Of a fold's training rows, and of its validation rows. Every held-out row is predicted.


def fit_unadjusted(dataset: Dataset, folds: list[Fold], problem: Problem) -> Trained:
    method = linear.build(Settings(), problem)
    capped = [_capped(fold) for fold in folds]
    return Trained.solved("linear", method, problem, dataset, capped).for_scoring(dataset, capped)


def predict_from_confounders(dataset: Dataset, fold: Fold, problem: Problem) -> Output:
    """An additive ridge regression, whose penalty and probabilities come from leaving out each training group."""
    capped, test = _capped(fold), next(iter(held_out(fold).values()))
    train = np.setdiff1d(np.concatenate([capped.train, capped.val]), test)
    rows = np.concatenate([train, test])
    design = np.hstack([_basis(pool_rare(confounder).take(rows), len(train)) for confounder in dataset.confounders])
    x, y, classes = design[: len(train)], dataset.label.values[train], len(problem.classes or ())
    targets = np.eye(classes)[y.astype(int)] if classes else y[:, None] - y.mean()
    kernel, left_out = np.zeros((x.shape[1], targets.shape[1])), np.zeros(targets.shape)
    if x.any():
        kernel, left_out, _ = Ridge(x, dataset.groups[train]).fit(targets, x[:, :0])
    scores, problem = design[len(train) :] @ kernel, problem_of_fold(problem, dataset, fold.train)
    if not classes:
        return Output(test, scores + y.mean(), problem)
    from sklearn.linear_model import LogisticRegression

    scale, probabilities = left_out.std() or 1.0, np.zeros((len(test), classes))
    link = LogisticRegression(max_iter=500).fit(left_out / scale, y.astype(int))
    probabilities[:, link.classes_] = link.predict_proba(scores / scale)
    return Output(test, probabilities, problem)


def _capped(fold: Fold) -> Fold:
    train, val = (rows[sample_rows(len(rows), MOST_ROWS)] for rows in (fold.train, fold.val))
    return fold._replace(train=train, val=val)


def _basis(confounder: Variable, fitted_rows: int) -> np.ndarray:
    """Splines or 0/1 columns, fitted to and centred on the first rows. A gap or a new category gives zeros."""
    from sklearn.preprocessing import OneHotEncoder, SplineTransformer

    known = confounder.take(np.flatnonzero(~np.isnan(confounder.values[:fitted_rows]))).values[:, None]
    if len(np.unique(known)) < 2:
        return np.zeros((len(confounder.values), 1))
    splines = SplineTransformer(n_knots=4, handle_missing="zeros")
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False) if confounder.categorical else splines
    mean, columns = encoder.fit_transform(known).mean(0), encoder.transform(confounder.values[:, None])
    return np.where(columns.any(1, keepdims=True), columns - mean, 0)
