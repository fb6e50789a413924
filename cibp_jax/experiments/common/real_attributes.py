"""Benchmarks with a real confounder and a known answer. Nothing is painted on the inputs.

Training rows are drawn so that a recorded attribute agrees with the label in 90% of them. Every row is tested once in
each draw, and the four cells of label × attribute count equally. The oracle gets as many rows, with no association.
"""

import dataclasses
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.api import record
from cibp_jax.api.backbone import JobBackbone
from cibp_jax.api.request import Request
from cibp_jax.api.train import plan_jobs
from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.dataset import Dataset, Fold, Variable
from cibp_jax.data.load import load_dataset
from cibp_jax.data.scaling import describe_problem
from cibp_jax.data.splits import make_folds
from cibp_jax.engine import runtime
from cibp_jax.engine.loop import train_runs
from cibp_jax.engine.monitor import Monitor
from cibp_jax.engine.trained import Trained
from cibp_jax.engine.workdir import Workdir
from cibp_jax.errors import UserError
from cibp_jax.experiments.common.job import workdir_of
from cibp_jax.experiments.common.standings import Entry

AGREEMENT = 0.9
FOLDS = 4
_DRAWS = 4


class Attribute(NamedTuple):
    """Something that is true or false of each row of a table."""

    name: str
    column: str
    holds: Callable[[pd.Series], pd.Series]

    def of(self, table: pd.DataFrame) -> Variable:
        return Variable(self.name, self.holds(table[self.column]).to_numpy(np.float64), ("no", "yes"))


class RealBenchmark(NamedTuple):
    dataset: str
    label: Attribute
    confounder: Attribute

    @property
    def title(self) -> str:
        return f"{_TITLES[self.dataset]}: {self.label.name}, confounded by {self.confounder.name}"


_TITLES = {"nih_cxr": "Chest X-rays", "ptbxl": "PTB-XL", "ixi_fs": "IXI cortical thickness"}
_MALE = Attribute("male", "sex", lambda sex: sex == "M")
_AP = Attribute("AP view", "view", lambda view: view == "AP")
_ABNORMAL = Attribute("abnormal", "abnormal", lambda abnormal: abnormal == 1)
_OLDER = Attribute("older half", "age", lambda age: age >= age.median())
REAL_BENCHMARKS = {
    "xray_sex_view": RealBenchmark("nih_cxr", _MALE, _AP),
    "xray_pneumonia_view": RealBenchmark("nih_cxr", Attribute("pneumonia", "pneumonia", lambda found: found == 1), _AP),
    "xray_age_sex": RealBenchmark("nih_cxr", Attribute("46 or older", "age", lambda age: age >= 46), _MALE),
    "ptbxl_sex": RealBenchmark("ptbxl", _ABNORMAL, _MALE),
    "ptbxl_age": RealBenchmark("ptbxl", _ABNORMAL, _OLDER),
    "ptbxl_device": RealBenchmark(
        "ptbxl", _ABNORMAL, Attribute("AT recorder", "device", lambda name: name.str[:2] == "AT")
    ),
    "ixi_site": RealBenchmark("ixi_fs", _OLDER, Attribute("Guy's Hospital", "site", lambda site: site == "Guys")),
    "ixi_sex": RealBenchmark("ixi_fs", _OLDER, _MALE),
}


def entries(options: ReproduceOptions, name: str, arms: Mapping[str, Mapping[str, object]]) -> dict[str, Entry]:
    """The oracle, which is `linear`, and then each of `arms`: a method's name with its keywords of `train`."""
    dataset = _load(options, REAL_BENCHMARKS[name])
    found = {}
    for title, keywords in {"oracle": {"method": "linear"}, **arms}.items():
        if not options.quiet:
            print(f"== {name}/{title}", file=sys.stderr, flush=True)
        seeds = [(options.data_seed or 0, draw) for draw in range(options.seeds or _DRAWS)]
        folds = [fold for seed in seeds for fold in draw_folds(dataset, 0.5 if title == "oracle" else AGREEMENT, seed)]
        request = Request.of({**keywords, "quiet": options.quiet})
        found[title] = Entry.of(_train(options, f"{name}/{title}", request, dataset, folds), dataset, folds, FOLDS)
    return found


def draw_folds(dataset: Dataset, agreement: float, seed: tuple[int, ...]) -> Iterator[Fold]:
    """One draw. The test rows, and the number of training rows, are the same whatever the `agreement`."""
    groups = np.unique(dataset.groups, return_inverse=True)[1]
    fold_of_row = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % FOLDS
    cells = 2 * dataset.label.values + dataset.confounders[0].values
    for fold in range(FOLDS):
        rng = np.random.default_rng([*seed, fold])
        pools = [np.flatnonzero((fold_of_row != fold) & (cells == cell)) for cell in range(4)]
        sizes = np.array([len(pool) for pool in pools])
        per_class = int(min(sizes[[0, 3]].min() / AGREEMENT, 2 * sizes.min())) - 1
        if per_class < 10:
            raise UserError(f"Too few rows for this benchmark: a fold's four cells have {sizes.tolist()}.")
        agreeing = round(per_class * agreement)
        counts = agreeing, per_class - agreeing, per_class - agreeing, agreeing
        split = np.where(fold_of_row == fold, "test", "spare")
        for pool, count in zip(pools, counts, strict=True):
            split[rng.choice(pool, count, replace=False)] = "train"
        yield from make_folds(dataclasses.replace(dataset, split=split), None, fold)


def _load(options: ReproduceOptions, benchmark: RealBenchmark) -> Dataset:
    request = Request.of({"dataset": benchmark.dataset, "data_dir": options.data_dir, "quiet": options.quiet})
    runtime.start(request.job)
    dataset = load_dataset(request.data)
    kept = dataset.table[[benchmark.label.column, benchmark.confounder.column]].notna().all(axis=1).to_numpy(copy=True)
    if benchmark.dataset == "ptbxl":  # A patient's beats are near copies, so that more would add only time.
        kept &= ~pd.Series(dataset.groups).duplicated().to_numpy()
    table = dataset.table[kept].reset_index(drop=True)
    label, confounder = benchmark.label.of(table), benchmark.confounder.of(table)
    dataset = Dataset(dataset.inputs[kept], dataset.spec, table, label, (confounder,), (), dataset.groups[kept])
    backbone = JobBackbone.chosen(request, dataset, np.arange(len(dataset)))
    return backbone.dataset(dataset) if backbone else dataset


def _train(options: ReproduceOptions, folder: str, request: Request, dataset: Dataset, folds: list[Fold]) -> Trained:
    """Folds of different draws overlap, which no flag of `train` can say. As one job they share a compilation."""
    config = record.new_config(request, dataset, describe_problem(dataset, folds[0].train))
    identity = repr((config["version"], config["asked"], config["fingerprint"], options.data_seed, len(folds)))
    workdir = Workdir(workdir_of(options) / f"{folder}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}")
    ((task, runs),), _ = plan_jobs(request, dataset, folds, config)
    with workdir.claim():
        train_runs(task, runs, workdir, Monitor(workdir.path, options.quiet))
    return Trained.read(workdir, task.name, task.method, task.problem, len(runs))
