"""The one training loop: chunks of steps, with validation, logs and checkpoints between them."""

import contextlib
import itertools
import math
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from cibp_jax.engine import runtime
from cibp_jax.engine.capacity import group_size
from cibp_jax.engine.checkpoint import Checkpoints, Saved
from cibp_jax.engine.monitor import Monitor
from cibp_jax.engine.plan import Run
from cibp_jax.engine.signals import stop_requests
from cibp_jax.engine.task import Task
from cibp_jax.engine.workdir import Part, Workdir, outdated_message
from cibp_jax.errors import Interrupted, UserError

if TYPE_CHECKING:
    from cibp_jax.engine.run_group import RunGroup


def train_runs(task: Task, runs: list[Run], workdir: Workdir, monitor: Monitor) -> None:
    """Trains this job's slice of `runs`, a group at a time, from wherever the workdir has got to."""
    _ = task.streams  # All processes settle this together, so not inside a step that can fail in only one.
    parts = _parts(task, runs, workdir)
    sizes = {len(part.runs) for part in parts}
    for part in parts:
        with runtime.together():
            finished = runtime.is_leader() and part.final.newest(monitor.warn) is not None
        if not runtime.from_all(finished)[0]:
            if task.outdated:
                raise UserError(outdated_message(task.name, workdir))
            if not task.method.batches:
                _solve_part(task, [runs[index] for index in part.runs], part, monitor)
                continue
            # Groups differ by at most one run, and an idle slot costs less than a compilation.
            width = len(part.runs) + (len(part.runs) + 1 in sizes)
            _train_part(task, [runs[index] for index in part.runs], width, part, monitor)
        if runtime.is_leader():
            part.progress.clear()


def _parts(task: Task, runs: list[Run], workdir: Workdir) -> list[Part]:
    """Runs that began together stay together. The others form the fewest groups that fit this machine."""
    index, count = task.options.share()
    mine = _share(range(len(runs)), index, count)
    with runtime.together():
        found = [[part.runs.start, part.runs.stop] for part in workdir.parts(task.name)]
    begun = [range(*bounds) for bounds in runtime.from_all(found)[0]]
    groups, taken = [group for group in begun if group[0] in mine], set(itertools.chain(*begun))
    for is_taken, stretch in itertools.groupby(mine, taken.__contains__):
        if not is_taken:
            free = list(stretch)
            size = group_size(task, [runs[run] for run in free]) if task.method.batches else len(free)
            needed = math.ceil(len(free) / size)
            groups += [_share(range(free[0], free[-1] + 1), number, needed) for number in range(needed)]
    return [workdir.part(task.name, group) for group in groups]


def _share(whole: range, index: int, count: int) -> range:
    return whole[len(whole) * index // count : len(whole) * (index + 1) // count]


def _train_part(task: Task, runs: list[Run], width: int, part: Part, monitor: Monitor) -> None:
    from cibp_jax.engine.run_group import RunGroup  # It imports Flax, which a closed-form method does without.

    total = task.stop_at or task.schedule.total
    title = (
        f"{task.name}, run {part.runs[0]}" if len(runs) == 1 else f"{task.name}, runs {part.runs[0]}-{part.runs[-1]}"
    )
    with runtime.together():
        group = RunGroup(task, runs, part.progress.newest(monitor.warn), width)
    runtime.require_same({f"the newest checkpoint that they can read in {part.directory}": group.step})
    with runtime.together():
        if runtime.is_leader():  # Whatever was passed over is damaged.
            for path in (*part.final.set_aside(), *part.progress.set_aside(from_step=group.step + 1)):
                monitor.warn(f"The damaged checkpoint is kept as {path}.")
    plan = f"resuming from step {group.step}" if group.step else f"training up to {total} steps"
    monitor.say(f"{title}: {plan}.")
    with contextlib.closing(group), stop_requests() as requests, monitor.bar(title, total) as show:
        saved_at = time.monotonic()
        while group.training:
            _train_chunk(group, monitor)
            show(group.step)
            # Clocks and signals differ between processes, and all must act alike.
            votes = runtime.from_all([requests[:1], time.monotonic() - saved_at >= task.options.checkpoint_seconds])
            stop = [number for numbers, _ in votes for number in numbers]
            if stop or (votes[0][1] and group.training):
                _save(part.progress, group.step, group.snapshot)
                saved_at = time.monotonic()
            if stop:
                message = f"{signal.Signals(stop[0]).name}: saved at step {group.step}. The same command resumes."
                raise Interrupted(message, stop[0])
        _save(part.final, group.step, group.finish)
    # Looked at once the handlers are gone, so that no signal can fall between.
    if stop := [number for numbers in runtime.from_all(requests[:1]) for number in numbers]:
        raise Interrupted(f"{signal.Signals(stop[0]).name}: {title} saved. The same command resumes.", stop[0])


def _solve_part(task: Task, runs: list[Run], part: Part, monitor: Monitor) -> None:
    """A closed-form method, on the host of the first process."""
    with runtime.together():
        if not runtime.is_leader():
            return
        for path in part.final.set_aside():
            monitor.warn(f"The damaged checkpoint is kept as {path}.")
        monitor.say(f"{task.name}: fitting in closed form.")
        with monitor.bar(task.name, len(runs), "fitting") as show:
            models = task.solve(runs, show)
        part.final.save(0, *Saved.of(task.delivered(models, runs), 0, runs))


def _train_chunk(group: RunGroup, monitor: Monitor) -> None:
    task, began = group.task, group.training
    group.advance()
    if group.validation_due and (validated := group.training):
        group.validate()
        monitor.validated(task.name, group.step, task.stop_at or task.schedule.total, validated)
    for run in began:
        if run.status == "diverged":
            monitor.warn(f"{task.name} {run} went non-finite by step {group.step} and was stopped.")


def _save(checkpoints: Checkpoints, step: int, gather: Callable[[], Saved]) -> None:
    with runtime.together():
        saved = gather()
        if runtime.is_leader():
            checkpoints.save(step, *saved)
