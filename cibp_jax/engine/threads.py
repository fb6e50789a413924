"""Host work on several runs at once, which uses the cores better than threads inside one run's small products."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from cibp_jax.config.machine import usable_cores
from cibp_jax.engine.plan import Run

_THREADS = 4  # Each holds a block of inputs, and Python's lock leaves little to gain from more.


def side_by_side[T](function: Callable[[Run], T], runs: Sequence[Run]) -> Iterator[T]:
    """In order. The first goes alone, so that what all need is imported and compiled once."""
    yield from map(function, runs[:1])
    workers = min(_THREADS, usable_cores(), len(runs) - 1)
    if workers > 0:
        with threadpool_limits(max(1, usable_cores() // workers), "blas"), ThreadPoolExecutor(workers) as threads:
            yield from threads.map(function, runs[1:])


@contextmanager
def meanwhile[T](function: Callable[..., T], *arguments: Any) -> Iterator[Future[T]]:
    """Runs `function` beside the block, whose end waits for it."""
    # The outer limit is put back last, whatever the order in which the two sides undo their own.
    with threadpool_limits(max(1, usable_cores() // 2), "blas"), ThreadPoolExecutor(1) as thread:
        yield thread.submit(function, *arguments)


def for_each_run[T](function: Callable[[Run], T], runs: Sequence[Run]) -> dict[int, T]:
    """By run index."""
    return {run.index: result for run, result in zip(runs, side_by_side(function, runs), strict=True)}
