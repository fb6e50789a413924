"""One call to `train`, in its own folder of the experiment's workdir, with its saved results at hand."""

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np

from cibp_jax.api.saved import read_results
from cibp_jax.api.train import train
from cibp_jax.config.data import DataOptions
from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.load import load_dataset
from cibp_jax.data.splits import make_folds
from cibp_jax.engine.plan import Run
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.conditioning import principal_components
from cibp_jax.evaluation.dependence import dcor2_within, mutual_information_within
from cibp_jax.evaluation.latents.findings import Latents
from cibp_jax.evaluation.metrics import HeldOut, Metrics, Performance
from cibp_jax.evaluation.records import read_record

_INFORMATION_COMPONENTS = 4  # Nearest-neighbour estimates of mutual information fail in many dimensions.


def workdir_of(options: ReproduceOptions) -> Path:
    return Path(options.workdir or "").expanduser()


class Job:
    """Trains or resumes on construction. `keywords` are those of `train`."""

    def __init__(self, options: ReproduceOptions, folder: str, **keywords: Any) -> None:
        if not options.quiet:
            print(f"== {folder}", file=sys.stderr, flush=True)
        keywords["data_seed"] = options.data_seed
        self._data = DataOptions.pick(keywords)
        self.model = train(workdir=workdir_of(options) / folder, quiet=options.quiet, **keywords)
        self.metrics = read_record(self.model.files.metrics_file, Metrics)

    @functools.cached_property
    def arrays(self) -> dict[tuple[str, str], Arrays]:
        results = read_results(self.model.files)
        return results.arrays if results else {}

    @functools.cached_property
    def dataset(self) -> Dataset:
        dataset = load_dataset(self._data)
        return self.model.backbone.dataset(dataset) if self.model.backbone else dataset

    @functools.cached_property
    def folds(self) -> list[Fold]:
        return make_folds(self.dataset, self._data.folds, self._data.data_seed)

    def method(self, name: str) -> Arm:
        return Arm(self, name)


class Arm:
    """One method of one job."""

    def __init__(self, job: Job, name: str) -> None:
        self.job, self.name = job, name
        self.trained, self.metrics = job.model.trained[name], job.metrics.methods[name]

    @property
    def performance(self) -> Performance:
        return self.job.metrics.performances[self.name]

    @property
    def latents(self) -> Latents:
        assert self.metrics.latents, f"{self.name} has no decoder."
        return self.metrics.latents

    def arrays(self, analysis: str = "performance") -> Arrays:
        return self.job.arrays[self.name, analysis]

    def test(self, name: str = "test") -> HeldOut:
        return self.performance.tests[name]

    def by_seed(self, score: str, test: str = "test") -> list[float]:
        return [seed.scores[score] for seed in self.test(test).seeds]

    def apply(self, run: Run, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self.trained.apply(run, self.job.dataset.inputs[rows])

    def reconstruct(self, run: Run, rows: np.ndarray) -> np.ndarray:
        codes = self.apply(run, rows)
        return self.trained.decode(run, codes["task_code"], codes["confounder_code"])

    def mean_history(self, name: str) -> np.ndarray:
        """(steps, 2): a logged figure's mean over the chosen runs, for as long as all of them trained."""
        curves = [np.array(run.history[name]) for run in self.trained.chosen]
        return np.mean([curve[: min(map(len, curves))] for curve in curves], axis=0)


def dependence(features: np.ndarray, dataset: Dataset, rows: np.ndarray) -> tuple[dict[str, float], dict[str, float]]:
    """The supplement's dcor² and mutual information of `features` and the first confounder, in each class."""
    label, confounder = dataset.label.take(rows), dataset.confounders[0].take(rows)
    leading = principal_components(np.asarray(features, np.float64), _INFORMATION_COMPONENTS)
    dcor2 = dcor2_within(features, confounder, label, unbiased=False)
    return dcor2.by_label, mutual_information_within(leading, confounder, label).by_label
