"""One method on one dataset: all that its runs share."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from cibp_jax.config.job import JobOptions
from cibp_jax.core.backend import outer_jit
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.scaling import Stored, fit_scaling, store
from cibp_jax.engine import placement, runtime
from cibp_jax.engine.plan import Run, Schedule, plan_schedule
from cibp_jax.engine.rows import FoldRows
from cibp_jax.engine.sampling import key_for
from cibp_jax.engine.threads import side_by_side
from cibp_jax.errors import UserError
from cibp_jax.protocol import Held, Method, Prepared, Problem, State, Tree

_RESIDENT_SHARE = 0.4  # Of a device's memory.
# A closed-form fit to more takes much memory, and has work enough for every core.
_SIDE_BY_SIDE_ROWS, _SIDE_BY_SIDE_VALUES = 5000, 2**26


@dataclasses.dataclass(eq=False)
class Task:
    name: str
    method: Method
    problem: Problem
    dataset: Dataset
    folds: list[Fold]
    options: JobOptions
    outdated: bool = False  # The workdir was begun when the method trained differently.
    stop_at: int = 0  # If set, runs end at this step of the schedule and keep their last model, with no validation.
    _by_fold: dict[int, Held] = dataclasses.field(default_factory=dict)
    _prepared: dict[tuple[int, int], Prepared] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        parts = self.options.data_parallel
        placement.device_groups(parts)
        for batch, size in self.method.batches.items():
            if size % parts:
                raise UserError(
                    f"--data_parallel={parts} must divide the {size} rows of {self.name}'s {batch} batch. "
                    "Change it or --batch_size."
                )

    @functools.cached_property
    def stored(self) -> Stored:
        return store(self.dataset.inputs, self.dataset.label, self.dataset.confounders, self.problem)

    @functools.cached_property
    def schedule(self) -> Schedule:
        return plan_schedule(self.method, self.problem)

    @functools.cached_property
    def device_bytes(self) -> int:
        return min(runtime.from_all(placement.device_bytes()))

    @functools.cached_property
    def streams(self) -> bool:
        too_large = self.dataset.inputs.nbytes > _RESIDENT_SHARE * self.device_bytes
        return too_large if self.options.stream is None else self.options.stream

    @functools.cached_property
    def init(self) -> jax.stages.Wrapped:
        """A run's key and context to its first state."""

        def init(key: jax.Array, context: Tree) -> State:
            return self.method.init(key_for(key, "init"), context)

        return outer_jit(init)

    def rows(self, run: Run) -> FoldRows:
        """The run's training rows."""
        rows = self.held(run).train
        assert isinstance(rows, FoldRows)
        return rows

    def held(self, run: Run) -> Held:
        if run.fold not in self._by_fold:
            fold = self.folds[run.fold]
            scaling = fit_scaling(self.stored, fold.train, self.problem)
            train, val = (FoldRows(self.dataset, self.stored, scaling, rows) for rows in (fold.train, fold.val))
            self._by_fold[run.fold] = Held(train, val, run.seed, {})
        return self._by_fold[run.fold]._replace(seed=run.seed)

    def prepared(self, run: Run) -> Prepared:
        if (run.seed, run.fold) not in self._prepared:
            self._prepared[run.seed, run.fold] = self.method.prepare(self.held(run))
        return self._prepared[run.seed, run.fold]

    def solve(self, runs: list[Run], show: Callable[[int], None] = lambda done: None) -> list[Tree]:
        """The models of a closed-form method's `runs`, which are marked as done. `show` is told how many are."""
        firsts = list({run.fold: run for run in runs[::-1]}.values())[::-1]  # The other runs of a fold share its fit.
        small = self.dataset.inputs.size <= _SIDE_BY_SIDE_VALUES and len(self.dataset) <= _SIDE_BY_SIDE_ROWS
        for done, _ in enumerate((side_by_side if small else map)(self.prepared, firsts), 1):
            show(done * len(runs) // len(firsts))
        models = [self.prepared(run).context for run in runs]
        for run, model in zip(runs, models, strict=True):
            run.criterion = self.method.validate(model, self.held(run), self.tuning(run))["criterion"]
            run.status = "done"
        return models

    def delivered(self, models: list[Tree], runs: list[Run]) -> Tree:
        """What prediction needs, with a first axis of runs."""
        whole = [
            {"model": model, "scaling": self.rows(run).scaling._asdict()}
            for model, run in zip(models, runs, strict=True)
        ]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *whole)

    def tuning(self, run: Run) -> dict[str, float]:
        return {**self.method.settings.tuning(), **run.setting}
