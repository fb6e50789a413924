"""One method's finished runs, and what can be done with them."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cibp_jax.config.job import JobOptions
from cibp_jax.config.settings import Settings
from cibp_jax.core.backend import full_precision, outer_jit
from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.data.scaling import Scaling, store
from cibp_jax.engine.placement import unstack
from cibp_jax.engine.plan import Run, choose, criterion, plan_runs
from cibp_jax.engine.rows import collect, on_stored, padded_blocks
from cibp_jax.engine.task import Task
from cibp_jax.engine.workdir import Workdir, outdated_message
from cibp_jax.errors import DataWarning, UserError
from cibp_jax.protocol import Batch, Candidate, Method, Outputs, Problem, Tree

__all__ = ["Run", "Trained"]

_DIAGNOSIS_COST = 2  # It is slow and gets few rows, so smaller blocks waste less on padding.


@dataclasses.dataclass(eq=False)
class Trained:
    name: str
    method: Method
    problem: Problem
    runs: list[Run]
    _saved: list[Tree]  # For each run, its "model" and "scaling".

    @classmethod
    def read(cls, workdir: Workdir, name: str, method: Method, problem: Problem, count: int) -> Trained:
        runs: dict[int, Run] = {}
        saved: dict[int, Tree] = {}
        damage: list[str] = []
        for part in workdir.parts(name):
            if final := part.final.newest(damage.append):
                for run, own in zip(final.runs, unstack(final.arrays, len(final.runs)), strict=True):
                    runs[run.index], saved[run.index] = run, own  # By index, since parts copied together may overlap.
        if len(runs) < count and workdir.read_config()["format_version"] < method.since_format:
            if not runs:
                raise UserError(outdated_message(name, workdir))
            warnings.warn(outdated_message(name, workdir), DataWarning, stacklevel=2)
            for index in set(range(count)) - runs.keys():
                runs[index], saved[index] = dataclasses.replace(runs[min(runs)], index=index, status="unfinished"), None
        if len(runs) < count:
            raise UserError(
                " ".join([*damage, f"Only {len(runs)} of the {count} runs of {name} in {workdir.path} have finished."])
                + " Run the same `cibp train` command again to finish them."
            )
        return cls(name, method, problem, [runs[i] for i in range(count)], [saved[i] for i in range(count)])

    @classmethod
    def solved(cls, name: str, method: Method, problem: Problem, dataset: Dataset, folds: list[Fold]) -> Trained:
        """A closed-form method with one run for each fold, in memory alone."""
        task, runs = Task(name, method, problem, dataset, folds, JobOptions()), plan_runs(range(1), len(folds), {})
        return cls(name, method, problem, runs, unstack(task.delivered(task.solve(runs), runs), len(runs)))

    def for_scoring(self, dataset: Dataset, folds: list[Fold]) -> Trained:
        """Where validation rows must stand in for test rows, the runs without what they fitted to those rows."""
        if folds[0].tests:
            return self
        task = Task(self.name, self.method, self.problem, dataset, folds, JobOptions())
        saved = [
            {**own, "model": self.method.without_validation(own["model"], task.held(run))}
            if run.status == "done"
            else own
            for run, own in zip(self.runs, self._saved, strict=True)
        ]
        return dataclasses.replace(self, _saved=saved)

    @property
    def settings(self) -> Settings:
        return self.method.settings

    @functools.cached_property
    def chosen(self) -> list[Run]:
        """The finished runs of the setting that is best on validation rows."""
        if chosen := choose(self.runs):
            return chosen
        raise UserError(f"Every run of {self.name} went non-finite. Try a lower --learning_rate, in a new workdir.")

    @property
    def best(self) -> Run:
        return min(self.chosen, key=criterion)

    def model(self, run: Run) -> Tree:
        return self._saved[run.index]["model"]

    def candidates(self, run: Run) -> list[Candidate]:
        """What the run chose among, best first. Empty if the method makes no such choice."""
        return self.method.candidates(self.model(run))

    def scaling(self, run: Run) -> Scaling:
        return Scaling(**self._saved[run.index]["scaling"])

    def apply(self, run: Run, inputs: np.ndarray, confounders: Sequence[Variable] = ()) -> Outputs:
        """The method's outputs, with "prediction" and, for classes, "probabilities"."""
        return self._with_prediction(run, self._map(self.method.apply, run, inputs, None, confounders))

    def predict(self, run: Run, inputs: np.ndarray, confounders: Sequence[Variable] = ()) -> Outputs:
        """Like `apply`, but without the features and codes."""
        return self._with_prediction(run, self._map(self._scores, run, inputs, None, confounders))

    def decode(self, run: Run, task_code: np.ndarray, confounder_code: np.ndarray) -> np.ndarray:
        """Inputs in their own units."""
        model, scaling = self._on_device(run)
        codes = np.asarray(task_code, np.float32), np.asarray(confounder_code, np.float32)
        return collect(
            (self._decode(model, scaling, *block) for block in padded_blocks(codes, self._size)), len(task_code)
        )

    def diagnose(self, run: Run, inputs: np.ndarray, label: Variable) -> dict[str, float]:
        if self.method.diagnose is None:
            return {}
        figures = self._map(self.method.diagnose, run, inputs, label, (), cost=_DIAGNOSIS_COST)
        return {name: float(values.mean()) for name, values in figures.items()}

    def input_gradients(self, run: Run, inputs: np.ndarray, confounders: Sequence[Variable] = ()) -> np.ndarray:
        """Of the predicted class's margin, or of the amount, with respect to the scaled inputs."""
        return self._map(self._gradients, run, inputs, None, confounders)["gradients"]

    @property
    def _size(self) -> int:
        return math.prod(self.problem.spec.shape)

    @functools.cached_property
    def _decode(self) -> Callable[..., Array]:
        decode = self.method.decode
        if decode is None:
            raise UserError(f"{self.name} has no decoder. cibp_vae and cvae have one.")
        return outer_jit(full_precision(lambda model, scaling, *codes: scaling.raw_inputs(decode(model, *codes))))

    @functools.cached_property
    def _scores(self) -> Callable[[Tree, Batch], Outputs]:
        apply = self.method.apply
        return lambda model, batch: {"scores": apply(model, batch)["scores"]}

    @functools.cached_property
    def _gradients(self) -> Callable[[Tree, Batch], Outputs]:
        apply, categorical = self.method.apply, bool(self.problem.classes)

        def margin(x: Array, model: Tree, batch: Batch) -> Array:
            scores = apply(model, batch._replace(x=x))["scores"]
            return jnp.sum(scores.max(1) - scores.mean(1) if categorical else scores)

        return lambda model, batch: {"gradients": jax.grad(margin)(batch.x, model, batch)}

    def _map(
        self,
        function: Callable,
        run: Run,
        inputs: np.ndarray,
        label: Variable | None,
        confounders: Sequence[Variable],
        cost: int = 1,
    ) -> Outputs:
        model, scaling = self._on_device(run)
        stored = store(inputs, label, confounders if self.method.needs_confounders else (), self.problem)
        return collect(
            (on_stored(function)(model, scaling, block) for block in padded_blocks(stored, cost * self._size)),
            len(inputs),
        )

    def _on_device(self, run: Run) -> tuple[Tree, Scaling]:
        return jax.device_put((self.model(run), self.scaling(run).tiled(self.problem.spec.shape)))

    def _with_prediction(self, run: Run, outputs: Outputs) -> Outputs:
        scores = outputs["scores"].astype(np.float64)
        if not self.problem.classes:
            return {**outputs, "prediction": scores[:, 0] * self.scaling(run).y_scale + self.scaling(run).y_shift}
        odds = np.exp(scores - scores.max(1, keepdims=True))
        return {**outputs, "prediction": self.problem.decide(odds), "probabilities": odds / odds.sum(1, keepdims=True)}
