"""A workdir's results on disk: metrics.json, and the arrays in analysis/."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cibp_jax.data.atomic import replacing
from cibp_jax.engine.workdir import Workdir
from cibp_jax.errors import UserError
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.metrics import Metrics, Results
from cibp_jax.evaluation.records import read_record, write_record


def save_results(files: Workdir, results: Results) -> None:
    if results.arrays:
        files.report_file.unlink(missing_ok=True)  # So that a kill cannot leave it beside newer metrics.
    for (method, analysis), arrays in results.arrays.items():
        with replacing(files.arrays_file(method, analysis)) as draft, open(draft, "wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    write_record(files.metrics_file, results.metrics)


def read_results(files: Workdir) -> Results | None:
    """None if the runs have not been evaluated. A missing or damaged part is a `UserError` that names it."""
    metrics = _evaluated(files)
    if metrics is None:
        return None
    analyses = [(name, "performance") for name in metrics.methods]
    analyses += [(name, "latents") for name, method in metrics.methods.items() if method.latents]
    return Results(metrics, {analysis: _read_arrays(files.arrays_file(*analysis)) for analysis in analyses})


def summarise(files: Workdir, labels: Sequence[Workdir], refits: Sequence[str]) -> list[str]:
    """The lines that a command prints. `labels` are the workdirs that hold the results, and `refits` are lines too."""
    evaluated = [metrics for each in labels if (metrics := _evaluated(each))]
    if len(evaluated) < len(labels):
        return [*refits, f"Saved in {files.path}. When all runs have ended, `cibp report` evaluates them."]
    from cibp_jax.reporting.answer import summary_lines

    # A blank line parts the labels.
    lines = [line for metrics in evaluated for line in (*summary_lines(metrics), *[""] * (len(labels) > 1))]
    return [*lines, *refits, f"Report: {files.report_file}"]


def _evaluated(files: Workdir) -> Metrics | None:
    metrics = read_record(files.metrics_file, Metrics) if files.metrics_file.is_file() else None
    return metrics if metrics and metrics.comparison else None


def _read_arrays(path: Path) -> Arrays:
    try:
        with open(path, "rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is {'damaged' if path.exists() else 'missing'}.") from error
