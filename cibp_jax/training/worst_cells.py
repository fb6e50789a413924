"""The pieces of group DRO: cells of label × confounders, and an adversary that weights the worst of them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.core.batch_axis import batch_mean, whole_batch
from cibp_jax.protocol import Batch, Held, Prepared, Problem, Rows, State, Step, Tree
from cibp_jax.training.pieces import Forward, Game, Learner, Loss, Sampler, Terms, task_losses

_BANDS = 3  # An amount is cut into this many, of equal count.
_MOST_CELLS = 2**14  # Further cells share their numbers. So many hold a few rows each, and differ only by chance.
_ASCENT = 0.01  # The step size of the cells' log weights, as in the paper.


class Cells(NamedTuple):
    """Numbers each row's cell. A missing confounder is a level of its own. Works in NumPy and inside `jit`."""

    label_edges: Any  # (bands − 1,)
    confounder_edges: Any  # (confounder columns, bands − 1)

    @classmethod
    def of(cls, rows: Rows) -> Cells:
        def edges(values: np.ndarray) -> np.ndarray:
            return np.quantile(values if len(values) else [0], np.arange(1, _BANDS) / _BANDS).astype(np.float32)

        columns = zip(rows.c.T, rows.c_known.T > 0, strict=True)
        return cls(edges(rows.y), np.stack([edges(column[known]) for column, known in columns]))

    def numbers(self, rows: Rows | Batch, problem: Problem) -> Any:
        """(rows,) integers below `cell_count`."""
        xp = rows.c.__array_namespace__()
        numbers = rows.y if problem.classes else (rows.y[:, None] > self.label_edges).sum(1)
        for confounder, levels in zip(problem.confounders, _levels(problem), strict=True):
            own, edges = rows.c[:, confounder.start : confounder.stop], self.confounder_edges[confounder.start]
            level = own.argmax(1) if confounder.levels else (own > edges).sum(1)
            numbers = (numbers * levels + xp.where(rows.c_known[:, confounder.start] > 0, level + 1, 0)) % _MOST_CELLS
        return numbers


def cell_count(problem: Problem) -> int:
    return min(len(problem.classes or range(_BANDS)) * math.prod(_levels(problem)), _MOST_CELLS)


def cell_sampler(problem: Problem) -> Sampler:
    """Batches that draw from every cell equally often."""

    def prepare(held: Held) -> Prepared:
        cells = Cells.of(held.train)
        numbers = cells.numbers(held.train, problem)
        sizes = np.bincount(numbers, minlength=cell_count(problem))
        chances = 1 / sizes[numbers]
        return Prepared({"task": chances / chances.sum()}, {"cells": cells, "cell_sizes": sizes.astype(np.float32)})

    return Sampler("task", None, prepare)


def cell_loss(problem: Problem) -> Loss:
    """The loss under the cells' weights, which `worst_cell_game` puts in the step's context."""

    def value(forward: Forward) -> Array:
        batch, step = forward.batch, forward.step
        logs = step.context["cell_log_weights"][step.context["cells"].numbers(batch, problem)]
        weights = jnp.exp(logs - whole_batch(logs, step.axis_name).max())
        return jnp.mean(weights * _row_losses(forward.scores, batch, problem)) / batch_mean(weights, step.axis_name)

    return Loss(value)


def worst_cell_game(problem: Problem) -> Game:
    """After each update, every cell's weight grows exponentially with its loss."""

    def init(learner: Learner, key: Array, context: Tree) -> State:
        model, task = learner.init(key, context)
        return State(model, {"task": task, "cell_log_weights": jnp.zeros(cell_count(problem))})

    def step(learner: Learner, state: State, batches: Mapping[str, Batch], step: Step) -> tuple[State, Terms]:
        batch, logs, sizes = batches["task"], state.optimizer["cell_log_weights"], step.context["cell_sizes"]
        found = learner.gradients(
            state.model, batches, step._replace(context={**step.context, "cell_log_weights": logs})
        )
        model, task = learner.update(State(state.model, state.optimizer["task"]), found.grads, found.stats, step)
        local = _row_losses(found.scores, batch, problem), step.context["cells"].numbers(batch, problem)
        losses, numbers = whole_batch(local, step.axis_name)
        # Divided by the rows that a cell expects, and not by those that it has, since a batch may miss most cells.
        means = jax.ops.segment_sum(losses, numbers, len(sizes)) * (sizes > 0).sum() / len(losses)
        logs += _ASCENT * (sizes > 0) * (means + step.tuning["lam"] * jax.lax.rsqrt(jnp.maximum(sizes, 1)))
        return State(model, {"task": task, "cell_log_weights": logs - logs.max()}), found.terms

    return Game(init, step)


def _row_losses(scores: Array, batch: Batch, problem: Problem) -> Array:
    """The classes count equally here, so their shares are left in the scores, where `Problem.decide` expects them."""
    return task_losses(scores - np.log(problem.class_shares or 1.0).astype(np.float32), batch.y)


def _levels(problem: Problem) -> list[int]:
    return [1 + len(confounder.levels or range(_BANDS)) for confounder in problem.confounders]
