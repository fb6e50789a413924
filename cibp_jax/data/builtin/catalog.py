"""The built-in datasets by name. Each module has `Parameters` and `load(options, parameters) -> Source`."""

import dataclasses
import importlib

import numpy as np

from cibp_jax.config.data import DataOptions
from cibp_jax.config.options import Options
from cibp_jax.data.builtin.source import Source
from cibp_jax.data.cells import fold
from cibp_jax.data.columns import group_column, label_names, read_roles, read_variable
from cibp_jax.data.dataset import Dataset, InputSpec
from cibp_jax.data.identity import own_id
from cibp_jax.data.splits import read_partition
from cibp_jax.data.table import find_column
from cibp_jax.errors import UserError, unknown_name

_NAMES = (
    "blobs",
    "blobs_regression",
    "bone_age",
    "colored_digits",
    "colored_mnist",
    "ixi_fs",
    "ixi_t1",
    "nih_cxr",
    "ptbxl",
)


def builtin_names() -> list[str]:
    return list(_NAMES)


def load_builtin(options: DataOptions) -> Dataset:
    """The dataset that `options.dataset` names, with the user's column roles in place of its own."""
    name = options.dataset or ""
    if name not in _NAMES and not name.startswith("tfds:"):
        raise unknown_name("--dataset", name, [*_NAMES, "tfds:NAME"])
    if options.split is not None:
        raise UserError("--split is for your own --table. A --dataset has its own split, or takes --folds.")
    module = importlib.import_module(f"{__package__}.{name.partition(':')[0]}")
    source = module.load(options, _parse_parameters(module.Parameters, options))
    if options.folds or options.holdout or options.group not in (None, source.group):
        source = _without_split(source)
    return _assign_roles(source, options)


def _parse_parameters(kind: type[Options], options: DataOptions) -> Options:
    values: dict[str, str] = {}
    for pair in options.data_option:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UserError(f"--data_option must be name=value, not {pair!r}.")
        if not kind.names():
            raise UserError(f"--dataset={options.dataset} takes no --data_option.")
        if name not in kind.names():
            raise unknown_name(f"--data_option of {options.dataset}", name, kind.names())
        if values.setdefault(name, value) != value:
            raise UserError(f"--data_option gives {name} twice: {values[name]} and {value}.")
    try:
        return kind(**values)
    except UserError as error:
        # These are not flags of their own, so the message must not spell them as flags.
        raise UserError(str(error).replace("--", "--data_option ", 1)) from error


def _without_split(source: Source) -> Source:
    """Drops the set's own split, and the rows that would change the confounding if they were trained on."""
    if source.split is None or not source.shifted:
        return dataclasses.replace(source, split=None)
    kept = ~np.isin(source.split, source.shifted)
    note = f"The {(~kept).sum():,} rows of {', '.join(source.shifted)} are left out: they are confounded differently."
    return dataclasses.replace(
        source,
        inputs=source.inputs[kept],
        table=source.table[kept].reset_index(drop=True),
        split=None,
        notes=(*source.notes, note),
    )


def _assign_roles(source: Source, options: DataOptions) -> Dataset:
    def without(names: tuple[str, ...], *taken: str) -> tuple[str, ...]:
        return tuple(name for name in names if fold(name) not in map(fold, taken))

    label = options.label or source.label
    labels = label_names(source.table, label)
    confounders = options.confounders or without(source.confounders, *labels)
    known = options.known or without(source.known, *labels, *confounders)
    typed = (*options.categorical, *options.continuous)
    columns = dataclasses.replace(
        options,
        label=label,
        confounders=confounders,
        group=options.group or source.group or "none",
        categorical=options.categorical + without(source.categorical, *typed),
        continuous=options.continuous + without(source.continuous, *typed),
    )
    roles = read_roles(source.table, columns)
    return Dataset(
        inputs=source.inputs,
        spec=source.spec or InputSpec("array", source.inputs.shape[1:], source.inputs.dtype.name),
        table=source.table,
        label=roles.label,
        confounders=roles.confounders,
        known=tuple(read_variable(source.table, name, columns) for name in known),
        groups=roles.groups,
        split=source.split,
        notes=source.notes + roles.notes,
        id_column=find_column(source.table, options.id) if options.id else own_id(source.table),
        partition=read_partition(source.table, columns, roles.groups, group_column(source.table, columns)),
        labels=roles.labels,
    )
