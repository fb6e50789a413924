"""Closed-form stages that refit a trained network's last layer, on erased features or on balanced rows."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import flax.linen as nn
import numpy as np
from jax import Array

from cibp_jax.nets.mlp import MLP
from cibp_jax.protocol import Batch, Held, Outputs, Problem, Rows, Step, Tree
from cibp_jax.statistics.erasure import Eraser, fit_leace
from cibp_jax.statistics.linear_fit import fit_linear
from cibp_jax.training.criteria import validation_rows
from cibp_jax.training.pieces import ClosedFormHead, Network, Transform, feature_width
from cibp_jax.training.propensity import balanced_weights, training_propensity, with_gaps

_FIT_ROWS = 4096
_FOLDS = 3
_RIDGE = 0.01  # For each row, on features of unit mean variance.


def feature_eraser(problem: Problem) -> Transform:
    """model["feature_eraser"] stands between the features and the head. It is the identity until a stage fits it."""

    def wrap(network: Network) -> Network:
        def init(key: Array, context: Tree) -> Tree:
            model = network.init(key, context)
            width = feature_width(network, model, problem)
            return {**model, "feature_eraser": Eraser.identity(width, min(width, problem.confounder_columns))._asdict()}

        def features(model: Tree, batch: Batch, step: Step | None) -> tuple[Array, Tree]:
            found, stats = network.features(model, batch, step)
            return (Eraser(**model["feature_eraser"])(found) if step is None else found), stats

        return dataclasses.replace(network, init=init, features=features)

    return Transform(wrap)


def leace_head(problem: Problem, within_label: bool) -> ClosedFormHead:
    """LEACE on the training rows' features. It needs `feature_eraser`, and is validated as it would be delivered."""

    def fit(network: Network, model: Tree, held: Held, tuning: Mapping[str, float]) -> Tree:
        rows = held.train.sample(_FIT_ROWS)
        features = rows.map(network.evaluate, model)["features"]
        if not np.isfinite(features).all():
            return model
        eraser = fit_leace(features, with_gaps(rows), rows.y if within_label else None)
        model = {**model, "feature_eraser": eraser.padded(len(model["feature_eraser"]["patterns"]))._asdict()}
        return _with_last_layer(model, *_last_layer(_hidden(network, model, rows), rows.y, np.ones(len(rows)), problem))

    return ClosedFormHead(fit)


def reweighted_head(problem: Problem) -> ClosedFormHead:
    """The last layer, refitted on the validation rows under balancing weights. λ scales its ridge."""

    def examples(network: Network, model: Tree, held: Held) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = validation_rows(held)
        return (
            _hidden(network, model, rows),
            rows.y,
            balanced_weights(rows, problem, training_propensity(held, problem)),
        )

    def fit(network: Network, model: Tree, held: Held, tuning: Mapping[str, float]) -> Tree:
        return _with_last_layer(model, *_last_layer(*examples(network, model, held), problem, tuning["lam"]))

    def held_out_scores(network: Network, model: Tree, held: Held, tuning: Mapping[str, float]) -> np.ndarray:
        hidden, y, weights = examples(network, model, held)
        scores, groups = (
            np.zeros((len(y), problem.outputs)),
            np.unique(validation_rows(held).groups, return_inverse=True)[1],
        )
        if not np.isfinite(hidden).all():
            return scores + np.nan
        folds = (groups if groups.any() else np.arange(len(y))) % _FOLDS
        for left_out in (folds == fold for fold in np.unique(folds) if folds.any()):
            kernel, bias = _last_layer(hidden[~left_out], y[~left_out], weights[~left_out], problem, tuning["lam"])
            scores[left_out] = hidden[left_out] @ kernel + bias
        return scores

    return ClosedFormHead(fit, held_out_scores)


def _last_layer(
    hidden: np.ndarray, y: np.ndarray, weights: np.ndarray, problem: Problem, strength: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    ridge = strength * _RIDGE * weights.sum() * hidden.var(0).mean() + 1e-9
    return fit_linear(hidden, y, problem.outputs, weights, ridge)


def _with_last_layer(model: Tree, kernel: np.ndarray, bias: np.ndarray) -> Tree:
    output = {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
    return {**model, "params": {**model["params"], "head": {**model["params"]["head"], "output": output}}}


def _hidden(network: Network, model: Tree, rows: Rows) -> np.ndarray:
    """What the last layer reads."""
    return rows.map(_last_hidden(network), model)["hidden"].astype(np.float64)


@functools.lru_cache(maxsize=8)  # `Rows.map` compiles once for each function.
def _last_hidden(network: Network) -> Callable[[Tree, Batch], Outputs]:
    def hidden(model: Tree, batch: Batch) -> Outputs:
        layers = model["params"]["head"].get("hidden", {})
        widths = [len(layers[f"Dense_{index}"]["bias"]) for index in range(len(layers))]
        return {"hidden": MLP(widths, nn.tanh).apply({"params": layers}, network.features(model, batch, None)[0])}

    return hidden
