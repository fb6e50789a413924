"""Small models fitted after the fact, and scored on groups that they did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.conditioning import Conditioner, basis_of, indicators, principal_components
from cibp_jax.evaluation.findings import Probe
from cibp_jax.evaluation.scores import Predictions
from cibp_jax.evaluation.strata import as_groups, as_matrix, as_variable, columns_of, recorded, sample_rows

PROBE_ROWS = 4000
_BASELINE_ROWS = 10_000  # To fit on. Every row is predicted.
_DENSE_NUMBERS = 200_000  # Below this, checking a sparse matrix takes longer than fitting to it.
_FOLDS = 5
_FEWEST_GROUPS = 10
_PENALTIES = (1e-4, 1e-2, 1.0, 100.0)  # For each row.


def confounder_probe(features: Any, confounder: Any, label: Any, groups: Any = None, *, seed: int = 0) -> Probe:
    """How well kernel ridge regression recovers the confounder from frozen features, beyond what the label tells.

    A loss below both null losses means that the features hold the confounder. Uses at most 4,000 rows, and gives NaN
    with fewer than ten groups. The features must all come from one trained model.
    """
    from sklearn.kernel_approximation import Nystroem  # scikit-learn is slow to import.
    from sklearn.linear_model import Ridge

    features, confounder, label = as_matrix(features), as_variable(confounder), as_variable(label)
    rows = recorded(confounder, label)
    rows = rows[sample_rows(len(rows), PROBE_ROWS, seed)]
    groups = as_groups(groups, len(features))[rows]
    if len(np.unique(groups)) < _FEWEST_GROUPS:
        return Probe()
    conditioner = Conditioner(label.take(rows))
    target = conditioner.residuals(columns_of(confounder.take(rows)))
    if not target.any():
        return Probe()
    target /= np.sqrt(target.var(axis=0).sum())
    linear = principal_components(conditioner.residuals(features[rows]), 64)
    if not linear.size:
        return Probe(1.0, 0.0)
    linear /= np.sqrt(linear.var(axis=0).sum())
    curved = Nystroem(gamma=1.0, n_components=min(64, len(rows)), random_state=seed).fit_transform(linear)
    design = np.hstack([linear, curved])

    def guess(train: np.ndarray, test: np.ndarray, penalty: float) -> np.ndarray:
        model = Ridge(alpha=penalty * len(train), solver="cholesky").fit(design[train], target[train])
        return model.predict(design[test]).reshape(len(test), -1)

    guesses = np.empty_like(target)
    for train, test in _folds(groups, seed):
        inner, check = (train[part] for part in _folds(groups[train], seed)[0])
        losses = [np.square(guess(inner, check, penalty) - target[check]).sum() for penalty in _PENALTIES]
        guesses[test] = guess(train, test, _PENALTIES[np.argmin(losses)])
    correlation = np.corrcoef(guesses.ravel(), target.ravel())[0, 1] if guesses.std() else 0.0
    return Probe(float(np.square(guesses - target).sum(axis=1).mean()), float(correlation))


def confounder_baseline(
    label: Variable, confounders: Sequence[Variable], groups: Any = None, *, seed: int = 0
) -> Predictions | None:
    """Cross-validated predictions of the label from the confounders alone, by an additive spline model.

    None with fewer than ten groups, or if a fold is left with one class.
    """
    from sklearn.linear_model import LogisticRegression, Ridge

    groups = as_groups(groups, len(label.values))
    if len(np.unique(groups)) < _FEWEST_GROUPS:
        return None
    design = sparse.hstack([_with_missing(confounder) for confounder in confounders], format="csr")
    if np.prod(design.shape) <= _DENSE_NUMBERS:
        design = design.toarray()
    outputs = np.zeros((len(groups), len(label.levels or "1")))
    for train, test in _folds(groups, seed):
        train = train[sample_rows(len(train), _BASELINE_ROWS, seed)]
        if not label.categorical:
            outputs[test, 0] = Ridge(alpha=0.1).fit(design[train], label.values[train]).predict(design[test])
            continue
        classes = label.values[train].astype(int)
        if len(np.unique(classes)) < 2:
            return None
        model = LogisticRegression(class_weight="balanced", tol=1e-3, max_iter=500).fit(design[train], classes)
        outputs[np.ix_(test, model.classes_)] = model.predict_proba(design[test])
    return Predictions(outputs.argmax(axis=1), outputs) if label.categorical else Predictions(outputs[:, 0])


def _folds(groups: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    from sklearn.model_selection import GroupKFold

    return list(GroupKFold(_FOLDS, shuffle=True, random_state=seed).split(groups, groups=groups))


def _with_missing(confounder: Variable) -> sparse.csr_array:
    """The confounder's basis, with zeros where it is missing."""
    known = recorded(confounder)
    if not len(known):
        return sparse.csr_array((len(confounder.values), 1))
    design = (indicators(known, len(confounder.values)).T @ basis_of(confounder.take(known), 6)).tocsr()
    design.indices, design.indptr = sparse.safely_cast_index_arrays(design)  # scikit-learn wants 32-bit indices.
    return design
