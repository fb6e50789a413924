"""config.json: what a workdir was asked to train, on what data, and with which defaults filled in."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import cibp_jax
from cibp_jax.api.backbone import BackboneRecord
from cibp_jax.api.own_network import Signature, signature_of
from cibp_jax.api.request import Request
from cibp_jax.config.options import given
from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import Dataset, Variable
from cibp_jax.data.load import fingerprint
from cibp_jax.data.placeholders import feature_ranges
from cibp_jax.data.scaling import class_shares
from cibp_jax.engine.workdir import FORMAT_VERSION
from cibp_jax.errors import UserError
from cibp_jax.protocol import Problem

type Json = dict[str, Any]
type Flags = dict[str, bool | int | float | str | list[Any] | None]

IN_MEMORY = "<given in Python>"
_MODULE = "Flax module "
_SPLITTING = ("folds", "holdout", "data_seed")  # The data options that decide the split.


@dataclasses.dataclass(frozen=True)
class MethodEntry:
    """One method of a job."""

    settings: Flags  # With the defaults filled in.
    grid: dict[str, tuple[float, ...]]  # The values of each swept setting.
    runs: int


@dataclasses.dataclass(frozen=True)
class Refit:
    """One method's chosen setting, fitted on all rows."""

    rows: int
    setting: dict[str, float]  # The swept values.
    seeds: tuple[int, ...]  # It has a run for each.
    steps: int  # 0 for a closed-form method.
    class_shares: tuple[float, ...] | None

    @staticmethod
    def runs_of(method: str) -> str:
        """The name under which its checkpoints and logs are kept."""
        return f"{method}.refit"


@dataclasses.dataclass(frozen=True)
class Config:
    """The contents of config.json. Fields with a default may be absent from earlier formats."""

    format_version: int
    version: str  # The release that wrote it.
    asked: Flags  # Those that decide the results, where they differ from their defaults.
    data: Flags  # The data flags, with absolute paths.
    fingerprint: dict[str, str]  # A hash of each part of the data.
    label: str
    problem: Problem
    ranges: Sequence[tuple[float, float]] = ()  # The least and greatest value of each feature.
    out_of_fold: bool = False  # The workdir records which fold tested each example.
    network: Signature | None = None  # Of the user's own module.
    backbone: BackboneRecord | None = None
    methods: dict[str, MethodEntry] = dataclasses.field(default_factory=dict)
    refits: dict[str, Refit] = dataclasses.field(default_factory=dict)  # By method, once finished.
    labels: tuple[str, ...] = ()  # If there are several. Each has an inner workdir, which holds its methods.
    is_inner: bool = False


def read(config: Json) -> Config:
    """The JSON of config.json, with its types."""
    return _convert(config, Config)


def new_config(request: Request, dataset: Dataset, problem: Problem) -> Json:
    """With no "methods" yet, which maps each name to `method_entry`."""
    asked = given(request.sweep) | given(request.settings)
    asked |= {name: value for name, value in given(request.data).items() if name in _SPLITTING}
    network: Any = request.settings.network
    config = Config(
        format_version=FORMAT_VERSION,
        version=cibp_jax.__version__,
        asked={name: _plain(value) for name, value in asked.items()},
        data={name: _locate(name, value) for name, value in given(request.data).items()},
        fingerprint=fingerprint(dataset),
        label=dataset.label.name,
        labels=tuple(each.variable.name for each in dataset.labels),
        problem=dataclasses.replace(problem, classes=None, class_shares=None) if dataset.labels else problem,
        ranges=feature_ranges(dataset.inputs),
        out_of_fold=bool(request.data.folds or request.data.holdout),
        network=signature_of(network, problem.spec.shape) if is_module(_plain(network)) else None,
    )
    return _as_json(config)


def inner_config(outer: Json, label: Variable, train: np.ndarray) -> Json:
    """That of one of several labels, whose first fold trains on the rows `train`."""
    config, shares = read(outer), class_shares(label, train)
    problem = dataclasses.replace(config.problem, classes=label.levels, train_rows=len(train), class_shares=shares)
    return _as_json(dataclasses.replace(config, label=label.name, problem=problem, labels=(), is_inner=True))


def method_entry(settings: Settings, grid: dict[str, tuple[float, ...]], runs: int) -> Json:
    return _as_json(MethodEntry({name: _plain(value) for name, value in given(settings).items()}, grid, runs))


def refuse_changes(saved: Json, new: Json, path: Path) -> None:
    first, again = read(saved), read(new)
    before, now = first.asked, again.asked
    changes = [
        f"--{name} was {_spell(before.get(name))} and is now {_spell(now.get(name))}"
        for name in sorted(before | now)
        if before.get(name) != now.get(name)
    ]
    if parts := [part for part, digest in first.fingerprint.items() if again.fingerprint.get(part) != digest]:
        changes.append(f"the data differs in its {' and '.join(parts)}")
    if first.network and not (again.network and first.network.matches(again.network)):
        changes.append("the Flax module has other layers")
    if changes:
        raise UserError(
            f"--workdir={path} holds a different job: {'; '.join(changes)}. "
            "Nothing was changed. Repeat the first command to resume, or choose another --workdir."
        )


def saved_problem(config: Json) -> Problem:
    return read(config).problem


def saved_settings(entry: Json, network: Any) -> Settings:
    """A user's own module is code, which a workdir never holds, so it must be given again."""
    saved: Json = _convert(entry, MethodEntry).settings
    if unknown := saved.keys() - Settings.names():
        raise UserError(f"The workdir's config.json is damaged: it has an unknown setting {min(unknown)!r}.")
    if is_module(saved.get("network")):
        if _plain(network) != saved["network"]:
            raise wrong_module(saved["network"])
        saved = {**saved, "network": network}
    return Settings(**saved)


def wrong_module(name: object) -> UserError:
    return UserError(
        f"This model was trained with your own {name}. "
        "Open it in Python with cibp_jax.load(workdir, network=that_module), with the same layers as in training."
    )


def _convert[T](value: Json, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"The workdir's config.json is damaged: {error}.") from error


def _as_json(value: Config | MethodEntry) -> Json:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda scalar: scalar.item()))


def is_module(name: object) -> bool:
    return str(name).startswith(_MODULE)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | tuple):
        return value
    # Only fields that print the same in every process: a function's repr holds its address.
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    shown = [
        f"{k}={v!r}" for k, v in fields.items() if isinstance(v, str | int | float | tuple) and "0x" not in repr(v)
    ]
    return f"{_MODULE}{type(value).__name__}({', '.join(shown)})"


def _locate(name: str, value: Any) -> Any:
    """Paths are made absolute, so that `cibp report` finds the data from any folder."""
    if name not in ("table", "inputs", "data_dir"):
        return value
    if isinstance(value, str | os.PathLike):
        parts = [_absolute(part.strip()) for part in os.fspath(value).split(",")]
        return _absolute(os.fspath(value)) or (parts if all(parts) else os.fspath(value))
    if isinstance(value, list | tuple) and all(isinstance(item, str | os.PathLike) for item in value):
        paths = [_absolute(os.fspath(item)) for item in value]
        return paths if all(paths) else list(map(os.fspath, value))
    return IN_MEMORY


def _absolute(text: str) -> str | None:
    path = os.path.expanduser(text)
    return os.path.abspath(path) if os.path.exists(path) or os.path.isfile(path.rpartition(":")[0]) else None


def _spell(value: Any) -> str:
    return "unset" if value is None else ",".join(map(str, value)) if isinstance(value, list) else str(value)
