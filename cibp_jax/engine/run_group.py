"""Runs that train together: their arrays on the devices, and what happens to them between chunks."""

import math
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from flax import serialization

from cibp_jax.engine import runtime
from cibp_jax.engine.checkpoint import Saved
from cibp_jax.engine.chunk import FINITE, Constants, chunk_program, keep_where
from cibp_jax.engine.feed import Feed
from cibp_jax.engine.placement import Placement, unstack
from cibp_jax.engine.plan import Run, criterion
from cibp_jax.engine.sampling import run_key
from cibp_jax.engine.task import Task
from cibp_jax.protocol import Tree


class RunGroup:
    """`saved` is what `snapshot` gave, on any number of devices. `width` pads the group to a larger one's shape."""

    def __init__(self, task: Task, runs: list[Run], saved: Saved | None = None, width: int = 0) -> None:
        self.task, self.runs, self.step = task, runs, 0
        self._placement = placement = Placement.of(max(len(runs), width), task.options.data_parallel)
        constants = [self._constants(run) for run in runs]
        self._run_constants = placement.stack(constants)
        self._program = chunk_program(task.method, placement)
        self._figures: dict[str, np.ndarray] = {}
        template = jax.eval_shape(task.init, constants[0].key, constants[0].context)
        if saved:
            self.runs, self.step = saved.runs, saved.step
        self._feed = Feed(task, runs, placement)
        if saved:
            states = unstack(serialization.from_state_dict(template, saved.arrays["states"]), len(runs))
            kept = unstack(saved.arrays["kept"], len(runs))
        else:
            with ThreadPoolExecutor(1) as helper:
                # Each goes to the host at once, since one device could not hold the runs of all.
                drawn = helper.map(lambda each: jax.device_get(task.init(each.key, each.context)), constants)
                # The steps compile meanwhile, and JAX keeps the result.
                self._program.lower(placement.stand_in(template), *self._arguments()).compile()
                states = list(drawn)
            kept = [state.model for state in states]
        self._states, self._kept = placement.stack(states), placement.stack(kept)

    @property
    def training(self) -> list[Run]:
        return [run for run in self.runs if run.status == "training"]

    @property
    def validation_due(self) -> bool:
        return self.step % self.task.schedule.validate_every == 0 or self.step == self.task.schedule.total

    def advance(self) -> list[Run]:
        """Trains one chunk. Returns the runs that went non-finite in it."""
        self._states, figures = self._program(self._states, *self._arguments())
        self._figures = self._placement.get(figures)
        finite = self._figures.pop(FINITE)
        self.step = self.task.schedule.end(self.step)
        diverged = []
        for slot, run in enumerate(self.runs):
            if run.status == "training":
                run.steps = self.step
                if not finite[slot]:
                    run.status = "diverged"
                    diverged.append(run)
        return diverged

    def validate(self) -> None:
        """Logs each run's figures, keeps its model if that is the best so far, and stops it if it is done."""
        task, settings = self.task, self.task.method.settings
        mine = {
            str(slot): {}
            if task.stop_at
            else task.method.validate(
                self._placement.one_run(self._states.model, slot), task.held(run), task.tuning(run)
            )
            for slot, run in enumerate(self.runs)
            if run.status == "training" and self._placement.owns(slot)
        }
        mine = {slot: {name: float(value) for name, value in figures.items()} for slot, figures in mine.items()}
        better = [False] * len(self.runs)
        for slot, figures in ((int(k), v) for part in runtime.from_all(mine) for k, v in part.items()):
            run = self.runs[slot]
            logged = {f"train/{name}": float(values[slot]) for name, values in self._figures.items()}
            for name, value in (logged | {f"val/{name}": value for name, value in figures.items()}).items():
                if math.isfinite(value):
                    run.history.setdefault(name, []).append((self.step, value))
            if task.stop_at:
                better[slot], run.best_step = True, self.step
                run.status = "done" if self.step >= task.stop_at else "training"
                continue
            run.stale += 1
            score = figures["criterion"]
            if math.isfinite(score) and (settings.keep == "last" or score < criterion(run)):
                better[slot], run.criterion, run.best_step, run.stale = True, score, self.step, 0
            patience = math.inf if settings.steps else settings.patience or math.inf
            if self.step >= task.schedule.total or run.stale >= patience:
                run.status = "diverged" if run.criterion is None else "done"
        if any(better):
            self._kept = keep_where(self._kept, self._states.model, self._mask(better))

    def snapshot(self) -> Saved:
        """All that training needs to go on exactly. All processes call this together."""
        arrays = {"states": serialization.to_state_dict(self._states), "kept": self._kept}
        return Saved.of(self._to_host(arrays), self.step, self.runs)

    def finish(self) -> Saved:
        """Like `snapshot`, but only what prediction needs. All processes call this together."""
        task, models = self.task, unstack(self._to_host(self._kept), len(self.runs))
        finalized = {
            slot: task.method.finalize(models[slot], task.held(run), task.tuning(run))
            for slot, run in enumerate(self.runs)
            if run.status == "done" and runtime.is_leader()
        }
        if finalized:  # A run that diverged is never used, but its arrays must stack with the others'.
            blank = jax.tree.map(np.zeros_like, next(iter(finalized.values())))
            models = [finalized.get(slot, blank) for slot in range(len(models))]
        return Saved.of(task.delivered(models, self.runs), self.step, self.runs)

    def close(self) -> None:
        self._feed.close()

    def _arguments(self) -> tuple[Tree, ...]:
        """Those of the next chunk, after the states."""
        active, schedule = self._mask([run.status == "training" for run in self.runs]), self.task.schedule
        bounds = np.int32(self.step), np.int32(schedule.end(self.step)) if schedule.ragged else None
        return self._run_constants, active, self._feed.chunk(self.step), self._feed.resident, *bounds

    def _constants(self, run: Run) -> Constants:
        tuning = {name: np.float32(value) for name, value in self.task.tuning(run).items()}
        context, scaling = self.task.prepared(run).context, self.task.rows(run).tiled_scaling
        return Constants(run_key(run.seed, run.fold), tuning, context, scaling)

    def _mask(self, values: list[bool]) -> jax.Array:
        return self._placement.stack(values + [False] * (self._placement.slots - len(values)))

    def _to_host(self, tree: Tree) -> Tree:
        # A copy, because on a CPU the host's view would stop the next chunk from reusing the buffer.
        return jax.tree.map(lambda array: np.array(array[: len(self.runs)]), self._placement.get(tree))
