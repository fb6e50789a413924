"""How many runs fit in memory at once."""

import math

import jax
import numpy as np

from cibp_jax.engine.placement import device_groups, on_cpu
from cibp_jax.engine.plan import Run
from cibp_jax.engine.task import Task
from cibp_jax.protocol import Step, Tree

_USABLE_SHARE = 0.7
_STATE_COPIES = 4  # The state, its update, the best model, and a checkpoint on its way out.
_MAX_WAVE = 512  # Each run of a wave holds a TensorBoard file open.


def wave_size(task: Task, runs: list[Run]) -> int:
    """The fewest equal waves that fit. Equal waves share one compilation."""
    if task.options.wave:
        return task.options.wave
    groups = device_groups(task.options.data_parallel)
    if len(runs) <= groups:
        return len(runs)
    free = _USABLE_SHARE * task.device_bytes - (0 if task.streams else task.dataset.inputs.nbytes)
    fitting = min(groups * max(1, int(free // _run_bytes(task, runs[0]))), _MAX_WAVE)
    return math.ceil(len(runs) / math.ceil(len(runs) / fitting))


def _run_bytes(task: Task, run: Run) -> int:
    """An upper estimate, from shapes alone."""
    key, context = jax.random.key(0), task.prepared(run).context
    state = jax.eval_shape(task.init, key, context)
    rows = {name: size // task.options.data_parallel for name, size in task.method.batches.items()}
    row_bytes = _bytes(task.stored.take(0)) if task.streams else 4
    total = _STATE_COPIES * _bytes(state) + 3 * task.schedule.chunk * sum(rows.values()) * row_bytes
    if on_cpu():  # A core holds one run's activations at a time.
        return total
    batches = {name: task.rows(run).scaling.batch(task.stored.take(np.zeros(n, int))) for name, n in rows.items()}
    traced = jax.make_jaxpr(task.method.step)(state, batches, Step(np.int32(0), key, task.tuning(run), context, None))  # type: ignore[arg-type]
    # Fusion and reuse keep well under half of a step's intermediate values alive at once.
    return total + _bytes([value.aval for equation in traced.eqns for value in equation.outvars]) // 2


def _bytes(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
