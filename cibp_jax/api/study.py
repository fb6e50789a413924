"""A job's data and folds: read by today's rules for a new job, and as they first were for a saved one."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cibp_jax.api import record
from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import given
from cibp_jax.data.cells import fold
from cibp_jax.data.dataset import Dataset, Fold, InputSpec
from cibp_jax.data.load import load_dataset
from cibp_jax.data.overwrite import refuse_overwrite
from cibp_jax.data.placeholders import Missing
from cibp_jax.data.predictions import refuse_clashing_columns
from cibp_jax.data.splits import folds_of_label, make_folds
from cibp_jax.data.tested import Tested
from cibp_jax.engine.workdir import Workdir
from cibp_jax.errors import UserError

_SIGNALS = ("leads", "sampling_rate", "beats")
# For each kind of inputs, what messages call it and the flags that its reader uses.
_READERS = {
    "features": ("feature columns", ()),
    "array": ("an array", ("channel_axis", "leads", "sampling_rate")),
    "image": ("pictures", ("input_shape",)),
    "nifti": ("volumes", ("input_shape", "orientation")),
    "wfdb": ("ECG records", (*_SIGNALS, "annotations")),
    "windows": ("signal files", (*_SIGNALS, "annotations")),
}
_READER_FLAGS = {name for _, names in _READERS.values() for name in names}


def read_study(options: DataOptions, workdir: Workdir, saved: record.Json | None) -> tuple[Dataset, list[Fold]]:
    """`saved` is the workdir's config.json, if it has one."""
    refuse_overwrite(own_files(workdir), [options.table, options.inputs], "--workdir")
    if not saved and (workdir.path / "predictions.csv").exists() and not workdir.config_file.exists():
        raise UserError(f"--workdir={workdir.path} has predictions.csv from something else. Choose another folder.")
    config = record.read(saved) if saved else None
    format_1 = config.problem.spec if config and config.format_version == 1 and not config.backbone else None
    dataset = load_dataset(_as_first_read(options, config) if config else options, workdir.path / "cache", format_1)
    if not config:
        _refuse_unread(options, dataset)
        refuse_clashing_columns([each.variable for each in dataset.labels])
    return dataset, make_folds(dataset, options.folds, options.data_seed)


def by_label(dataset: Dataset, folds: list[Fold]) -> list[tuple[Dataset, list[Fold]]]:
    """The study of each label. Rows in which it is blank are still there, though no fold trains on them."""
    return [
        (
            dataclasses.replace(dataset, label=label, labels=(), notes=(*dataset.notes, *notes)),
            folds_of_label(dataset, folds, label),
        )
        for label, notes in dataset.labels
    ] or [(dataset, folds)]


def save_tested(workdir: Workdir, config: record.Json, dataset: Dataset, folds: list[Fold], refit: bool) -> None:
    """A refit trains on the test rows of a single split too, so from then on those must be told from new rows."""
    if refit or config.get("refits") or config.get("out_of_fold"):
        Tested.of(dataset, folds).write(tested_file(workdir))


def tested_file(workdir: Workdir) -> Path:
    return workdir.path / "checkpoints" / "tested.npz"


def own_files(workdir: Workdir) -> Iterator[Path]:
    """What training writes, and may write again."""
    yield from (workdir.config_file, workdir.metrics_file, workdir.report_file)
    yield from (workdir.path / name for name in ("predictions.csv", "train.log"))
    yield from (path for name in ("analysis", "checkpoints") for path in (workdir.path / name).glob("*.*"))
    yield from (
        path for inner in workdir.path.glob("labels/*/config.json") for path in own_files(Workdir(inner.parent))
    )


def _as_first_read(options: DataOptions, config: record.Config) -> DataOptions:
    """`options` with the readers' defaults as the workdir first filled them in."""
    if options.dataset is not None:
        return options
    problem = config.problem
    spec = config.backbone.pictures if config.backbone else problem.spec
    if config.format_version == 1:  # It read over ten site codes as an amount.
        amounts = [each.name for each in problem.confounders if not each.levels] + [config.label] * (
            not problem.classes
        )
        roles = (options.label, *options.confounders)
        unsaid = [name for name in amounts if name in roles and fold(name) not in map(fold, options.categorical)]
        options = dataclasses.replace(options, continuous=(*options.continuous, *unsaid))
    chosen: dict[str, dict[str, Any]] = {
        "image": {"input_shape": spec.shape[:2]},
        "array": {"channel_axis": spec.channel_axis},
        "nifti": {"orientation": spec.orientation} if spec.orientation.isupper() else {},
        "wfdb": {"annotations": spec.annotator or "none"},
    }
    asked = config.data | given(options)
    return dataclasses.replace(options, **{k: v for k, v in chosen.get(spec.source, {}).items() if k not in asked})


def refuse_unread_by_reader(options: DataOptions, spec: InputSpec) -> None:
    """A flag that nothing reads would leave the user believing that it took effect."""
    if options.dataset is not None:
        what, unread = "a built-in --dataset", _READER_FLAGS
    else:
        kind, read = _READERS[spec.source]
        what, unread = f"--inputs that are {kind}", _READER_FLAGS.difference(read) | {"data_dir", "data_option"}
    if names := unread & given(options).keys():
        raise UserError(f"--{min(names)} does not apply to {what}. Leave it out.")


def _refuse_unread(options: DataOptions, dataset: Dataset) -> None:
    refuse_unread_by_reader(options, dataset.spec)
    roles = [variable.name for variable in (dataset.label, *dataset.confounders, *dataset.known)]
    roles += [each.variable.name for each in dataset.labels]
    roles += [
        name
        for name in (options.group, options.id, options.split, options.holdout, options.folds)
        if isinstance(name, str)
    ]
    used = {fold(part) for name in roles for part in (name, *name.split(":"))}
    features = set(map(fold, dataset.spec.channels))
    named = {
        "categorical": (options.categorical, used),
        "continuous": (options.continuous, used | features),
        "missing": ([name for name, _ in Missing.of(options.missing).codes if name], used | features),
    }
    for flag, (columns, allowed) in named.items():
        for name in (name for name in columns if fold(name) not in allowed):
            why = (
                "Features are read as amounts, so give each category a 0/1 column"
                if fold(name) in features
                else "Leave it out"
            )
            raise UserError(
                f"--{flag} names {name!r}, which is not the label, a confounder or a --known column. {why}."
            )
