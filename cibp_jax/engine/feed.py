"""Gets each chunk's batches to the devices: indices into resident data, or rows streamed from the host."""

from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from cibp_jax.engine.placement import BY_RUN_AND_ROW, EVERYWHERE, Placement
from cibp_jax.engine.plan import Run
from cibp_jax.engine.sampling import draw_batches, make_pool, run_key
from cibp_jax.engine.task import Task
from cibp_jax.protocol import Tree


class Feed:
    """Prepares the next chunk in a thread while the present one trains."""

    def __init__(self, task: Task, runs: list[Run], placement: Placement) -> None:
        self._task, self._placement = task, placement
        self._keys = [run_key(run.seed, run.fold) for run in runs]
        self._pools = {
            name: [make_pool(task.rows(run).rows, task.prepared(run).weights.get(name), run.seed) for run in runs]
            for name in task.method.batches
        }
        self.resident = None if task.streams else placement.put(task.stored, EVERYWHERE)
        self._thread = ThreadPoolExecutor(1)
        self._coming: dict[int, Future] = {}

    def chunk(self, start: int) -> Tree:
        following = self._task.schedule.end(start)
        wanted = [start, following] if following < self._task.schedule.total else [start]
        self._coming = {step: self._coming.get(step) or self._thread.submit(self._prepare, step) for step in wanted}
        return self._coming[start].result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _draw(self, name: str, start: int) -> np.ndarray:
        size, steps = self._task.method.batches[name], range(start, start + self._task.schedule.chunk)
        runs = zip(self._keys, self._pools[name], strict=True)
        return np.stack(self._placement.padded([draw_batches(key, name, pool, size, steps) for key, pool in runs]))

    def _prepare(self, start: int) -> Tree:
        indices = {name: self._draw(name, start) for name in self._pools}
        if self.resident is not None:
            return self._placement.put(indices, BY_RUN_AND_ROW)

        def read(array: np.ndarray, rows: np.ndarray) -> jax.Array:
            shape = (*rows.shape, *array.shape[1:])
            return self._placement.build(shape, BY_RUN_AND_ROW, lambda part: array[rows[part[:3]]])

        return {name: jax.tree.map(lambda a, r=rows: read(a, r), self._task.stored) for name, rows in indices.items()}
