"""Takes the confounders' own patterns out of the inputs, before a network can learn the rare rows by heart."""

import math

import numpy as np
from jax import Array

from cibp_jax.core.erasure import Eraser, label_design, residuals
from cibp_jax.core.erasure_search import Search, unrecorded
from cibp_jax.methods.parts.erased import with_gaps
from cibp_jax.protocol import Problem, Rows, Tree

_ROWS, _VALUES = 8192, 2**24
_RANK, _STORED_VALUES = 16, 2**21
_AFFORDABLE = 0.25  # Of the label's linear signal. Beyond it, removal is left to the penalty, whose strength is swept.
# A confounder that changes the variance in more directions, as colour does, stays visible whatever few are erased.
_MOST_SPREADS = 8
_TIED = 3.0  # Standard errors.


def fit(rows: Rows | None, problem: Problem) -> Tree:
    """{"keep": 0/1 for each input value, "eraser": …}. With no `rows`, or vast inputs, it changes nothing."""
    width = math.prod(problem.spec.shape)
    rank = max(1, min(_RANK + problem.confounder_columns, width // 2, _STORED_VALUES // width))
    keep, eraser = np.ones(width, np.float32), Eraser.identity(width)
    if rows is not None and width <= _STORED_VALUES:
        rows = rows.sample(int(np.clip(_VALUES // width, 64, _ROWS)))
        if (c := _tied(rows, problem)).size:
            x = rows.inputs().reshape(len(rows), width)
            keep[unrecorded(x, c, rows.y, rows.groups)] = 0
            search = Search(x * keep, c, rows.y, rows.groups)
            if len(spreads := search.spreads()) <= _MOST_SPREADS:
                patterns = np.vstack([spreads, search.shifts()])[: 2 * rank]
                eraser = search.eraser(search.affordable(patterns, _AFFORDABLE)[:rank])
    return {"keep": keep, "eraser": eraser.padded(rank)._asdict()}


def apply(fitted: Tree, x: Array) -> Array:
    return Eraser(**fitted["eraser"])(x.reshape(len(x), -1) * fitted["keep"]).reshape(x.shape)


def _tied(rows: Rows, problem: Problem) -> np.ndarray:
    """The columns of the confounders that go with the label. The others offer no shortcut, so erasing only costs."""
    c, design = with_gaps(rows), label_design(rows.y)
    total, within = ((residuals(c, each) ** 2).sum(0) for each in (np.ones((len(c), 1)), design))
    # Under independence each column's statistic is about χ², with the groups as the observations.
    statistics = (total - within) / np.maximum(total, 1e-12) * len(np.unique(rows.groups)) * rows.c_known.mean(0)
    tied = np.zeros(c.shape[1], bool)
    for start, stop in ((confounder.start, confounder.stop) for confounder in problem.confounders):
        freedom = (design.shape[1] - 1) * max(1, stop - start - 1)
        statistic = statistics[start:stop].mean() * max(1, stop - start - 1)
        tied[start:stop] = statistic > freedom + _TIED * math.sqrt(2 * freedom)
    return c[:, tied]
