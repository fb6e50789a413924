"""metrics.json, predictions.csv and report.html, from a workdir's finished runs."""

from pathlib import Path
from typing import Any

from cibp_jax.api import record
from cibp_jax.api.model import Model, load
from cibp_jax.api.saved import read_results, save_results
from cibp_jax.api.study import by_label, read_study
from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.labels import where_known
from cibp_jax.data.load import fingerprint
from cibp_jax.data.table import write_csv
from cibp_jax.engine.monitor import Monitor
from cibp_jax.errors import UserError
from cibp_jax.evaluation.metrics import MethodMetrics, Metrics, Results
from cibp_jax.evaluation.records import read_record, write_record
from cibp_jax.evaluation.runs.job import describe_data, evaluate
from cibp_jax.evaluation.runs.predictions import labels_table, predict_held_out, prediction_table

PREDICTIONS = "predictions.csv"


def report(workdir: str | Path, network: Any = None) -> Path:
    """Writes report.html, and returns its path.

    It redraws from saved results, so it needs no data. If the runs have not been evaluated yet, as after a job
    array, it first reads the data from where training found it.
    """
    model = load(workdir, network)
    with model.files.claim():
        saved = {label: _saved(each) for label, each in model.by_label.items()}
        if all(results for results, _ in saved.values()):
            _draw(model, {label: results for label, (results, _) in saved.items() if results})
            return model.files.report_file
        try:
            for each in model.by_label.values():
                _ = each.trained  # Says so at once if runs are unfinished.
            dataset, folds = _training_data(model)
        except UserError as error:
            if damage := " ".join(damage for _, damage in saved.values() if damage):
                raise UserError(f"{damage} To make it again, mend this first: {error}") from error
            raise
        for each, study in zip(model.by_label.values(), by_label(dataset, folds), strict=True):
            write_results(each, *where_known(*study), Monitor(each.workdir, quiet=False), analyse=True)
        if dataset.labels:
            write_joint_results(model, dataset, folds)
    return model.files.report_file


def write_results(model: Model, dataset: Dataset, folds: list[Fold], monitor: Monitor, analyse: bool) -> None:
    """Writes whatever is missing, damaged or out of date."""
    data = describe_data(_data_name(model), dataset, folds, model.backbone.record.name if model.backbone else None)
    saved, damage = _saved(model)
    draws = analyse and not model.config.get("is_inner")  # Several labels share one report.
    known = data.known, data.known_fingerprint
    if saved and known == (saved.metrics.data.known, saved.metrics.data.known_fingerprint):
        if draws and not model.files.report_file.exists():
            _draw(model, {data.label: saved})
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
        scored = {name: trained.for_scoring(dataset, folds) for name, trained in model.trained.items()}
        results = evaluate(results.metrics, scored, dataset, folds)
        if model.backbone:
            for name, trained in scored.items():
                results.arrays[name, "performance"] |= model.backbone.evidence(trained, dataset, folds)
    _write_predictions(model, results, dataset, folds)
    if model.config.get("is_inner"):
        model.files.outer.report_file.unlink(missing_ok=True)  # So that a kill cannot leave it beside newer metrics.
    save_results(model.files, results)
    if draws:
        _draw(model, {data.label: results})


def write_joint_results(model: Model, dataset: Dataset, folds: list[Fold]) -> None:
    """The outer files of a job with several labels, once each label has its own."""
    metrics = _write_joint_metrics(model)
    if not (model.workdir / PREDICTIONS).exists():
        leading = [each.trained[metrics[label].lead] for label, each in model.by_label.items()]
        write_csv(labels_table(leading, dataset, folds), model.workdir / PREDICTIONS)
    if not model.files.report_file.exists() and all(each.comparison for each in metrics.values()):
        _draw(model, {label: found for label, each in model.by_label.items() if (found := read_results(each.files))})


def _write_joint_metrics(model: Model) -> dict[str, Metrics]:
    metrics = {label: read_record(each.files.metrics_file, Metrics) for label, each in model.by_label.items()}
    write_record(model.files.metrics_file, {"labels": metrics})
    return metrics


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


def _draw(model: Model, results: dict[str, Results]) -> None:
    """`results` are those of each label."""
    from cibp_jax.reporting.labels import write_labels_report
    from cibp_jax.reporting.training import write_training_report

    if len(results) > 1:
        _write_joint_metrics(model)
        write_labels_report(model.files.report_file, results)
    else:
        write_training_report(model.files.report_file, *results.values())


def _data_name(model: Model) -> str:
    source = model.config["data"]
    return source.get("dataset") or (
        "your table" if source["table"] == record.IN_MEMORY else Path(source["table"]).name
    )


def _training_data(model: Model) -> tuple[Dataset, list[Fold]]:
    if model.config.get("is_inner"):
        raise UserError(f"{model.workdir} is one label of a job. Run `cibp report` on {model.files.outer.path}.")
    if record.IN_MEMORY in model.config["data"].values():
        raise UserError(f"{model.workdir} was trained on data in memory. Repeat the call to train, with report=True.")
    dataset, folds = read_study(DataOptions(**model.config["data"]), model.files, model.config)
    record.refuse_changes(model.config, {**model.config, "fingerprint": fingerprint(dataset)}, model.workdir)
    return model.backbone.dataset(dataset) if model.backbone else dataset, folds
