"""Linear support-vector probes: how much of a column can be read from a code (Table 2 of the cIBP-VAE paper)."""

import warnings

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.latents.examples import score, varies

MAX_GROUPS = 22  # As in the paper, where chance is 4.5%.
_ROWS_PER_GROUP = 20


def probe(fit_code: np.ndarray, fit_truth: Variable, code: np.ndarray, truth: Variable) -> float | None:
    """The accuracy (or R²) on `code` of a linear SVM fitted to `fit_code`. None if the column does not vary there."""
    if not varies(fit_truth):
        return None
    recorded = ~np.isnan(fit_truth.values)
    fit_code, target = fit_code[recorded].astype(np.float64), fit_truth.values[recorded]
    # Closed gates only slow the solver. One column stays, so that a dead code is scored as a constant guess.
    used = np.ptp(fit_code, axis=0) > 0
    used[0] = True
    if truth.categorical:
        classifier = make_pipeline(StandardScaler(), LinearSVC(dual=False, tol=1e-2))
        with warnings.catch_warnings():  # Patients with two scans each are classes all the same.
            warnings.filterwarnings("ignore", "The number of unique classes")
            return score(truth, classifier.fit(fit_code[:, used], target.astype(int)).predict(code[:, used]))
    regressor = make_pipeline(StandardScaler(), LinearSVR(loss="squared_epsilon_insensitive", dual=False))
    return score(truth, regressor.fit(fit_code[:, used], target - target.mean()).predict(code[:, used]) + target.mean())


def group_probe_rows(groups: np.ndarray, rows: np.ndarray, limit: int) -> tuple[np.ndarray, Variable] | None:
    """Rows of the largest groups, in pairs, and the group of each. None unless two groups have several rows.

    Groups never straddle a split, so their probe is fitted on the even ones of these rows and scored on the odd.
    """
    names, counts = np.unique(groups[rows], return_counts=True)
    largest = np.argsort(-counts, kind="stable")[: min(MAX_GROUPS, limit // 2)]
    names = names[largest[counts[largest] > 1]]
    if len(names) < 2:
        return None
    rng = np.random.default_rng(0)
    members = [
        rng.permutation(rows[groups[rows] == name])[: min(_ROWS_PER_GROUP, limit // len(names))] for name in names
    ]
    members = [member[: len(member) // 2 * 2] for member in members]
    index = np.repeat(np.arange(len(names), dtype=float), [len(member) for member in members])
    return np.concatenate(members), Variable("group", index, tuple(map(str, names)))


def group_probe(code: np.ndarray, group: Variable) -> float | None:
    """`probe`, for the rows from `group_probe_rows`."""
    even, odd = (group.take(np.arange(start, len(code), 2)) for start in (0, 1))
    return probe(code[::2], even, code[1::2], odd)
