"""Nested dicts of host arrays, with a JSON record, in Orbax. A checkpoint is whole and verified, or it is not used."""

import contextlib
import dataclasses
import errno
import itertools
import json
import logging
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from absl.logging import get_absl_logger

from cibp_jax.engine.plan import Run
from cibp_jax.errors import UserError
from cibp_jax.protocol import Tree

_KEPT = 2
_DAMAGED = ".damaged"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)  # The disk answered, and the file is not there.


class Saved(NamedTuple):
    """What one checkpoint holds."""

    arrays: Tree  # Each has a first axis of runs.
    record: dict[str, Any]  # `step` and `runs`, as JSON.

    @classmethod
    def of(cls, arrays: Tree, step: int, runs: list[Run]) -> Saved:
        return cls(arrays, {"step": step, "runs": [dataclasses.asdict(run) for run in runs]})

    @property
    def step(self) -> int:
        return self.record["step"]

    @property
    def runs(self) -> list[Run]:
        return [Run(**fields) for fields in self.record["runs"]]


def names_in(directory: Path) -> list[str]:
    """Empty if there is no such folder. `Path.glob` and `Path.exists` would also take a failing disk for that."""
    try:
        return os.listdir(directory)
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        raise unreadable(directory, error.strerror) from error


def unreadable(path: Path, cause: str | None) -> UserError:
    return UserError(f"Could not read {path}: {cause}. Nothing is lost. Once it can be read, run the same command.")


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """One folder of numbered checkpoints. Only one process may save, and any may read."""

    directory: Path

    def steps(self) -> list[int]:
        """Newest first. Orbax gives a checkpoint its number only once it is complete."""
        return sorted((int(name) for name in names_in(self.directory) if name.isdecimal()), reverse=True)

    def save(self, step: int, arrays: Tree, record: dict[str, Any]) -> None:
        import orbax.checkpoint as ocp

        leaves: dict[str, np.ndarray] = {}

        def describe(array: np.ndarray) -> list[Any]:
            name = str(len(leaves)) if array.size else None  # Orbax refuses empty arrays.
            if name:
                leaves[name] = array
            return [name, array.shape, array.dtype.name, _checksum(array)]

        manifest = json.dumps({"layout": jax.tree.map(describe, arrays), "record": record})
        sealed = {"manifest": manifest, "checksum": zlib.crc32(manifest.encode())}
        self.set_aside(from_step=step)
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._remove(lambda name: not name.isdecimal())  # Half-written.
            with _without_tracebacks(), self._manager() as manager:
                contents = ocp.args.Composite(arrays=ocp.args.PyTreeSave(leaves), manifest=ocp.args.JsonSave(sealed))
                manager.save(step, args=contents, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            self._remove(lambda name: not name.isdecimal())
            cause = "the disk is full" if "No space left" in str(error) else str(error).partition("\n")[0][:200]
            raise UserError(
                f"Could not save a checkpoint in {self.directory}: {cause}. "
                "Earlier checkpoints are whole. Put that right, then run the same command to resume."
            ) from error
        newest = self.steps()[:_KEPT]
        self._remove(lambda name: name.isdecimal() and int(name) not in newest)

    def newest(self, warn: Callable[[str], None]) -> Saved | None:
        """The newest checkpoint that is whole. A failing disk is a `UserError`, since it shows nothing about that."""
        for step in self.steps():
            path = self.directory / str(step)
            for _ in range(2):  # Orbax takes some passing errors for a missing file. Damage shows both times.
                try:
                    return self._read(step)
                except MemoryError, ImportError:
                    raise
                except Exception as error:  # Damage shows as many kinds of error, from Orbax, TensorStore and json.
                    if number := _system_error(error) or _error_on_reading(path):
                        raise unreadable(path, os.strerror(number)) from error
                    symptom = type(error).__name__
            warn(f"The checkpoint {path} is damaged ({symptom}), so it is not used.")
        return None

    def set_aside(self, from_step: int = 0) -> list[Path]:
        """Gives these checkpoints names that are never read or removed, and returns their new paths."""
        taken, moved = names_in(self.directory), []
        for step in self.steps():
            if step >= from_step:
                names = (f"{step}{_DAMAGED}{count}" for count in itertools.count(1))
                free = next(name for name in names if name not in taken)
                moved.append((self.directory / str(step)).rename(self.directory / free))
        return moved

    def clear(self) -> None:
        """Removes all but those that were set aside."""
        with contextlib.suppress(OSError):
            self._remove(lambda name: True)
            self.directory.rmdir()

    def _read(self, step: int) -> Saved:
        import orbax.checkpoint as ocp

        with _without_tracebacks(), self._manager() as manager:
            wanted = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), manifest=ocp.args.JsonRestore())
            restored = manager.restore(step, args=wanted)
        sealed = restored["manifest"]
        if zlib.crc32(sealed["manifest"].encode()) != sealed["checksum"]:
            raise ValueError("The manifest's checksum differs.")
        manifest = json.loads(sealed["manifest"])

        def verified(description: list[Any]) -> np.ndarray:
            name, shape, dtype, checksum = description
            array = np.asarray(restored["arrays"][name]) if name else np.zeros(shape, dtype)
            if _checksum(array) != checksum:
                raise ValueError("An array's checksum differs.")
            return array

        arrays = jax.tree.map(verified, manifest["layout"], is_leaf=lambda node: isinstance(node, list))
        return Saved(arrays, manifest["record"])

    def _manager(self) -> Any:
        import orbax.checkpoint as ocp

        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(me, {me}, f"process{me}")
        options = ocp.CheckpointManagerOptions(
            create=False, enable_async_checkpointing=False, save_root_metadata=False, multiprocessing_options=alone
        )
        return ocp.CheckpointManager(self.directory.resolve(), options=options)

    def _remove(self, unwanted: Callable[[str], bool]) -> None:
        for path in sorted(self.directory.glob("*/"), reverse=True):  # "1.old" goes before "1" takes its name.
            if _DAMAGED not in path.name and unwanted(path.name):
                # Renamed first, so that a kill cannot leave half a checkpoint under a number.
                doomed = path.rename(path.with_name(f"{path.name}.old")) if path.name.isdecimal() else path
                shutil.rmtree(doomed, ignore_errors=True)  # After a failed save, Orbax may still be writing there.


def _system_error(error: BaseException | None) -> int | None:
    """The errno behind `error`, if the system failed to deliver a file. TensorStore gives it only in its message."""
    while error:
        quoted = re.search(r"os_error_code='(\d+)'", str(error))
        number = int(quoted[1]) if quoted else error.errno if isinstance(error, OSError) else None
        if number and number not in _ABSENT:
            return number
        error = error.__cause__ or error.__context__
    return None


def _error_on_reading(path: Path) -> int | None:
    """The errno, if some byte under `path` cannot be read."""

    def fail(error: OSError) -> None:
        raise error

    try:
        for folder, _, names in path.walk(on_error=fail):
            for name in names:
                (folder / name).read_bytes()
    except OSError as error:
        return None if error.errno in _ABSENT else error.errno
    return None


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Orbax prints a traceback for each array that fails, from threads that outlive the failure. We give one message.

    So after a failure the filters stay.
    """
    show = sys.unraisablehook

    def unraisable(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            show(failure)

    def wanted(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname and "tensorstore_spec" not in str(record.msg)

    loggers = get_absl_logger(), logging.getLogger("asyncio")
    sys.unraisablehook = unraisable
    for logger in loggers:
        logger.addFilter(wanted)
    yield
    for logger in loggers:
        logger.removeFilter(wanted)
    sys.unraisablehook = show


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
