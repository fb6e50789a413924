"""The files of a workdir, and who may write them. docs/workdir.md describes the format."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import filelock
import msgspec

from cibp_jax.data.atomic import replacing
from cibp_jax.data.locks import MARKER, locked
from cibp_jax.engine.checkpoint import Checkpoints, names_in
from cibp_jax.errors import UserError

FORMAT_VERSION = 2
_GATE_SECONDS = 600
_FOLDER_LETTERS = 50
_RESTORE = "Restore it from a copy, or train again in another --workdir. Nothing was changed."


class _Spec(TypedDict):
    shape: list[int]


class _Problem(TypedDict):
    spec: _Spec
    classes: list[str] | None
    confounders: list[list[Any]]
    train_rows: int
    unit_range: bool


class _Method(TypedDict):
    settings: dict[str, Any]
    grid: dict[str, list[float]]
    runs: int


class _Config(TypedDict):
    """What config.json holds in every format."""

    asked: dict[str, Any]
    data: dict[str, Any]
    fingerprint: dict[str, Any]
    label: str
    problem: _Problem
    methods: dict[str, _Method]


class Part(NamedTuple):
    """The checkpoints of runs that train together."""

    runs: range
    directory: Path

    @property
    def progress(self) -> Checkpoints:
        return Checkpoints(self.directory / "progress")

    @property
    def final(self) -> Checkpoints:
        return Checkpoints(self.directory / "final")


@dataclasses.dataclass(frozen=True)
class Workdir:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    def arrays_file(self, method: str, analysis: str) -> Path:
        return self.path / "analysis" / f"{method}.{analysis}.npz"

    def of_labels(self, labels: Sequence[str]) -> dict[str, Workdir]:
        """The inner workdir of each of several labels. If their folders would be alike, all are numbered.

        >>> [each.path.name for each in Workdir(Path()).of_labels(["Mass", "../left lung"]).values()]
        ['Mass', '_left_lung']
        """
        names = [re.sub(r"[^\w-]+", "_", label)[:_FOLDER_LETTERS] for label in labels]
        if len({name.casefold() for name in names}) < len(names):
            names = [f"{index}-{name}" for index, name in enumerate(names)]
        return {label: Workdir(self.path / "labels" / name) for label, name in zip(labels, names, strict=True)}

    @property
    def outer(self) -> Workdir:
        """The workdir that holds this one, if it is that of one of several labels."""
        return Workdir(self.path.resolve().parent.parent)

    def part(self, method: str, runs: range) -> Part:
        return Part(runs, self.path / "checkpoints" / method / f"{runs[0]}-{runs[-1]}")

    def parts(self, method: str) -> list[Part]:
        """Those that hold a checkpoint, in order."""
        names = names_in(self.path / "checkpoints" / method)
        bounds = [name.split("-") for name in names if re.fullmatch(r"\d+-\d+", name)]
        parts = [self.part(method, range(int(first), int(last) + 1)) for first, last in bounds]
        return sorted((part for part in parts if part.final.steps() or part.progress.steps()), key=lambda p: p.runs[0])

    def read_config(self) -> dict[str, Any]:
        if self.config_file.name not in names_in(self.path):
            raise UserError(f"--workdir={self.path} has no config.json, so `cibp train` has not run there.")
        config = read_json(self.config_file, _RESTORE)
        if not isinstance(config, dict) or not isinstance(config.get("format_version"), int):
            raise UserError(f"{self.config_file} was not written by `cibp train`. Choose another --workdir.")
        if config["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self.path} was written by a newer cibp_jax ({config.get('version')}). Upgrade to open it."
            )
        try:
            msgspec.convert(config, _Config)
        except msgspec.ValidationError as error:
            raise UserError(f"{self.config_file} is damaged: {error}. {_RESTORE}") from error
        return config

    def existing_config(self) -> dict[str, Any] | None:
        """None for a folder that is free to use. Training must not write over files that it did not make."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--workdir={self.path} is a file. Give a folder.")
        ours = ("metrics.json", "report.html", "checkpoints", "analysis", "tensorboard", "train.log")
        found = sorted(set(ours).intersection(names_in(self.path)))
        if self.config_file.name in names_in(self.path):  # Looked for last, since another slice writes it first.
            return self.read_config()
        if found:
            raise UserError(f"--workdir={self.path} has {found[0]} from something else. Choose another folder.")
        return None

    @contextlib.contextmanager
    def gate(self) -> Iterator[None]:
        """Held for a moment, by one job at a time, to take a claim or write the config."""
        with self._locked("gate", _GATE_SECONDS):
            yield

    @contextlib.contextmanager
    def claim(self, index: int = 0, count: int = 1) -> Iterator[None]:
        """Only other slices of the same job array may run meanwhile."""
        with contextlib.ExitStack() as stack:
            with self.gate():
                for other in names_in(self.path / "locks"):
                    if (held := re.fullmatch(r"\d+-of-(\d+)", other)) and int(held[1]) != count:
                        with self._locked(other):
                            pass
                stack.enter_context(self._locked(f"{index}-of-{count}"))
            yield

    @contextlib.contextmanager
    def _locked(self, name: str, seconds: float = 0) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self.path / "locks" / name, seconds))
            except filelock.Timeout as timeout:
                message = f"Another job is using --workdir={self.path}. Wait for it to end, or choose another folder."
                if timeout.lock_file.endswith(MARKER):
                    message += f" This disk has no flock, so if that job was killed, delete {timeout.lock_file}."
                raise UserError(message) from None
            yield


def outdated_message(method: str, workdir: Workdir) -> str:
    return (
        f"{method} has changed since {workdir.path} was begun, so its unfinished runs need a new --workdir. "
        "The finished ones are kept, and still predict."
    )


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path, remedy: str = "") -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. {remedy}".strip()) from error
