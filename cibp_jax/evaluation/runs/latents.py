"""The analysis of a VAE's codes: every chosen run on its own fold's held-out rows, and the median over them."""

from functools import partial
from typing import Any

import numpy as np

from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.engine.trained import Run, Trained
from cibp_jax.evaluation.analysis import Analysis
from cibp_jax.evaluation.latents.bench import Bench, make_bench
from cibp_jax.evaluation.latents.examples import studied_columns
from cibp_jax.evaluation.latents.gallery import gallery
from cibp_jax.evaluation.latents.study import FLIPPED_ROWS, Autoencoder, Study
from cibp_jax.evaluation.latents.switches import rank_switches
from cibp_jax.evaluation.runs.threads import for_each_run

BOUND_ROWS = 128  # The importance bound decodes each row many times.
_FEW_RUNS = 8  # With more, all but the best flip fewer rows. Their median is no less precise.


def analyse(trained: Trained, dataset: Dataset, folds: list[Fold], benches: dict[int, Bench] | None = None) -> Analysis:
    """Probes, swaps, triggering units and recurring switches. docs/latents.md lists the metrics.

    Give the same `benches`, at first empty, for every method on one dataset, and each fold's judges are fitted once.
    """
    benches = {} if benches is None else benches
    for fold in {run.fold for run in trained.chosen} - benches.keys():
        benches[fold] = make_bench(dataset, folds[fold])
    best = trained.best

    def examine(run: Run) -> tuple[Study, dict[str, Any]]:
        bench = benches[run.fold]
        rows = FLIPPED_ROWS if run is best or len(trained.chosen) <= _FEW_RUNS else FLIPPED_ROWS // 4
        study = Study(Autoencoder(partial(trained.apply, run), partial(trained.decode, run)), bench, rows)
        bounded = bench.test.head(BOUND_ROWS)
        return study, {
            **study.metrics(),
            "bounds": trained.diagnose(run, bounded.inputs, bounded.label),
            **bench.summary,
            "rows": {**bench.summary["rows"], "flipped": len(study.edited.inputs), "bounds": len(bounded.inputs)},
        }

    examined = for_each_run(examine, trained.chosen)
    studies = {index: study for index, (study, _) in examined.items()}
    figures = {index: found for index, (_, found) in examined.items()}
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
