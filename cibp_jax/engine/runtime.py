"""The process: its devices, its compilation cache, and the other processes of the job."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from cibp_jax.config.job import JobOptions
from cibp_jax.config.paths import cache_root
from cibp_jax.errors import UserError

_HEARTBEAT_SECONDS = 15
_MAX_CPU_DEVICES = 8


def use_compilation_cache() -> None:
    """Keeps compiled programs on disk, unless the user has set JAX's cache up already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def start(options: JobOptions) -> None:
    """Joins the job's other processes, if it has any. A job of one process never touches the network."""
    use_compilation_cache()
    in_srun = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1
    cluster = options.cluster or ("slurm" if in_srun else "none")
    if options.coordinator is None and cluster == "none":
        _one_cpu_device_per_core()
    elif not jax.distributed.is_initialized():
        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        jax.distributed.initialize(
            options.coordinator,
            options.num_processes,
            options.process_id,
            cluster_detection_method="deactivate" if options.coordinator else "slurm" if cluster == "slurm" else None,
            coordinator_bind_address=options.coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
        )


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


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for all processes at the end of the block. A `UserError` in one is raised in all."""
    try:
        yield
    except UserError as error:
        from_all(str(error))
        raise
    if messages := [message for message in from_all(None) if message]:
        raise UserError(messages[0])


def _one_cpu_device_per_core() -> None:
    """Runs side by side use a CPU better than threads inside one run's small products."""
    chosen = jax.config.jax_num_cpu_devices > 0  # type: ignore[attr-defined]
    if not chosen and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        with contextlib.suppress(RuntimeError):  # The caller has used JAX already, which fixes its devices.
            jax.config.update("jax_num_cpu_devices", min(cores, _MAX_CPU_DEVICES))
