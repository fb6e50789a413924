"""`--refit`: the chosen setting, fitted on all rows once the job has been evaluated. No reported figure uses it."""

import dataclasses
import statistics

import msgspec
import numpy as np

from cibp_jax.api.record import Refit
from cibp_jax.data.dataset import Fold
from cibp_jax.data.scaling import problem_of_fold
from cibp_jax.data.splits import keep_for_validation
from cibp_jax.engine import runtime
from cibp_jax.engine.loop import train_runs
from cibp_jax.engine.monitor import Monitor
from cibp_jax.engine.plan import Run, choose
from cibp_jax.engine.task import Task
from cibp_jax.engine.trained import Trained
from cibp_jax.engine.workdir import Workdir, write_json


def refit(task: Task, runs: int, workdir: Workdir, monitor: Monitor) -> None:
    """Trains or resumes the refit of a task whose `runs` have finished, and then enters it in config.json.

    A network keeps the schedule of its learning rate, and stops at the median of the steps that its runs kept.
    All processes call this together.
    """
    rows = np.arange(len(task.dataset))
    fold = Fold(rows, rows[:0], {})
    if task.method.fits_on_validation:
        train, val = keep_for_validation(task.dataset, rows, np.random.default_rng(0))
        fold = Fold(train, val, {})
    with runtime.together():
        planned = msgspec.to_builtins(_plan(task, runs, workdir)) if runtime.is_leader() else None
    plan = msgspec.convert(runtime.from_all(planned)[0], Refit)
    name = Refit.runs_of(task.name)
    final = Task(name, task.method, task.problem, task.dataset, [fold], task.options, task.outdated, plan.steps)
    train_runs(final, [Run(index, seed, 0, plan.setting) for index, seed in enumerate(plan.seeds)], workdir, monitor)
    with runtime.together():
        if not runtime.is_leader():
            return
        if not choose(Trained.read(workdir, name, task.method, task.problem, len(plan.seeds)).runs):
            monitor.warn(f"The refit of {task.name} went non-finite, so new rows get the mean of the evaluated runs.")
            return
        config = workdir.read_config()
        refits = config.get("refits", {}) | {task.name: planned}
        write_json(workdir.config_file, config | {"refits": refits})


def _plan(task: Task, count: int, workdir: Workdir) -> Refit:
    trained = Trained.read(workdir, task.name, task.method, task.problem, count)
    _ = trained.chosen  # Says so if every run diverged.
    # One setting for all folds. That would leak into their scores, but this model is never scored.
    chosen = choose([dataclasses.replace(run, fold=0) for run in trained.runs])
    return Refit(
        rows=len(task.dataset),
        setting=chosen[0].setting,
        seeds=tuple(sorted({run.seed for run in chosen})),
        steps=statistics.median_high(run.best_step for run in chosen),
        class_shares=problem_of_fold(task.problem, task.dataset, np.arange(len(task.dataset))).class_shares,
    )
