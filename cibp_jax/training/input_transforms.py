"""Takes the confounders' own patterns out of the inputs, before a network can learn the rare rows by heart."""

import dataclasses
import math

import numpy as np
from jax import Array

from cibp_jax.protocol import Batch, Held, Prepared, Problem, Rows, Step, Tree
from cibp_jax.statistics.erasure import Eraser, label_design, residuals
from cibp_jax.statistics.erasure_search import Search
from cibp_jax.training.picture_transforms import colors_are_confounded
from cibp_jax.training.pieces import Network, Transform
from cibp_jax.training.propensity import with_gaps

_ROWS, _VALUES = 8192, 2**24
_STORED_VALUES = 2**21
_AFFORDABLE = 0.25  # Of the label's linear signal. Beyond it, removal is left to the penalty, whose strength is swept.
_CLEAR = 3.0  # Standard errors.


def input_eraser(problem: Problem, yields_to_color_swap: bool) -> Transform:
    """model["inputs"] holds an eraser that is fitted before training."""

    def prepare(held: Held) -> Prepared:
        rows = None if yields_to_color_swap and colors_are_confounded(held, problem) else held.train
        return Prepared(context={"inputs": held.once("input eraser", lambda: fit(rows, problem))})

    def wrap(network: Network) -> Network:
        def init(key: Array, context: Tree) -> Tree:
            return {**network.init(key, context), "inputs": context["inputs"]}

        def features(model: Tree, batch: Batch, step: Step | None) -> tuple[Array, Tree]:
            return network.features(model, batch._replace(x=apply(model["inputs"], batch.x)), step)

        return dataclasses.replace(network, init=init, features=features)

    return Transform(wrap, prepare)


def fit(rows: Rows | None, problem: Problem) -> Tree:
    """What `apply` needs. With no `rows`, or vast inputs, it changes nothing."""
    width = math.prod(problem.spec.shape)
    rank = max(1, min(problem.confounder_columns, width // 2, _STORED_VALUES // width))
    eraser = Eraser.identity(width)
    if rows is not None and width <= _STORED_VALUES:
        rows = rows.sample(int(np.clip(_VALUES // width, 64, _ROWS)))
        if (associated := _associated(rows, problem)).any():
            x, c = rows.inputs().reshape(len(rows), width), with_gaps(rows)[:, associated]
            search = Search(x, c, rows.y, rows.groups)
            eraser = search.eraser(search.affordable(search.shifts()[: 2 * rank], _AFFORDABLE)[:rank])
    return {"eraser": eraser.padded(rank)._asdict()}


def apply(fitted: Tree, x: Array) -> Array:
    """Models of workdir format 1 also zero the values that they do not "keep"."""
    return Eraser(**fitted["eraser"])(x.reshape(len(x), -1) * fitted.get("keep", 1)).reshape(x.shape)


def _associated(rows: Rows, problem: Problem) -> np.ndarray:
    """Which columns' confounders go with the label. The others offer no shortcut, so erasing only costs."""
    c, design = with_gaps(rows), label_design(rows.y)
    total, within = ((residuals(c, each) ** 2).sum(0) for each in (np.ones((len(c), 1)), design))
    # Under independence each column's statistic is about χ², with the groups as the observations.
    statistics = (total - within) / np.maximum(total, 1e-12) * len(np.unique(rows.groups)) * rows.c_known.mean(0)
    associated = np.zeros(c.shape[1], bool)
    for start, stop in ((confounder.start, confounder.stop) for confounder in problem.confounders):
        freedom = (design.shape[1] - 1) * max(1, stop - start - 1)
        statistic = statistics[start:stop].mean() * max(1, stop - start - 1)
        associated[start:stop] = statistic > freedom + _CLEAR * math.sqrt(2 * freedom)
    return associated
