"""Which runs a job has, when they are validated, and which of them are chosen."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from cibp_jax.config.job import MAX_RUNS
from cibp_jax.errors import UserError
from cibp_jax.protocol import Method, Problem

# Bounds the wait for a signal to be noticed, and the batches that streaming holds at once.
_CHUNK_VALUES = 2**25


@dataclasses.dataclass
class Run:
    """One seed × fold × setting, and how it has gone."""

    index: int
    seed: int
    fold: int
    setting: dict[str, float]  # The swept values.
    status: Literal["training", "done", "diverged", "unfinished"] = "training"
    steps: int = 0
    best_step: int = 0
    criterion: float | None = None  # On validation rows, at `best_step`.
    stale: int = 0  # Validations since then.
    history: dict[str, list[tuple[int, float]]] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        setting = "".join(f", {name}={value:g}" for name, value in self.setting.items())
        return f"run {self.index} (seed {self.seed}, fold {self.fold}{setting})"


class Schedule(NamedTuple):
    total: int
    validate_every: int
    chunk: int

    @property
    def ragged(self) -> bool:
        """Whether some chunks must stop short."""
        return bool(self.total % self.chunk or self.validate_every % self.chunk)

    def end(self, start: int) -> int:
        """Where the chunk that begins at `start` stops: never past a validation, or past the last step."""
        end = min(start + self.chunk, (start // self.validate_every + 1) * self.validate_every)
        return self.total if start < self.total < end else end


def plan_runs(seeds: range, folds: int, grid: Mapping[str, Sequence[float]]) -> list[Run]:
    count = len(seeds) * folds * math.prod(map(len, grid.values()))
    if count > MAX_RUNS:
        raise UserError(f"--seeds, --folds and --sweep make {count:,} runs; a workdir holds at most {MAX_RUNS:,}.")
    combinations = itertools.product(itertools.product(*grid.values()), range(folds), seeds)
    return [
        Run(index, seed, fold, dict(zip(grid, values, strict=True)))
        for index, (values, fold, seed) in enumerate(combinations)
    ]


def plan_schedule(method: Method, problem: Problem) -> Schedule:
    """Chunks have one length, so that one compilation serves. Validation moves to a nearby divisor of the total."""
    total, wanted = method.settings.total_steps, method.settings.validate_every
    assert wanted is not None, "A method must give validate_every a default."
    every = min(_divisors(total), key=lambda divisor: abs(math.log(divisor / wanted)))
    if not wanted / 3 <= every <= wanted * 3 and wanted < total:
        every = wanted  # A prime number of steps, say.
    longest = max(1, _CHUNK_VALUES // (sum(method.batches.values()) * math.prod(problem.spec.shape)))
    dividing = max(divisor for divisor in _divisors(every) if divisor <= longest)
    ragged = math.ceil(every / math.ceil(every / longest))
    return Schedule(total, every, dividing if 4 * dividing >= ragged else ragged)


def choose(runs: Sequence[Run]) -> list[Run]:
    """For each fold, the finished runs of the setting that is best on that fold's own validation rows.

    One choice for all folds would leak, because a fold's validation rows are test rows of the others. A setting
    under which some seeds diverged loses to one under which fewer did.
    """
    chosen = []
    for fold in sorted({run.fold for run in runs}):
        by_setting: dict[tuple[float, ...], list[Run]] = {}
        for run in runs:
            if run.fold == fold and run.status == "done":
                by_setting.setdefault(tuple(run.setting.values()), []).append(run)
        chosen += min(
            by_setting.values(), key=lambda group: (-len(group), statistics.fmean(map(criterion, group))), default=[]
        )
    return chosen


def criterion(run: Run) -> float:
    return math.inf if run.criterion is None else run.criterion


def _divisors(number: int) -> list[int]:
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    return small + [number // divisor for divisor in small]
