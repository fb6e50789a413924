"""The analysis of a VAE's codes: every chosen run on its own fold's held-out rows, and the median over them."""

from functools import partial
from typing import Any

import numpy as np

from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.engine.trained import Trained
from cibp_jax.evaluation.analysis import Analysis
from cibp_jax.evaluation.latents.bench import Bench, make_bench
from cibp_jax.evaluation.latents.examples import studied_columns
from cibp_jax.evaluation.latents.gallery import gallery
from cibp_jax.evaluation.latents.study import Autoencoder, Study
from cibp_jax.evaluation.latents.switches import rank_switches

BOUND_ROWS = 128  # The importance bound decodes each row many times.


def analyse(trained: Trained, dataset: Dataset, folds: list[Fold], benches: dict[int, Bench] | None = None) -> Analysis:
    """Probes, swaps, triggering units and recurring switches. docs/latents.md lists the metrics.

    Give the same `benches`, at first empty, for every method on one dataset, and each fold's judges are fitted once.
    """
    benches = {} if benches is None else benches
    studies, figures = {}, {}
    for run in trained.chosen:
        if run.fold not in benches:
            benches[run.fold] = make_bench(dataset, folds[run.fold])
        bench = benches[run.fold]
        study = studies[run.index] = Study(
            Autoencoder(partial(trained.apply, run), partial(trained.decode, run)), bench
        )
        bounded = bench.test.head(BOUND_ROWS)
        figures[run.index] = {
            **study.metrics(),
            "bounds": trained.diagnose(run, bounded.inputs, bounded.label),
            **bench.summary,
            "rows": {**bench.summary["rows"], "flipped": len(study.edited.inputs), "bounds": len(bounded.inputs)},
        }
    best = trained.best
    peers = {run.index: studies[run.index] for run in trained.chosen if run.fold == best.fold}
    del peers[best.index]
    switches = rank_switches(studies[best.index], peers)
    columns, left_out = studied_columns(dataset)
    median = _median(list(figures.values()))
    # Some levels are flipped only in the runs with a good gate, and a median of just those would flatter.
    median["flips"] = {
        name: flips for name, flips in median["flips"].items() if all(name in run["flips"] for run in figures.values())
    }
    metrics = {
        "best": best.index,
        "label": dataset.label.name,
        "continuous": [variable.name for variable in (dataset.label, *columns) if not variable.categorical],
        "left_out": left_out,
        "runs": [
            {"index": run.index, "seed": run.seed, "fold": run.fold, **figures[run.index]} for run in trained.chosen
        ],
        "median": median,
        "switches": switches,
    }
    return Analysis(metrics, gallery(studies[best.index], switches))


def _median(trees: list[dict[str, Any]]) -> dict[str, Any]:
    """Each number's median over the runs that have it. Names and yes-or-no entries are dropped."""
    medians: dict[str, Any] = {}
    for key in dict.fromkeys(key for tree in trees for key in tree):
        values = [tree[key] for tree in trees if tree.get(key) is not None]
        if not values:
            medians[key] = None
        elif isinstance(values[0], dict):
            medians[key] = _median(values)
        elif not isinstance(values[0], str | bool):
            median = float(np.median(values))
            medians[key] = int(median) if isinstance(values[0], int) and median.is_integer() else median
    return medians
