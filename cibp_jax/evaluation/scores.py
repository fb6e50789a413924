"""How good predictions are, with intervals that resample whole groups.

Every score is a function of a few sums over rows. The sums are taken once for each group, so that all the resamples
together cost one small matrix product. Calling scikit-learn for each is a hundred times slower.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.delong import placements
from cibp_jax.evaluation.findings import Estimate, Scores
from cibp_jax.evaluation.strata import as_groups, bundled, recorded, require_rows

RESAMPLES = 400
_MOST_UNITS = 1000  # More groups are resampled in bundles.

Scorer = Callable[[np.ndarray], dict[str, np.ndarray]]  # (units, draws) weights -> (draws,) for each score


class Predictions(NamedTuple):
    values: np.ndarray  # (rows,) index into the label's levels, or the amount
    probabilities: np.ndarray | None = None  # (rows, classes). Any score that rises with the class will do.

    def take(self, rows: np.ndarray) -> Predictions:
        return Predictions(self.values[rows], None if self.probabilities is None else self.probabilities[rows])


class Cells(NamedTuple):
    """Accuracy over the (class × stratum) cells that have rows."""

    mean: float
    worst: float
    worst_rows: int  # In the worst cell. With few, its accuracy is rough.


def headline(label: Variable) -> str:
    """The score that stands for the rest."""
    return "balanced_accuracy" if label.categorical else "mae"


def scores(label: Variable, predictions: Predictions) -> dict[str, float]:
    """Accuracy, balanced accuracy, precision, recall, F1 and AUC; or MAE, RMSE, mean signed error and R².

    With two classes, precision, recall and F1 are those of the second. With more, they and the one-against-the-rest AUC
    are means over the classes that occur. A score that these rows do not define is NaN.

    >>> label = Variable("y", np.array([0.0, 0.0, 0.0, 1.0]), ("well", "ill"))
    >>> scores(label, Predictions(np.zeros(4)))["balanced_accuracy"]
    0.5
    """
    scorer = _scorer(label, predictions, np.zeros(len(label.values), int))
    return {name: float(value[0]) for name, value in scorer(np.ones((1, 1))).items()}


def scores_with_intervals(
    label: Variable, predictions: Predictions, groups: Any = None, *, resamples: int = RESAMPLES, seed: int = 0
) -> Scores:
    """Each of `scores`, with a 95% percentile bootstrap interval over `groups`, which has an ID for each row."""
    units, weights = _resampled(as_groups(groups, len(label.values)), resamples, seed)
    return {name: _estimate(values) for name, values in _scorer(label, predictions, units)(weights).items()}


def paired_difference(
    label: Variable, first: Predictions, second: Predictions, groups: Any = None, *, seed: int = 0
) -> Estimate:
    """The `headline` score of `second` less that of `first` on the same rows, with its interval over groups."""
    units, weights = _resampled(as_groups(groups, len(label.values)), RESAMPLES, seed)
    before, after = (_scorer(label, Predictions(each.values), units)(weights) for each in (first, second))
    return _estimate(after[headline(label)] - before[headline(label)])


def cell_scores(label: Variable, predictions: Predictions, strata: Variable) -> Cells:
    """The mean and worst accuracy over classes × strata. Every cell counts: a shortcut fails in the smallest ones."""
    known = recorded(strata)
    if not len(known):
        return Cells(np.nan, np.nan, 0)
    cells = np.unique(label.values[known] * len(strata.levels or ()) + strata.values[known], return_inverse=True)[1]
    sizes = np.bincount(cells)
    accuracies = np.bincount(cells, (predictions.values == label.values)[known]) / sizes
    worst = accuracies.min()
    return Cells(float(accuracies.mean()), float(worst), int(sizes[accuracies == worst].max()))


def _resampled(groups: np.ndarray, resamples: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's unit, and (units, 1 + draws) times that each is drawn. The first column is the data as they are."""
    rng = np.random.default_rng(seed)
    units = bundled(groups, _MOST_UNITS, rng)
    count = units.max(initial=0) + 1
    draws = resamples if count > 1 else 0
    picks = rng.integers(count, size=(count, draws)) * draws + np.arange(draws)
    drawn = np.bincount(picks.ravel(), minlength=count * draws).reshape(count, draws)
    return units, np.hstack([np.ones((count, 1)), drawn])


