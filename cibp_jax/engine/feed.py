"""Gets each chunk's batches to the devices: indices into resident data, or rows streamed from the host."""

from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from cibp_jax.engine.placement import BY_RUN_AND_ROW, EVERYWHERE, Placement
from cibp_jax.engine.plan import Run
from cibp_jax.engine.sampling import draw_chunk, make_pool, run_key, stack_pools
from cibp_jax.engine.task import Task
from cibp_jax.protocol import Tree


class Feed:
    """Prepares the next chunk in a thread while the present one trains."""

    def __init__(self, task: Task, runs: list[Run], placement: Placement) -> None:
        self._task, self._placement = task, placement
        runs = placement.padded(runs)
        longest = max(len(fold.train) for fold in task.folds)
        pools = {
            name: stack_pools(
                [
                    make_pool(task.folds[run.fold].train, task.prepared(run).weights.get(name), run.seed, longest)
                    for run in runs
                ]
            )
            for name in task.method.batches
        }
        self._keys, self._pools = jax.device_put((np.stack([run_key(run.seed, run.fold) for run in runs]), pools))
        self.resident = None if task.streams else placement.put(task.stored, EVERYWHERE)
        self._thread = ThreadPoolExecutor(1)
        self._coming: dict[int, Future] = {}

    def chunk(self, start: int) -> Tree:
        fed = self._coming.pop(start) if start in self._coming else self._begin(start)
        following = self._task.schedule.end(start)
        if following < self._task.schedule.total:
            self._coming[following] = self._begin(following)
        return fed.result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _begin(self, start: int) -> Future:
        sizes = tuple(self._task.method.batches.items())
        return self._thread.submit(
            self._place, draw_chunk(self._keys, self._pools, start, self._task.schedule.chunk, sizes)
        )

    def _place(self, drawn: dict[str, jax.Array]) -> Tree:
        indices = jax.device_get(drawn)
        if self.resident is not None:
            return self._placement.put(indices, BY_RUN_AND_ROW)

        def read(array: np.ndarray, rows: np.ndarray) -> jax.Array:
            shape = (*rows.shape, *array.shape[1:])
            return self._placement.build(shape, BY_RUN_AND_ROW, lambda part: array[rows[part[:3]]])

        return {name: jax.tree.map(lambda a, r=rows: read(a, r), self._task.stored) for name, rows in indices.items()}
