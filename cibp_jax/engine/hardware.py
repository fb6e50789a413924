"""Tells the user which devices a job has, and which it is missing."""

import os
from importlib.metadata import entry_points

import jax

_NVIDIA_DRIVER_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/nvidia-smi")


def describe_devices() -> str:
    """The backend, and the number and model of the devices of all processes."""
    backend, count, kind = jax.default_backend(), jax.device_count(), jax.local_devices()[0].device_kind
    model = "" if kind == backend else f" ({kind})"
    processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"Backend: {backend}, with {count} device{'s' * (count > 1)}{model}{processes}."


def unused_gpu_advice() -> str | None:
    """What to do, if the machine has an NVIDIA GPU that JAX cannot use and that the user has not hidden."""
    hidden = jax.config.jax_platforms == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or jax.default_backend() != "cpu" or not any(map(os.path.exists, _NVIDIA_DRIVER_FILES)):
        return None
    if any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins")):
        remedy = "Check that nvidia-smi lists it, with CUDA version 13 or later, and that this job was given a GPU."
    else:
        remedy = 'In the cibp_jax checkout, run: pip install ".[cuda]"'
    return f"This machine has an NVIDIA GPU that JAX cannot use, so the job runs on the CPU. {remedy}"
