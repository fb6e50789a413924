"""Trains, or resumes, every run of a job."""

import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from cibp_jax.api import record
from cibp_jax.api.backbone import JobBackbone, plan_backbone
from cibp_jax.api.model import Model
from cibp_jax.api.refit import refit
from cibp_jax.api.request import TRAIN_OPTIONS, Request
from cibp_jax.api.study import by_label, read_study, save_tested
from cibp_jax.config.signature import takes
from cibp_jax.data.dataset import Dataset, Fold
from cibp_jax.data.labels import where_known
from cibp_jax.data.progress import QUIET
from cibp_jax.data.scaling import describe_problem
from cibp_jax.data.splits import split_notes
from cibp_jax.engine import runtime
from cibp_jax.engine.hardware import describe_devices, unused_gpu_advice
from cibp_jax.engine.loop import train_runs
from cibp_jax.engine.monitor import Monitor
from cibp_jax.engine.plan import Run, plan_runs
from cibp_jax.engine.task import Task
from cibp_jax.engine.workdir import Workdir, write_json
from cibp_jax.errors import Caution, UserError
from cibp_jax.methods import build_method
from cibp_jax.protocol import Method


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
    monitor = _monitor(workdir, request)
    with (
        QUIET.set(request.job.quiet or not runtime.is_leader()),
        runtime.shared_job(),
        contextlib.ExitStack() as claims,
    ):
        with runtime.together():
            saved = workdir.existing_config()
            if saved and saved.get("is_inner"):
                raise UserError(f"--workdir={workdir.path} is one label of a job. Resume {workdir.outer.path}.")
            dataset, folds = read_study(request.data, workdir, saved)
            config = record.new_config(request, dataset, describe_problem(dataset, folds[0].train))
            request, backbone = plan_backbone(request, config, saved, dataset, folds[0].train, workdir)
            if saved:
                record.refuse_changes(saved, config, workdir.path)
            jobs = [_plan_label(request, *study, workdir, config) for study in by_label(dataset, folds)]
            if runtime.is_leader():
                claims.enter_context(workdir.claim(*request.job.share()))
                if backbone:
                    backbone.keep_in(workdir)
                if dataset.labels:
                    _write_config(workdir, config)
                for job in jobs:
                    kept = _write_config(job.workdir, job.config)
                    save_tested(job.workdir, kept, job.dataset, job.folds, request.job.refit)
        _require_one_job(request, config, workdir)
        monitor.say(describe_devices())
        if advice := unused_gpu_advice():
            monitor.warn(advice)
        for note in dict.fromkeys(note for job in jobs for note in (*job.dataset.notes, *job.split_notes)):
            if isinstance(note, Caution):
                monitor.warn(note)
            else:
                monitor.say(note)
        if backbone:
            monitor.say(backbone.note)
            with runtime.together():
                dataset = backbone.dataset(dataset)
        for number, (job, study) in enumerate(zip(jobs, by_label(dataset, folds), strict=True), 1):
            if dataset.labels:
                monitor.say(f"Label {number} of {len(jobs)}: {job.dataset.label.name}.")
            _run_label(request, job, *where_known(*study), backbone)
        built = {job.dataset.label.name: job.methods for job in jobs}
        model = Model(workdir, request.settings.network, built, scratch, backbone)
        with runtime.together():
            if dataset.labels and _writes_results(request):
                from cibp_jax.api.results import write_joint_results

                write_joint_results(model, dataset, folds)
    return model


class _LabelJob(NamedTuple):
    """What is trained for one label. One of several has an inner workdir."""

    workdir: Workdir
    config: record.Json
    dataset: Dataset
    folds: list[Fold]
    tasks: list[tuple[Task, list[Run]]]

    @property
    def methods(self) -> dict[str, Method]:
        return {task.name: task.method for task, _ in self.tasks}

    @property
    def split_notes(self) -> tuple[str, ...]:
        return split_notes(self.dataset, self.folds)


def _plan_label(
    request: Request, dataset: Dataset, folds: list[Fold], workdir: Workdir, config: record.Json
) -> _LabelJob:
    if config["labels"]:
        workdir = workdir.of_labels(config["labels"])[dataset.label.name]
        config = record.inner_config(config, dataset.label, folds[0].train)
    if saved := workdir.existing_config():
        record.refuse_changes(saved, config, workdir.path)
    tasks, config["methods"] = plan_jobs(request, dataset, folds, saved or config)
    return _LabelJob(workdir, config, dataset, folds, tasks)


def _run_label(
    request: Request, job: _LabelJob, dataset: Dataset, folds: list[Fold], backbone: JobBackbone | None
) -> None:
    """Trains, evaluates and refits. `dataset` has the rows in which the label is known, as the methods read them."""
    monitor = _monitor(job.workdir, request)
    tasks = [(dataclasses.replace(task, dataset=dataset, folds=folds), runs) for task, runs in job.tasks]
    for task, runs in tasks:
        train_runs(task, runs, job.workdir, monitor)
    with runtime.together():  # A process that left early would bring down the one that is writing.
        if _writes_results(request):
            from cibp_jax.api.results import write_results

            model = Model(job.workdir, request.settings.network, {dataset.label.name: job.methods}, backbone=backbone)
            write_results(model, dataset, folds, monitor, analyse=request.job.report)
    for task, runs in tasks if request.job.refit else ():
        refit(task, len(runs), job.workdir, monitor)


def _monitor(workdir: Workdir, request: Request) -> Monitor:
    return Monitor(workdir.path if runtime.is_leader() else None, request.job.quiet)


def _writes_results(request: Request) -> bool:
    return runtime.is_leader() and request.job.share()[1] == 1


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
        outdated = config["format_version"] < method.since_format
        jobs.append((Task(name, method, problem, dataset, folds, request.job, outdated), runs))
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


def _write_config(workdir: Workdir, config: record.Json) -> record.Json:
    """Returns what the workdir then holds."""
    with workdir.gate():  # Slices of a job array start together.
        if saved := workdir.existing_config():
            record.refuse_changes(saved, config, workdir.path)
            config = {**saved, "data": config["data"]}  # The same data, perhaps at a new place.
        if config != saved:
            write_json(workdir.config_file, config)
    return config