def _estimate(values: np.ndarray) -> Estimate:
    draws = values[1:][~np.isnan(values[1:])]
    return Estimate(float(values[0]), *(np.quantile(draws, [0.025, 0.975]).tolist() if len(draws) else ()))


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.shape(top), otherwise, np.float64), where=bottom > 0)


def _sums(units: np.ndarray, *terms: np.ndarray) -> np.ndarray:
    """(terms, units): the sum of each (rows,) term in each unit."""
    return np.stack([np.bincount(units, term, minlength=1) for term in terms])


def _scorer(label: Variable, predictions: Predictions, units: np.ndarray) -> Scorer:
    require_rows(len(label.values), predictions=predictions.values)
    if label.levels is None:
        return _amount_scorer(label.values, predictions.values, units)
    return _class_scorer(label.values.astype(int), predictions, len(label.levels), units)


def _amount_scorer(truth: np.ndarray, predicted: np.ndarray, units: np.ndarray) -> Scorer:
    error, shifted = predicted - truth, truth - truth[:1]
    sizes, terms = _sums(units, np.ones(len(units))), _sums(units, np.abs(error), error**2, error, shifted, shifted**2)

    def score(weights: np.ndarray) -> dict[str, np.ndarray]:
        absolute, squared, signed, mean, mean_square = _ratio(terms @ weights, sizes @ weights)
        r2 = 1 - _ratio(squared, mean_square - mean**2 - 1e-12 * mean_square)
        return {"mae": absolute, "rmse": np.sqrt(squared), "signed_error": signed, "r2": r2}

    return score


def _class_scorer(truth: np.ndarray, predictions: Predictions, classes: int, units: np.ndarray) -> Scorer:
    predicted, count = predictions.values.astype(int), units.max(initial=0) + 1
    is_true, is_called, is_hit = (
        np.bincount(codes * count + units, counted, classes * count).reshape(classes, count)
        for codes, counted in ((truth, None), (predicted, None), (truth, truth == predicted))
    )
    reported = [1] if classes == 2 else list(range(classes))
    columns = predictions.probabilities
    areas = [] if columns is None else [_area_scorer(truth == k, columns[:, k], units) for k in reported]

    def score(weights: np.ndarray) -> dict[str, np.ndarray]:
        true, called, hits = is_true @ weights, is_called @ weights, is_hit @ weights
        occurs = true > 0

        def mean(by_class: np.ndarray) -> np.ndarray:
            return _ratio(np.where(occurs[reported], by_class, 0).sum(axis=0), occurs[reported].sum(axis=0))

        recall = _ratio(hits, true, 0)
        result = {
            "accuracy": _ratio(hits.sum(axis=0), true.sum(axis=0)),
            "balanced_accuracy": _ratio(recall.sum(axis=0), occurs.sum(axis=0) * (occurs.sum(axis=0) > 1)),
            "precision": mean(_ratio(hits, called, 0)[reported]),
            "recall": mean(recall[reported]),
            "f1": mean(_ratio(2 * hits, true + called, 0)[reported]),
        }
        return result | ({"auc": mean(np.stack([area(weights) for area in areas]))} if areas else {})

    return score


def _area_scorer(positive: np.ndarray, score: np.ndarray, units: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The area under the ROC curve. Resamples move it by each row's influence, as in DeLong's variance."""
    placed = placements(score, positive)
    sums, sizes = _sums(units, placed * positive, placed * ~positive), _sums(units, positive, ~positive)
    whole = _ratio(sums[0].sum(), sizes[0].sum())
    return lambda weights: np.clip(_ratio(sums @ weights, sizes @ weights).sum(axis=0) - whole, 0, 1)
