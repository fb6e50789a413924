"""ROC and calibration curves of held-out predictions, overall and in each stratum of a confounder."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cibp_jax.data.dataset import Variable
from cibp_jax.evaluation.audit import strata_of
from cibp_jax.evaluation.records import Record
from cibp_jax.evaluation.scores import Predictions
from cibp_jax.evaluation.strata import rows_by_level

_MOST_STRATA = 6
_MOST_POINTS = 100
_MOST_BINS = 10
_ROWS_IN_BIN = 40


class Curves(Record):
    """With over two classes, the ROC pools each class against the rest, and calibration is of the likeliest class."""

    confounder: str | None  # None for all rows.
    stratum: str
    rows: int
    auc: float  # NaN, with no ROC, for an amount or for rows of one class.
    false_positive_rate: list[float]
    true_positive_rate: list[float]
    predicted: list[float]  # The mean probability or amount, in bins of equal count,
    observed: list[float]  # and the share of true cases or the mean label in each.


def curves(label: Variable, predictions: Predictions, confounders: Sequence[Variable]) -> list[Curves]:
    """For all rows, then for the six largest strata of each confounder."""
    found = [_curves(None, "all rows", label, predictions)]
    for strata in map(strata_of, confounders):
        parts = dict(rows_by_level(strata))
        largest = sorted(parts, key=lambda name: -len(parts[name]))[:_MOST_STRATA]
        shown = {name: rows for name, rows in parts.items() if name in largest}
        found += [_curves(strata.name, name, label.take(rows), predictions.take(rows)) for name, rows in shown.items()]
    return found


def _curves(confounder: str | None, stratum: str, label: Variable, predictions: Predictions) -> Curves:
    from sklearn.metrics import auc, roc_curve

    predicted, observed, area, roc = predictions.values, label.values, np.nan, np.zeros((2, 0))
    if (scores := predictions.probabilities) is not None:
        truth = label.values[:, None] == np.arange(scores.shape[1])
        if scores.shape[1] == 2:
            scores, truth = scores[:, 1:], truth[:, 1:]
        predicted, observed = scores.max(1), truth[np.arange(len(truth)), scores.argmax(1)]
        if truth.any() and not truth.all():
            roc = np.array(roc_curve(truth.ravel(), scores.ravel())[:2])
            area = auc(*roc)
            roc = roc[:, np.unique(np.linspace(0, roc.shape[1] - 1, _MOST_POINTS).round().astype(int))]
    count = np.clip(len(predicted) // _ROWS_IN_BIN, 1, _MOST_BINS)
    bins = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    means = pd.DataFrame(np.column_stack([predicted, observed])).groupby(bins).mean()
    false_rate, true_rate = roc.round(4).tolist()
    return Curves(
        confounder, stratum, len(predicted), area, false_rate, true_rate, means[0].tolist(), means[1].tolist()
    )
