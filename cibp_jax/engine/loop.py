"""The one training loop: chunks of steps, with validation, logs and checkpoints between them."""

import contextlib
import itertools
import signal
import time

from cibp_jax.engine import runtime
from cibp_jax.engine.capacity import wave_size
from cibp_jax.engine.checkpoint import Checkpoints, Saved
from cibp_jax.engine.monitor import Monitor
from cibp_jax.engine.plan import Run
from cibp_jax.engine.signals import stop_requests
from cibp_jax.engine.task import Task
from cibp_jax.engine.wave import Wave
from cibp_jax.engine.workdir import Part, Workdir
from cibp_jax.errors import Interrupted


def train_runs(task: Task, runs: list[Run], workdir: Workdir, monitor: Monitor) -> None:
    """Trains this job's slice of `runs`, in waves, from wherever the workdir has got to."""
    for part in _parts(task, runs, workdir):
        if not all(runtime.from_all(part.final.newest(monitor.warn) is not None)):
            _train_part(task, [runs[index] for index in part.runs], part, monitor)


def _parts(task: Task, runs: list[Run], workdir: Workdir) -> list[Part]:
    """Runs that began together stay together. The others are grouped to suit this machine."""
    index, count = task.options.share()
    mine = range(len(runs) * index // count, len(runs) * (index + 1) // count)
    with runtime.together():  # No process may save before all have looked.
        begun = workdir.parts(task.name)
    taken = {run for part in begun for run in part.runs}
    parts = [part for part in begun if part.runs[0] in mine]
    for is_taken, group in itertools.groupby(mine, taken.__contains__):
        if not is_taken:
            free = list(group)
            size = wave_size(task, [runs[run] for run in free])
            parts += [workdir.part(task.name, range(a, min(a + size, free[-1] + 1))) for a in free[::size]]
    return parts


def _train_part(task: Task, runs: list[Run], part: Part, monitor: Monitor) -> None:
    total = task.schedule.total
    title = (
        f"{task.name}, run {part.runs[0]}" if len(runs) == 1 else f"{task.name}, runs {part.runs[0]}-{part.runs[-1]}"
    )
    with runtime.together():
        wave = Wave(task, runs, part.progress.newest(monitor.warn))
    monitor.say(f"{title}: " + (f"resuming from step {wave.step}." if wave.step else f"training up to {total} steps."))
    with contextlib.closing(wave), stop_requests() as requests, monitor.bar(title, total) as show:
        saved_at = time.monotonic()
        while wave.training:
            for run in wave.advance():
                monitor.warn(f"{task.name} {run} went non-finite by step {wave.step} and was stopped.")
            if wave.validation_due and (validated := wave.training):
                wave.validate()
                monitor.validated(task.name, wave.step, total, validated)
            show(wave.step)
            # Clocks and signals differ between processes, and all must act alike.
            votes = runtime.from_all([requests[:1], time.monotonic() - saved_at >= task.options.checkpoint_seconds])
            stop = [number for numbers, _ in votes for number in numbers]
            if stop or (votes[0][1] and wave.training):
                _save(part.progress, wave.step, wave.snapshot())
                saved_at = time.monotonic()
            if stop:
                message = f"{signal.Signals(stop[0]).name}: saved at step {wave.step}. The same command resumes."
                raise Interrupted(message, stop[0])
        _save(part.final, wave.step, wave.finish())
        with runtime.together():
            if runtime.is_leader():
                part.progress.clear()
        if stop := [number for numbers in runtime.from_all(requests[:1]) for number in numbers]:
            raise Interrupted(f"{signal.Signals(stop[0]).name}: {title} saved. The same command resumes.", stop[0])


def _save(checkpoints: Checkpoints, step: int, saved: Saved) -> None:
    with runtime.together():
        if runtime.is_leader():
            checkpoints.save(step, *saved)
