"""Closed-form stages that erase the confounders from a trained network's features, and refit its last layer."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import numpy as np
from jax import Array

from cibp_jax.nets.mlp import MLP
from cibp_jax.protocol import Batch, Held, Outputs, Problem, Rows, Step, Tree
from cibp_jax.statistics.erasure import Eraser, fit_leace
from cibp_jax.statistics.erasure_search import Search
from cibp_jax.statistics.linear_fit import fit_linear
from cibp_jax.training.criteria import balanced_criterion, validation_rows
from cibp_jax.training.pieces import ClosedFormHead, Network, Transform, feature_width
from cibp_jax.training.propensity import balanced_weights, training_propensity, with_gaps

_FIT_ROWS = 4096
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

    def fit(network: Network, model: Tree, held: Held) -> Tree:
        rows = held.train.sample(_FIT_ROWS)
        features = rows.map(network.evaluate, model)["features"]
        if not np.isfinite(features).all():
            return model
        eraser = fit_leace(features, with_gaps(rows), rows.y if within_label else None)
        return refitted(network, _with_eraser(model, eraser), rows, np.ones(len(rows)), problem)

    return ClosedFormHead(fit, at_every_validation=True)


def held_out_eraser(problem: Problem) -> ClosedFormHead:
    """Fitted on held-out rows, since a network that knows its training rows by heart hides the dependence there."""

    def fit(network: Network, model: Tree, held: Held) -> Tree:
        rows = validation_rows(held)
        found = rows.map(network.evaluate, model)
        scores, search = (Search(found[name], with_gaps(rows), rows.y, rows.groups) for name in ("scores", "features"))
        if not len(scores.shifts()) or not len(patterns := search.shifts()):
            return model
        train = held.train.sample(_FIT_ROWS)
        erased = _with_eraser(model, search.eraser(patterns))
        weights = balanced_weights(train, problem, training_propensity(held, problem))
        candidates = model, erased, refitted(network, erased, train, weights, problem)
        return min(
            candidates,
            key=lambda each: balanced_criterion(rows.map(network.evaluate, each), held, problem)["criterion"],
        )

    return ClosedFormHead(fit)


def refitted(network: Network, model: Tree, rows: Rows, weights: np.ndarray, problem: Problem) -> Tree:
    """`model` with the last layer that is best on the weighted `rows`."""
    hidden = rows.map(_last_hidden(network), model)["hidden"].astype(np.float64)
    ridge = _RIDGE * weights.sum() * hidden.var(0).mean() + 1e-9
    kernel, bias = fit_linear(hidden, rows.y, problem.outputs, weights, ridge)
    output = {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
    return {**model, "params": {**model["params"], "head": {**model["params"]["head"], "output": output}}}


def _with_eraser(model: Tree, eraser: Eraser) -> Tree:
    return {**model, "feature_eraser": eraser.padded(len(model["feature_eraser"]["patterns"]))._asdict()}


@functools.lru_cache(maxsize=8)  # `Rows.map` compiles once for each function.
def _last_hidden(network: Network) -> Callable[[Tree, Batch], Outputs]:
    def hidden(model: Tree, batch: Batch) -> Outputs:
        layers = model["params"]["head"].get("hidden", {})
        widths = [len(layers[f"Dense_{index}"]["bias"]) for index in range(len(layers))]
        return {"hidden": MLP(widths, nn.tanh).apply({"params": layers}, network.features(model, batch, None)[0])}

    return hidden
