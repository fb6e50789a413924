"""metrics.json, predictions.csv and report.html, from a workdir's finished runs."""

from pathlib import Path
from typing import Any

from cibp_jax.api import record
from cibp_jax.api.model import Model, load
from cibp_jax.api.saved import read_results, save_results
from cibp_jax.api.study import read_study
from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.load import fingerprint
from cibp_jax.data.table import write_csv
from cibp_jax.engine.monitor import Monitor
from cibp_jax.errors import UserError
from cibp_jax.evaluation.metrics import MethodMetrics, Metrics, Results
from cibp_jax.evaluation.runs.job import describe_data, evaluate
from cibp_jax.evaluation.runs.predictions import predict_held_out, prediction_table

PREDICTIONS = "predictions.csv"


def report(workdir: str | Path, network: Any = None) -> Path:
    """Writes report.html, and returns its path.

    It redraws from saved results, so it needs no data. If the runs have not been evaluated yet, as after a job
    array, it first reads the data from where training found it.
    """
    model = load(workdir, network)
    with model.files.claim():
        results, damage = _saved(model)
        if results:
            _draw(model, results)
            return model.files.report_file
        try:
            _ = model.trained  # Says so at once if runs are unfinished.
            dataset, folds = _training_data(model)
        except UserError as error:
            if damage:
                raise UserError(f"{damage} To make it again, mend this first: {error}") from error
            raise
        write_results(model, dataset, folds, Monitor(model.workdir, quiet=False), analyse=True)
    return model.files.report_file


def write_results(model: Model, dataset: Dataset, folds: list[Fold], monitor: Monitor, analyse: bool) -> None:
    """Writes whatever is missing, damaged or out of date."""
    data = describe_data(_data_name(model), dataset, folds, model.backbone.record.name if model.backbone else None)
    saved, damage = _saved(model)
    known = data.known, data.known_fingerprint
    if saved and known == (saved.metrics.data.known, saved.metrics.data.known_fingerprint):
        if analyse and not model.files.report_file.exists():
            _draw(model, saved)
        if not (model.workdir / PREDICTIONS).exists():
            _write_predictions(model, saved, dataset, folds)
        return
    methods = {
        name: MethodMetrics(
            model.config["methods"][name]["settings"], each.runs, [run.index for run in each.chosen], each.best.index
        )
        for name, each in model.trained.items()
    }
    results = Results(Metrics(data, methods), {})
    if analyse:
        monitor.say(" ".join(filter(None, [damage, "Evaluating on held-out rows."])))
        results = evaluate(results.metrics, model.trained, dataset, folds)
        if model.backbone:
            for name, trained in model.trained.items():
                results.arrays[name, "performance"] |= model.backbone.evidence(trained, dataset, folds)
    _write_predictions(model, results, dataset, folds)
    save_results(model.files, results)
    if analyse:
        _draw(model, results)


def _write_predictions(model: Model, results: Results, dataset: Dataset, folds: list[Fold]) -> None:
    """The leading method's go in predictions.csv. If there are several, each also has a file in analysis/."""
    path = model.workdir / PREDICTIONS
    is_the_users = model.config["format_version"] == 1 and path.exists()  # That format wrote none.
    for name, trained in model.trained.items():
        arrays = results.arrays.get((name, "performance")) or predict_held_out(trained, dataset, folds)
        table = prediction_table(arrays, trained.problem, dataset, folds)
        if len(model.trained) > 1:
            write_csv(table, model.files.arrays_file(name, "predictions").with_suffix(".csv"))
        if name == results.metrics.lead and not is_the_users:
            write_csv(table, path)


def _saved(model: Model) -> tuple[Results | None, str]:
    """The saved results, or else what is wrong with them."""
    try:
        return read_results(model.files), ""
    except UserError as damage:
        return None, str(damage)


def _draw(model: Model, results: Results) -> None:
    from cibp_jax.reporting.training import write_training_report

    write_training_report(model.files.report_file, results)


def _data_name(model: Model) -> str:
    source = model.config["data"]
    return source.get("dataset") or (
        "your table" if source["table"] == record.IN_MEMORY else Path(source["table"]).name
    )


def _training_data(model: Model) -> tuple[Dataset, list[Fold]]:
    if record.IN_MEMORY in model.config["data"].values():
        raise UserError(f"{model.workdir} was trained on data in memory. Repeat the call to train, with report=True.")
    dataset, folds = read_study(DataOptions(**model.config["data"]), model.files, model.config)
    record.refuse_changes(model.config, {**model.config, "fingerprint": fingerprint(dataset)}, model.workdir)
    return model.backbone.dataset(dataset, quiet=False) if model.backbone else dataset, folds
