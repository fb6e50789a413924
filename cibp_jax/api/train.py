"""Trains, or resumes, every run of a job."""

import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any

from cibp_jax.api import record
from cibp_jax.api.backbone import plan_backbone
from cibp_jax.api.model import Model
from cibp_jax.api.request import TRAIN_OPTIONS, Request
from cibp_jax.api.study import read_study, save_tested
from cibp_jax.config.signature import takes
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.scaling import describe_problem
from cibp_jax.data.splits import split_notes
from cibp_jax.engine import runtime
from cibp_jax.engine.hardware import describe_devices, unused_gpu_advice
from cibp_jax.engine.loop import train_runs
from cibp_jax.engine.monitor import Monitor
from cibp_jax.engine.plan import Run, plan_runs
from cibp_jax.engine.task import Task
from cibp_jax.engine.workdir import Workdir, write_json
from cibp_jax.errors import Caution
from cibp_jax.methods import build_method


@takes(*TRAIN_OPTIONS)
def train(**keywords: Any) -> Model:
    """Trains every seed, fold and setting of each method, and writes the report.

    The keywords are the flags of `cibp train`, with a DataFrame or an array wherever a flag takes a file. The same
    call again resumes `workdir`. With no `workdir`, the files go when the model does.

    >>> import numpy as np, pandas as pd
    >>> table = pd.DataFrame({"ill": np.arange(60) % 2})
    >>> table["marker"] = 10 * table["ill"] + np.random.default_rng(0).normal(size=60)
    >>> model = train(table=table, inputs="marker", label="ill", method="linear", report=False, quiet=True)
    >>> model.predict(pd.DataFrame({"marker": [0.5, 9.5]}))["prediction"].tolist()
    [0, 1]
    """
    request = Request.of(keywords)
    runtime.start(request.job)
    scratch = None if request.job.workdir else tempfile.TemporaryDirectory()
    workdir = Workdir(Path(scratch.name if scratch else request.job.workdir or "").expanduser())
    monitor = Monitor(workdir.path if runtime.is_leader() else None, request.job.quiet)
    with runtime.shared_job(), contextlib.ExitStack() as claims:
        with runtime.together():
            saved = workdir.existing_config()
            dataset, folds = read_study(request.data, workdir, saved)
            config = record.new_config(request, dataset, describe_problem(dataset, folds[0].train))
            request, backbone = plan_backbone(request, config, saved, dataset, folds[0].train, workdir)
            if saved:
                record.refuse_changes(saved, config, workdir.path)
            jobs, config["methods"] = plan_jobs(request, dataset, folds, saved or config)
            if runtime.is_leader():
                claims.enter_context(workdir.claim(*request.job.share()))
                if backbone:
                    backbone.keep_in(workdir)
                _write_config(workdir, config)
                save_tested(workdir, saved or config, dataset, folds)
        _require_one_job(request, config, workdir)
        monitor.say(describe_devices())
        if advice := unused_gpu_advice():
            monitor.warn(advice)
        for note in (*dataset.notes, *split_notes(dataset, folds)):
            if isinstance(note, Caution):
                monitor.warn(note)
            else:
                monitor.say(note)
        if backbone:
            monitor.say(backbone.note)
            with runtime.together():
                dataset = backbone.dataset(dataset, quiet=request.job.quiet or not runtime.is_leader())
            jobs = [(dataclasses.replace(task, dataset=dataset), runs) for task, runs in jobs]
        for task, runs in jobs:
            train_runs(task, runs, workdir, monitor)
        model = Model(workdir, request.settings.network, {task.name: task.method for task, _ in jobs}, scratch)
        model.backbone = backbone
        with runtime.together():  # A process that left early would bring down the one that is writing.
            if runtime.is_leader() and request.job.share()[1] == 1:
                from cibp_jax.api.results import write_results

                write_results(model, dataset, folds, monitor, analyse=request.job.report)
    return model


def plan_jobs(
    request: Request, dataset: Dataset, folds: list[Fold], config: record.Json
) -> tuple[list[tuple[Task, list[Run]]], record.Json]:
    """Each method's runs, and their entries in config.json. A resumed job keeps the defaults that it began with."""
    problem, asked = record.saved_problem(config), request.sweep.grid()
    names = config.get("methods") or request.sweep.method or ("deconfound" if dataset.confounders else "cibp_vae",)
    seeds = range(request.sweep.seed, request.sweep.seed + request.sweep.seeds)
    jobs, entries = [], {}
    for name in names:
        if entry := config.get("methods", {}).get(name):
            method = build_method(name, record.saved_settings(entry, request.settings.network), problem)
            grid = entry["grid"]
        else:
            method = build_method(name, request.settings_with_sweep(), problem)
            grid = {k: v for k, v in method.sweep.items() if getattr(request.settings, k) is None}
            grid |= {k: v for k, v in asked.items() if k in method.reads}
        runs = plan_runs(seeds, len(folds), grid)
        jobs.append(
            (
                Task(
                    name, method, problem, dataset, folds, request.job, config["format_version"] < method.since_format
                ),
                runs,
            )
        )
        entries[name] = record.method_entry(method.settings, grid, len(runs))
    if not config.get("methods"):
        request.refuse_unread({task.name: task.method.reads for task, _ in jobs})
    return jobs, entries


def _require_one_job(request: Request, config: record.Json, workdir: Workdir) -> None:
    placing = {f"--{name}": getattr(request.job, name) for name in ("slice", "data_parallel", "wave", "stream")}
    seen = workdir.path.is_dir() and "config.json" in os.listdir(workdir.path)  # A listing gets past NFS's cache.
    runtime.require_same(
        {"their flags": config["asked"], **placing, "their data": config["fingerprint"], "their --workdir": seen}
    )


def _write_config(workdir: Workdir, config: record.Json) -> None:
    with workdir.gate():  # Slices of a job array start together.
        if saved := workdir.existing_config():
            record.refuse_changes(saved, config, workdir.path)
            if saved["data"] == config["data"]:
                return
            config = {**saved, "data": config["data"]}  # The same data, at a new place.
        write_json(workdir.config_file, config)
