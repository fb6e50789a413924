"""Takes the confounders' own patterns out of the inputs, before a network can learn the rare rows by heart."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.core.batch_axis import own_rows, whole_batch
from cibp_jax.protocol import Batch, Held, Prepared, Problem, Rows, Step, Tree
from cibp_jax.statistics.erasure import Eraser, label_design, residuals
from cibp_jax.statistics.erasure_search import Search, unrecorded
from cibp_jax.training.pieces import Network, Transform
from cibp_jax.training.propensity import with_gaps

_ROWS, _VALUES = 8192, 2**24
_RANK, _STORED_VALUES = 16, 2**21
_AFFORDABLE = 0.25  # Of the label's linear signal. Beyond it, removal is left to the penalty, whose strength is swept.
# A confounder that changes the variance in more directions, as colour does, stays visible whatever few are erased.
_MOST_SPREADS = 8
_WIDEST_GAIN = math.log(10)  # So that one wild value of a confounder cannot swamp a batch.
_CLEAR = 3.0  # Standard errors.


def input_eraser(problem: Problem, enabled: bool) -> Transform:
    """model["inputs"] holds an eraser that is fitted before training."""

    def prepare(held: Held) -> Prepared:
        inputs, gains = held.once("input eraser", lambda: fit(held.train if enabled else None, problem))
        return Prepared(context={"inputs": inputs, "gains": gains})

    def wrap(network: Network) -> Network:
        def init(key: Array, context: Tree) -> Tree:
            return {**network.init(key, context), "inputs": context["inputs"]}

        def features(model: Tree, batch: Batch, step: Step | None) -> tuple[Array, Tree]:
            if step is not None:
                batch = with_other_gains(step.context["gains"], batch, step.axis_name)
            return network.features(model, batch._replace(x=apply(model["inputs"], batch.x)), step)

        return dataclasses.replace(network, init=init, features=features)

    return Transform(wrap, prepare)


def fit(rows: Rows | None, problem: Problem) -> tuple[Tree, np.ndarray]:
    """What `apply` and `with_other_gains` need. With no `rows`, or vast inputs, they change nothing."""
    width = math.prod(problem.spec.shape)
    rank = max(1, min(_RANK + problem.confounder_columns, width // 2, _STORED_VALUES // width))
    keep, eraser = np.ones(width, np.float32), Eraser.identity(width)
    gains = np.zeros(problem.confounder_columns, np.float32)
    if rows is not None and width <= _STORED_VALUES:
        rows = rows.sample(int(np.clip(_VALUES // width, 64, _ROWS)))
        if (associated := _associated(rows, problem)).any():
            x, c = rows.inputs().reshape(len(rows), width), with_gaps(rows)[:, associated]
            keep[unrecorded(x, c, rows.y, rows.groups)] = 0
            search = Search(x * keep, c, rows.y, rows.groups)
            spreads = search.spreads()
            gains[associated] = search.gains(spreads if len(spreads) <= _MOST_SPREADS else spreads[:0])
            if gains.any():  # Left in, it would pass for a pattern: the mean input, which is real signal.
                logs = rows.c @ gains
                search = Search(_scaled(search.x, logs.mean() - logs), c, rows.y, rows.groups)
                spreads = search.spreads()
            if len(spreads) <= _MOST_SPREADS:
                patterns = np.vstack([spreads, search.shifts()])[: 2 * rank]
                eraser = search.eraser(search.affordable(patterns, _AFFORDABLE)[:rank])
    return {"keep": keep, "eraser": eraser.padded(rank)._asdict()}, gains


def apply(fitted: Tree, x: Array) -> Array:
    return Eraser(**fitted["eraser"])(x.reshape(len(x), -1) * fitted["keep"]).reshape(x.shape)


def with_other_gains(gains: Array, batch: Batch, axis_name: str | None) -> Batch:
    """Gives each row its neighbour's gain, which then says nothing of the label.

    A gain cannot be divided out at prediction time, where the confounders are unknown.
    """
    own = batch.c @ gains
    other = own_rows(lambda _: jnp.roll(whole_batch(own, axis_name), 1), own.shape, axis_name)
    return batch._replace(x=_scaled(batch.x, other - own))


def _scaled(x: Any, logs: Any) -> Any:
    factors = x.__array_namespace__().exp(logs.clip(-_WIDEST_GAIN, _WIDEST_GAIN))
    return x * factors.reshape(-1, *[1] * (x.ndim - 1))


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
