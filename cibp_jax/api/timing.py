"""Times the engine's own training step, for benchmarks."""

import contextlib
import statistics
import time
from collections.abc import Generator
from typing import Any

from cibp_jax.api import record
from cibp_jax.api.request import Request
from cibp_jax.api.train import plan_jobs
from cibp_jax.data.load import load_dataset
from cibp_jax.data.scaling import describe_problem
from cibp_jax.data.splits import make_folds
from cibp_jax.engine import runtime
from cibp_jax.engine.run_group import RunGroup


def seconds_per_run_step(*, seconds: float = 5.0, **keywords: Any) -> float:
    """The median of `step_times` over about `seconds`, after compilation."""
    with contextlib.closing(step_times(**keywords)) as chunks:
        next(chunks)
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            times.append(next(chunks))
    return statistics.median(times)


def step_times(**keywords: Any) -> Generator[float]:
    """Trains one more chunk, and yields its seconds for each step of each run. The keywords are those of `train`.

    It covers drawing, gathering and scaling each batch, and the step. It leaves out validation and checkpoints.
    """
    request = Request.of(keywords)
    runtime.start(request.job)
    dataset = load_dataset(request.data)
    folds = make_folds(dataset, request.data.folds, request.data.data_seed)
    config = record.new_config(request, dataset, describe_problem(dataset, folds[0].train))
    task, runs = plan_jobs(request, dataset, folds, config)[0][0]
    with contextlib.closing(RunGroup(task, runs)) as group:
        while True:
            start = time.perf_counter()
            if group.advance():
                raise FloatingPointError("A run went non-finite, and a stopped run would flatter the time.")
            yield (time.perf_counter() - start) / task.schedule.chunk / len(runs)
