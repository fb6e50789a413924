"""Which features of a table move a model's prediction, in which direction, and whether its folds agree."""

from collections.abc import Sequence

import numpy as np

from cibp_jax.evaluation.records import Record

MOST_LISTED = 2000


class Importance(Record):
    """The mean slope of the prediction along one feature, for each standard deviation of its training values.

    The prediction is the amount, the log-odds of the second of two classes, or one class's logit less the mean logit.
    """

    feature: str
    towards: str | None  # The class that a positive effect speaks for.
    effect: float  # The mean over the models.
    low: float  # The least and the greatest among them.
    high: float
    same_sign: int  # How many of the models agree with the mean in sign,
    models: int  # out of these: one for each fold, or for each seed of a single fold.


def mean_slopes(gradients: np.ndarray, probabilities: np.ndarray | None) -> np.ndarray:
    """(targets, features), from `Trained.input_gradients`, which are those of each row's likeliest class.

    >>> mean_slopes(np.array([[0.5], [-0.5]]), np.array([[0.2, 0.8], [0.7, 0.3]])).tolist()
    [[1.0]]
    """
    if probabilities is None:
        return gradients.mean(0, float, keepdims=True)
    is_top = np.eye(probabilities.shape[1])[probabilities.argmax(1)]
    if is_top.shape[1] == 2:  # The margin over the mean of two logits is half the log-odds.
        return 2 * (is_top @ [-1, 1])[None] @ gradients / len(gradients)
    return is_top.T @ gradients / np.maximum(is_top.sum(0), 1)[:, None]


def rank_features(slopes: np.ndarray, features: Sequence[str], classes: Sequence[str] | None) -> list[Importance]:
    """Largest first. `slopes` is (models, targets, features), with one target unless there are over two classes."""
    towards = classes[-slopes.shape[1] :] if classes else [None]
    mean = slopes.mean(0)
    order = np.argsort(-np.abs(mean), axis=None, kind="stable")[:MOST_LISTED]
    ranked = []
    for target, column in zip(*np.unravel_index(order, mean.shape), strict=True):
        each, effect = slopes[:, target, column], mean[target, column]
        agreeing = int(np.sum(each * effect > 0))
        ranked.append(
            Importance(features[column], towards[target], effect, each.min(), each.max(), agreeing, len(each))
        )
    return ranked
