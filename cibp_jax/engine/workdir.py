"""The files of a workdir, and who may write them. docs/workdir.md describes the format."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from cibp_jax.data.atomic import replacing
from cibp_jax.engine.checkpoint import Checkpoints
from cibp_jax.errors import UserError

FORMAT_VERSION = 1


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

    def part(self, method: str, runs: range) -> Part:
        return Part(runs, self.path / "checkpoints" / method / f"{runs[0]}-{runs[-1]}")

    def parts(self, method: str) -> list[Part]:
        """Those that hold a checkpoint, in order."""
        bounds = [path.name.split("-") for path in (self.path / "checkpoints" / method).glob("[0-9]*-[0-9]*/")]
        parts = [self.part(method, range(int(first), int(last) + 1)) for first, last in bounds]
        return sorted((part for part in parts if part.final.steps() or part.progress.steps()), key=lambda p: p.runs[0])

    def read_config(self) -> dict[str, Any]:
        if not self.config_file.is_file():
            raise UserError(f"--workdir={self.path} has no config.json, so `cibp train` has not run there.")
        config = read_json(self.config_file)
        if not isinstance(config, dict) or not isinstance(config.get("format_version"), int):
            raise UserError(f"{self.config_file} was not written by `cibp train`. Choose another --workdir.")
        if config["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self.path} was written by a newer cibp_jax ({config.get('version')}). Upgrade to open it."
            )
        return config

    def existing_config(self) -> dict[str, Any] | None:
        """None for a folder that is free to use. Training must not write over files that it did not make."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--workdir={self.path} is a file. Give a folder.")
        ours = ("metrics.json", "report.html", "checkpoints", "analysis", "tensorboard", "train.log")
        found = [name for name in ours if (self.path / name).exists()]
        if self.config_file.exists():  # Looked for last, since another slice writes it first.
            return self.read_config()
        if found:
            raise UserError(f"--workdir={self.path} has {found[0]} from something else. Choose another folder.")
        return None

    @contextlib.contextmanager
    def gate(self) -> Iterator[None]:
        """Held for a moment, by one job at a time, to take a claim or write the config."""
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.path / "locks" / "gate"):
            yield

    @contextlib.contextmanager
    def claim(self, index: int = 0, count: int = 1) -> Iterator[None]:
        """Only other slices of the same job array may run meanwhile. A claim ends with its process, however it dies."""
        with contextlib.ExitStack() as stack:
            with self.gate():
                locks = self.path / "locks"
                try:
                    for other in locks.glob("*-of-*"):
                        if not other.name.endswith(f"-of-{count}"):
                            with filelock.FileLock(other, timeout=0):
                                pass
                    stack.enter_context(filelock.FileLock(locks / f"{index}-of-{count}", timeout=0))
                except filelock.Timeout:
                    raise UserError(
                        f"Another job is using --workdir={self.path}. Wait for it to end, or choose another folder."
                    ) from None
            yield


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error
