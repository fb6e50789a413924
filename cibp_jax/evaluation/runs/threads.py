"""Evaluates runs side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from cibp_jax.config.machine import usable_cores
from cibp_jax.engine.plan import Run

_THREADS = 4  # Each holds a block of inputs, and Python's lock leaves little to gain from more.


def for_each_run[T](function: Callable[[Run], T], runs: Sequence[Run]) -> dict[int, T]:
    """By run index. The first goes alone, so that what all need is compiled once."""
    found = [function(run) for run in runs[:1]]
    with threadpool_limits(1), ThreadPoolExecutor(min(_THREADS, usable_cores())) as threads:
        found += threads.map(function, runs[1:])
    return {run.index: result for run, result in zip(runs, found, strict=True)}
