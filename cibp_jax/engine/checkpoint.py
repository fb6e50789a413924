"""Nested dicts of host arrays, with a JSON record, in Orbax. A checkpoint is whole and verified, or it is not used."""

import contextlib
import dataclasses
import json
import logging
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl.logging import get_absl_logger

from cibp_jax.errors import UserError
from cibp_jax.protocol import Tree

Saved = tuple[Tree, dict[str, Any]]
_KEPT = 2


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """One folder of numbered checkpoints. Only one process may save, and any may read."""

    directory: Path

    def steps(self) -> list[int]:
        """Newest first. Orbax gives a checkpoint its number only once it is complete."""
        return sorted((int(path.name) for path in self.directory.glob("*") if path.name.isdecimal()), reverse=True)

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
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._remove(lambda name: not name.isdecimal() or int(name) >= step)  # Half-written, or found damaged.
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
        self._remove(lambda name: int(name) not in newest)

    def newest(self, warn: Callable[[str], None]) -> Saved | None:
        """The newest checkpoint that is whole."""
        for step in self.steps():
            try:
                return self._read(step)
            except MemoryError, PermissionError:  # Not damage, so no reason to train again and write over it.
                raise
            except Exception as error:  # Damage shows as many kinds of error, from Orbax, TensorStore and json.
                path = self.directory / str(step)
                warn(f"The checkpoint {path} is damaged ({type(error).__name__}), so it is not used.")
        return None

    def clear(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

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
        return arrays, manifest["record"]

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
            if unwanted(path.name):
                # Renamed first, so that a kill cannot leave half a checkpoint under a number.
                doomed = path.rename(path.with_name(f"{path.name}.old")) if path.name.isdecimal() else path
                shutil.rmtree(doomed, ignore_errors=True)  # After a failed save, Orbax may still be writing there.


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
        return "orbax" not in record.pathname

    sys.unraisablehook = unraisable
    get_absl_logger().addFilter(wanted)
    yield
    get_absl_logger().removeFilter(wanted)
    sys.unraisablehook = show


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
