"""metrics.json and report.html, from a workdir's finished runs."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from cibp_jax.api import record
from cibp_jax.api.model import Model, load
from cibp_jax.config.data import DataOptions
from cibp_jax.data.atomic import replacing
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.load import fingerprint, load_dataset
from cibp_jax.data.splits import make_folds, split_notes
from cibp_jax.engine.monitor import Monitor
from cibp_jax.engine.workdir import write_json
from cibp_jax.errors import UserError, as_line
from cibp_jax.evaluation.analysis import Analysis

_ANALYSES = ("performance", "latents")


def report(workdir: str | Path, network: Any = None) -> Path:
    """Writes report.html, and returns its path.

    It redraws from saved results, so it needs no data. If the runs have not been evaluated yet, as after a job
    array, it first reads the data from where training found it.
    """
    model = load(workdir, network)
    with model.files.claim():
        if _analysed(model):
            _draw(model)
        else:
            _ = model.trained  # Says so at once if runs are unfinished.
            write_results(model, *_training_data(model), Monitor(model.workdir, quiet=False), analyse=True)
    return model.files.report_file


def write_results(model: Model, dataset: Dataset, folds: list[Fold], monitor: Monitor, analyse: bool) -> None:
    data = _describe_data(model, dataset, folds)
    if _analysed(model) and all(model.metrics["data"][key] == data[key] for key in ("known", "known_fingerprint")):
        if analyse and not model.files.report_file.exists():
            _draw(model)
        return
    methods = {
        name: {
            "settings": model.config["methods"][name]["settings"],
            "runs": [dataclasses.asdict(run) for run in trained.runs],
            "chosen": [run.index for run in trained.chosen],
            "best": trained.best.index,
        }
        for name, trained in model.trained.items()
    }
    metrics: dict[str, Any] = {"data": data, "methods": methods}
    if analyse:
        monitor.say("Evaluating on held-out rows.")
        metrics["comparison"] = _analyse(model, dataset, folds, methods)
        model.files.report_file.unlink(missing_ok=True)  # So that a kill cannot leave it beside newer metrics.
    write_json(model.files.metrics_file, metrics)
    if analyse:
        _draw(model)


def saved_arrays(model: Model) -> dict[str, dict[str, dict[str, np.ndarray]]]:
    """For each method and analysis, the arrays that the report draws."""
    arrays: dict[str, Any] = {}
    for name, entry in model.metrics["methods"].items():
        for analysis in filter(entry.__contains__, _ANALYSES):
            with np.load(model.files.arrays_file(name, analysis)) as archive:
                arrays.setdefault(name, {})[analysis] = dict(archive)
    return arrays


def summarise(model: Model) -> list[str]:
    if _analysed(model):
        from cibp_jax.reporting.training import summary_lines

        return [*summary_lines(model.metrics), f"Report: {model.files.report_file}"]
    return [f"Saved in {model.workdir}. When all runs have ended, `cibp report` evaluates them."]


def _analysed(model: Model) -> bool:
    try:
        metrics = model.metrics
    except UserError:  # Missing or damaged, and made again either way.
        return False
    if "comparison" not in metrics:
        return False
    files = [
        model.files.arrays_file(name, a) for name, entry in metrics["methods"].items() for a in _ANALYSES if a in entry
    ]
    return all(file.is_file() for file in files)


def _analyse(model: Model, dataset: Dataset, folds: list[Fold], methods: dict[str, Any]) -> dict[str, Any]:
    """Adds each analysis to `methods`, saves its arrays, and returns the comparison of the methods."""
    from cibp_jax.evaluation.runs import latents, performance

    performances: dict[str, Analysis] = {}
    benches: dict[int, Any] = {}  # The independent classifiers, fitted once for all methods.
    for name, trained in model.trained.items():
        analyses = {"performance": performance.analyse(trained, dataset, folds)}
        if trained.method.decode is not None:
            analyses["latents"] = latents.analyse(trained, dataset, folds, benches)
        for kind, analysis in analyses.items():
            methods[name][kind] = analysis.metrics
            with replacing(model.files.arrays_file(name, kind)) as draft, open(draft, "wb") as file:
                np.savez(file, allow_pickle=False, **analysis.arrays)
        performances[name] = analyses["performance"]
    return performance.compare(performances, dataset, folds)


def _draw(model: Model) -> None:
    from cibp_jax.reporting.training import write_training_report

    write_training_report(model.files.report_file, model.metrics, saved_arrays(model))


def _describe_data(model: Model, dataset: Dataset, folds: list[Fold]) -> dict[str, Any]:
    source = model.config["data"]
    known_only = dataclasses.replace(dataset, inputs=dataset.inputs[:1], confounders=dataset.known)
    return {
        "name": source.get("dataset")
        or ("your table" if source["table"] == record.IN_MEMORY else Path(source["table"]).name),
        "rows": len(dataset),
        "label": dataset.label.name,
        "classes": dataset.label.levels,
        "confounders": [variable.name for variable in dataset.confounders],
        "known": [variable.name for variable in dataset.known],
        "known_fingerprint": fingerprint(known_only)["confounders"],
        "spec": dataclasses.asdict(dataset.spec),
        "notes": [as_line(note) for note in (*dataset.notes, *split_notes(dataset, folds))],
        "folds": [
            {"train": len(fold.train), "val": len(fold.val)} | {name: len(rows) for name, rows in fold.tests.items()}
            for fold in folds
        ],
    }


def _training_data(model: Model) -> tuple[Dataset, list[Fold]]:
    if record.IN_MEMORY in model.config["data"].values():
        raise UserError(f"{model.workdir} was trained on data in memory. Repeat the call to train, with report=True.")
    options = DataOptions(**model.config["data"])
    dataset = load_dataset(options, model.workdir / "cache")
    record.refuse_changes(model.config, {**model.config, "fingerprint": fingerprint(dataset)}, model.workdir)
    return dataset, make_folds(dataset, options.folds, options.data_seed)
