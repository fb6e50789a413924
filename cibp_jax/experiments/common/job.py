"""One call to `train`, in its own folder of the experiment's workdir, with its saved results at hand."""

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np

from cibp_jax.api.results import saved_arrays
from cibp_jax.api.train import train
from cibp_jax.config.data import DataOptions
from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.load import load_dataset
from cibp_jax.data.splits import make_folds
from cibp_jax.engine.plan import Run
from cibp_jax.evaluation.conditioning import principal_components
from cibp_jax.evaluation.dependence import dcor2_within, mutual_information_within
from cibp_jax.reporting.wording import dig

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
        self.metrics = self.model.metrics

    @functools.cached_property
    def arrays(self) -> dict[str, dict[str, dict[str, np.ndarray]]]:
        return saved_arrays(self.model)

    @functools.cached_property
    def dataset(self) -> Dataset:
        return load_dataset(self._data)

    @functools.cached_property
    def folds(self) -> list[Fold]:
        return make_folds(self.dataset, self._data.folds, self._data.data_seed)

    def method(self, name: str) -> Arm:
        return Arm(self, name)


class Arm:
    """One method of one job."""

    def __init__(self, job: Job, name: str) -> None:
        self.job, self.name = job, name
        self.trained, self.metrics = job.model.trained[name], job.metrics["methods"][name]

    @property
    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        return self.job.arrays[self.name]

    def test(self, name: str = "test") -> dict[str, Any]:
        return self.metrics["performance"]["tests"][name]

    def by_seed(self, *keys: str, test: str = "test") -> list[Any]:
        """A figure of the performance analysis, for each seed."""
        return [dig(seed, *keys) for seed in self.test(test)["seeds"]]

    def latent(self, *keys: str) -> Any:
        """A figure of the latent analysis: the median over the runs, or None."""
        return dig(self.metrics["latents"]["median"], *keys)

    def apply(self, run: Run, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self.trained.apply(run, self.job.dataset.inputs[rows])

    def reconstruct(self, run: Run, rows: np.ndarray) -> np.ndarray:
        codes = self.apply(run, rows)
        return self.trained.decode(run, codes["task_code"], codes["confounder_code"])

    def mean_history(self, name: str) -> np.ndarray:
        """(steps, 2): a logged figure's mean over the chosen runs, for as long as all of them trained."""
        curves = [np.array(run.history[name]) for run in self.trained.chosen]
        return np.mean([curve[: min(map(len, curves))] for curve in curves], axis=0)


def dependence(features: np.ndarray, dataset: Dataset, rows: np.ndarray) -> dict[str, dict[str, float]]:
    """The supplement's measures of how `features` depend on the first confounder, in each class of `rows`."""
    label, confounder = dataset.label.take(rows), dataset.confounders[0].take(rows)
    leading = principal_components(np.asarray(features, np.float64), _INFORMATION_COMPONENTS)
    return {
        "dcor2": dcor2_within(features, confounder, label, unbiased=False).by_label,
        "mutual_information": mutual_information_within(leading, confounder, label).by_label,
    }
