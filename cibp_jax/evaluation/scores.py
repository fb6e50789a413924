"""How good predictions are, with intervals that resample whole groups."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.conditioning import indicators
from cibp_jax.evaluation.findings import Estimate, Scores
from cibp_jax.evaluation.strata import as_groups, recorded, require_rows, rows_by_code

RESAMPLES = 400
_FEWEST_IN_CELL = 5
_BLOCK_NUMBERS = 2**18

Scorer = Callable[[np.ndarray], dict[str, np.ndarray]]  # (rows, draws) weights -> (draws,) for each score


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
    """
    weights = np.ones((len(label.values), 1))
    return {name: float(value[0]) for name, value in _scorer(label, predictions)(weights).items()}


def scores_with_intervals(
    label: Variable, predictions: Predictions, groups: Any = None, *, resamples: int = RESAMPLES, seed: int = 0
) -> Scores:
    """Each of `scores`, with a 95% percentile bootstrap over groups."""
    groups = as_groups(groups, len(label.values))
    scorer = _scorer(label, predictions)
    draws = [scorer(weights) for weights in _resampled(groups, resamples, seed)]
    return {
        name: _estimate(value[0], [draw[name] for draw in draws])
        for name, value in scorer(np.ones((len(groups), 1))).items()
    }


def paired_difference(
    label: Variable, first: Predictions, second: Predictions, groups: Any = None, *, seed: int = 0
) -> Estimate:
    """The `headline` score of `second` less that of `first` on the same rows, with its interval over groups."""
    groups = as_groups(groups, len(label.values))
    before, after = (_scorer(label, Predictions(predictions.values)) for predictions in (first, second))

    def difference(weights: np.ndarray) -> np.ndarray:
        return after(weights)[headline(label)] - before(weights)[headline(label)]

    draws = [difference(weights) for weights in _resampled(groups, RESAMPLES, seed)]
    return _estimate(difference(np.ones((len(groups), 1)))[0], draws)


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


def cell_accuracies(label: Variable, predictions: Predictions, strata: Variable) -> np.ndarray:
    """The accuracy in each (class × stratum) cell of five rows or more. A class with none keeps all its cells."""
    known = recorded(strata)
    if not len(known):
        return np.array([np.nan])
    cells = rows_by_code(label.values[known] * len(strata.levels or ()) + strata.values[known])
    correct = (predictions.values == label.values)[known]
    classes = label.values[known][[rows[0] for rows in cells]]
    large = np.array([len(rows) >= _FEWEST_IN_CELL for rows in cells])
    return np.array([correct[rows].mean() for rows in cells])[large | ~np.isin(classes, classes[large])]


def _resampled(groups: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of (rows, draws): how many times each row's group was drawn. One group alone gives none."""
    count = groups.max(initial=0) + 1
    rng = np.random.default_rng(seed)
    step = max(8, _BLOCK_NUMBERS // max(1, len(groups)))
    for start in range(0, resamples if count > 1 else 0, step):
        draws = min(step, resamples - start)
        picks = rng.integers(count, size=(count, draws)) * draws + np.arange(draws)
        yield np.bincount(picks.ravel(), minlength=count * draws).reshape(count, draws).astype(np.float64)[groups]


def _estimate(value: float, blocks: list[np.ndarray]) -> Estimate:
    draws = np.concatenate([np.zeros(0), *blocks])
    draws = draws[~np.isnan(draws)]
    low, high = np.quantile(draws, [0.025, 0.975]) if len(draws) else (np.nan, np.nan)
    return Estimate(float(value), float(low), float(high))


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.shape(top), otherwise, np.float64), where=bottom > 0)


def _scorer(label: Variable, predictions: Predictions) -> Scorer:
    require_rows(len(label.values), predictions=predictions.values)
    if label.levels is None:
        return _amount_scorer(label.values, predictions.values)
    return _class_scorer(label.values.astype(int), predictions, len(label.levels))


def _amount_scorer(truth: np.ndarray, predicted: np.ndarray) -> Scorer:
    error, shifted = predicted - truth, truth - truth[:1]
    terms = np.stack([np.abs(error), error**2, error, shifted, shifted**2])

    def score(weights: np.ndarray) -> dict[str, np.ndarray]:
        absolute, squared, signed, mean, mean_square = _ratio(terms @ weights, weights.sum(axis=0))
        r2 = 1 - _ratio(squared, mean_square - mean**2 - 1e-12 * mean_square)
        return {"mae": absolute, "rmse": np.sqrt(squared), "signed_error": signed, "r2": r2}

    return score


def _class_scorer(truth: np.ndarray, predictions: Predictions, classes: int) -> Scorer:
    predicted = predictions.values.astype(int)
    is_true, is_called = (indicators(codes, classes).T for codes in (truth, predicted))
    is_hit = is_true.multiply(truth == predicted).tocsr()
    reported = [1] if classes == 2 else list(range(classes))
    columns = predictions.probabilities
    areas = [] if columns is None else [_area_scorer(truth == k, columns[:, k]) for k in reported]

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


def _area_scorer(positive: np.ndarray, score: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The weighted area under the ROC curve. The rows are sorted once, for all draws."""
    positives = np.flatnonzero(positive)
    negatives = np.flatnonzero(~positive)
    # Each negative row falls in a slot: 2i just under the i-th distinct positive score, 2i + 1 level with it.
    distinct, rank = np.unique(score[positives], return_inverse=True)
    slots = np.full(len(score), 2 * len(distinct) + 1)  # The positives go in a spare one.
    slots[negatives] = sum(np.searchsorted(distinct, score[negatives], side) for side in ("left", "right"))
    in_slot = indicators(slots, 2 * len(distinct) + 2).T

    def area(weights: np.ndarray) -> np.ndarray:
        mass = (in_slot @ weights)[:-1]
        beaten = (np.cumsum(mass, axis=0) - mass / 2)[2 * rank + 1]
        return _ratio((weights[positives] * beaten).sum(axis=0), weights[positives].sum(axis=0) * mass.sum(axis=0))

    return area
