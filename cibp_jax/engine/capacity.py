"""How many runs fit in memory at once."""

import math

import jax
import numpy as np

from cibp_jax.core.backend import on_cpu
from cibp_jax.engine import runtime
from cibp_jax.engine.placement import device_groups, host_bytes
from cibp_jax.engine.plan import Run
from cibp_jax.engine.sampling import run_key
from cibp_jax.engine.task import Task
from cibp_jax.protocol import Step, Tree

_USABLE_SHARE = 0.7
_STATE_COPIES = 4  # The state, its update, the best model, and a checkpoint on its way out.
_MAX_GROUP = 512  # More would gain no speed, and would make each checkpoint slow.


def group_size(task: Task, runs: list[Run]) -> int:
    """The most runs that may train at once. All processes call this together."""
    if task.options.wave:
        return task.options.wave
    groups = device_groups(task.options.data_parallel)
    if len(runs) <= groups:
        return len(runs)
    free = _USABLE_SHARE * task.device_bytes - (0 if task.streams else task.dataset.inputs.nbytes)
    state = jax.eval_shape(task.init, run_key(0, 0), task.prepared(runs[0]).context)
    on_devices = groups * (free // _run_bytes(task, runs[0], state))
    # A checkpoint passes through one host whole.
    on_host = _USABLE_SHARE * min(runtime.from_all(host_bytes())) // (_STATE_COPIES * _bytes(state))
    return max(groups, int(min(on_devices, on_host, _MAX_GROUP)))


def _run_bytes(task: Task, run: Run, state: Tree) -> int:
    """An upper estimate, from shapes alone."""
    key, context = jax.random.key(0), task.prepared(run).context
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
