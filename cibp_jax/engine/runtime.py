"""The process: its devices, its compilation cache, and the other processes of the job."""

import atexit
import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state  # JAX has no public barrier on the host. Orbax uses this one too.
from jax.experimental import multihost_utils

from cibp_jax.config.job import JobOptions
from cibp_jax.config.machine import usable_cores
from cibp_jax.engine.compilation_cache import use_compilation_cache
from cibp_jax.errors import Interrupted, UserError

_HEARTBEAT_SECONDS = 15
_SHUTDOWN_SECONDS = 15
_LONGEST_WAIT_MS = 7 * 24 * 3600 * 1000
_LOST = re.compile("Gloo|NCCL|UNAVAILABLE|Barrier failed")
_MEETINGS = itertools.count()
_MAX_CPU_DEVICES = 8


def start(options: JobOptions) -> None:
    """Joins the job's other processes, if it has any. A job of one process never touches the network."""
    use_compilation_cache()
    in_srun = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1
    cluster = options.cluster or ("slurm" if in_srun else "none")
    if options.coordinator is None and cluster == "none":
        _one_cpu_device_per_core()
    elif not jax.distributed.is_initialized():
        if not options.workdir:
            raise UserError("A job of several processes needs a workdir, on a disk that all of them share.")
        if options.coordinator is None and cluster == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
            raise UserError("--cluster=slurm works only under srun.")
        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        jax.distributed.initialize(
            options.coordinator,
            options.num_processes,
            options.process_id,
            cluster_detection_method="deactivate" if options.coordinator else "slurm" if cluster == "slurm" else None,
            coordinator_bind_address=options.coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_SHUTDOWN_SECONDS,
        )
        from_all(None)  # Connects the devices while the processes are in step: that waits only 30 s for a straggler.


def is_leader() -> bool:
    """Whether this is the one process that writes."""
    return jax.process_index() == 0


def from_all(value: Any) -> list[Any]:
    """Every process's `value`, which must be JSON. All processes must call this together."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    # A power of two keeps the number of shapes, and so of compilations, small.
    size = 2 ** int(multihost_utils.process_allgather(np.int32(len(text))).max()).bit_length()
    texts = multihost_utils.process_allgather(np.frombuffer(text.ljust(size), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]


def require_same(values: dict[str, Any]) -> None:
    """Processes that differ would hang, or quietly mix two jobs. All must call this together."""
    first, *others = from_all(values)
    for index, other in enumerate(others, 1):
        for name, ours, theirs in zip(first, first.values(), other.values(), strict=True):
            if ours != theirs:
                raise UserError(
                    f"Processes 0 and {index} differ in {name}. All processes of a job need the same flags and data, "
                    "and one --workdir on a disk that they share. For separate jobs in one srun, give --cluster=none."
                )


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for all processes at the end of the block. A mistake or a failing disk in one is raised in all."""
    try:
        yield
    except (UserError, OSError) as error:
        _meet(str(error))
        raise
    if messages := [message for message in _meet(None) if message]:
        raise UserError(messages[0])


@contextlib.contextmanager
def shared_job() -> Iterator[None]:
    """Work that all processes do together. Afterwards each may go its own way, for as long as it likes.

    A process that fails inside the block does not wait at exit, because the others may be waiting for it.
    """
    atexit.unregister(_wait_for_the_others)
    try:
        yield
    except Interrupted:  # Raised in all.
        atexit.register(_wait_for_the_others)
        raise
    except (RuntimeError, ValueError) as error:
        # A process that dies shows in the others as a failed connection, at whatever they were doing.
        if jax.distributed.is_initialized() and _LOST.search(str(error)) and not isinstance(error, UserError):
            raise UserError(
                "Lost touch with another process of this job. Its checkpoints are whole: "
                f"the same command resumes. ({str(error).splitlines()[0][:200]})"
            ) from error
        raise
    atexit.register(_wait_for_the_others)


def _wait_for_the_others() -> None:
    """JAX aborts all processes unless they exit within `_SHUTDOWN_SECONDS` of each other."""
    if jax.distributed.is_initialized():
        with contextlib.suppress(RuntimeError, ValueError):  # One has died, which JAX reports.
            _meet(f"Process {jax.process_index()} has ended. Every process of a job must make each call to train.")


def _meet(value: Any) -> list[Any]:
    """`from_all`, after a wait that may take hours. A collective would time out, and keep accelerators spinning."""
    if jax.process_count() > 1 and (client := global_state.client):
        client.wait_at_barrier(f"cibp_jax_{next(_MEETINGS)}", _LONGEST_WAIT_MS)
    return from_all(value)


def _one_cpu_device_per_core() -> None:
    """Runs side by side use a CPU better than threads inside one run's small products."""
    chosen = jax.config.jax_num_cpu_devices > 0
    if not chosen and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # The caller has used JAX already, which fixes its devices.
            jax.config.update("jax_num_cpu_devices", min(usable_cores(), _MAX_CPU_DEVICES))
