"""How training scales over devices: by arithmetic, or as measured on this machine.

    python benchmarks/scaling.py                      # What a split batch exchanges, against what it computes.
    python benchmarks/scaling.py --measure [-- flags of cibp train]

The arithmetic counts bytes and operations in the traced steps of the papers' networks. Its times are not measurements.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

from cibp_jax.api.request import TRAIN_OPTIONS
from cibp_jax.api.timing import seconds_per_run_step
from cibp_jax.cli import flags
from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec
from cibp_jax.methods import build_method
from cibp_jax.protocol import Batch, Confounder, Problem, Step

WORKLOADS = {
    "cIBP-VAE, MNIST": ("cibp_vae", (28, 28, 3), 10),
    "CF-Net, 32³ volumes": ("cfnet", (32, 32, 32, 1), 2),
}
FLOP_PER_SECOND = 50e12
BYTES_PER_SECOND = {8: 200e9, 64: 25e9}  # From each device: within a host, and between hosts.


def count(name: str, shape: tuple[int, ...], classes: int) -> tuple[int, int, float]:
    """One step's collectives, the bytes in them, and its operations over the whole batch."""
    spec, levels = InputSpec("array", shape, "float32"), tuple(map(str, range(classes)))
    problem = Problem(spec, levels, (Confounder("c", 0, 1, None),), 55_000, True)
    method = build_method(name, Settings(recipe="paper"), problem)
    key, context = jax.random.key(0), {"train_rows": np.float32(55_000)} if name == "cibp_vae" else None
    state = jax.eval_shape(method.init, key, context)
    batches = {
        batch: Batch(np.zeros((rows, *shape), np.float32), np.zeros(rows, np.int32), *np.ones((2, rows, 1), np.float32))
        for batch, rows in method.batches.items()
    }

    def step(axis_name):
        told = Step(np.int32(0), key, method.settings.tuning(), context, axis_name)
        return lambda state, batches: method.step(state, batches, told)

    # An axis of one device holds the whole batch, so each collective has its full size.
    sizes = list(collective_bytes(jax.make_jaxpr(step("batch"), axis_env=[("batch", 1)])(state, batches)))
    return len(sizes), sum(sizes), jax.jit(step(None)).lower(state, batches).cost_analysis()["flops"]


def collective_bytes(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith(("psum", "all_gather", "reduce_scatter")):
            yield sum(value.aval.size * value.aval.dtype.itemsize for value in equation.outvars)
        for inner in equation.params.values():
            if hasattr(inner, "eqns"):
                yield from collective_bytes(inner)


def print_arithmetic() -> None:
    print("| Step | Devices | Collectives | Each device sends | Each device computes | Sending | Computing |")
    print("|---|---|---|---|---|---|---|")
    for title, workload in WORKLOADS.items():
        collectives, size, operations = count(*workload)
        for devices, bandwidth in BYTES_PER_SECOND.items():
            sent, share = 2 * (devices - 1) / devices * size, operations / devices
            times = f"{1e6 * sent / bandwidth:,.0f} µs | {1e6 * share / FLOP_PER_SECOND:,.1f} µs"
            print(f"| {title} | {devices} | {collectives} | {sent / 1e6:.1f} MB | {share / 1e9:.2f} GFLOP | {times} |")


def time_step(keywords: dict) -> float:
    return seconds_per_run_step(**keywords)


def print_measurements(keywords: dict) -> None:
    devices = jax.device_count() if jax.default_backend() != "cpu" else min(8, len(os.sched_getaffinity(0)))
    os.environ["JAX_NUM_CPU_DEVICES"] = str(devices)
    layouts = {
        "One run on one device": {},
        f"{devices} runs side by side": {"seeds": devices},
        f"One run split over {devices} devices": {"data_parallel": devices},
    }
    print("| Layout | ms for each run and step |\n|---|---|")
    for title, layout in layouts.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"| {title} | {1000 * process.submit(time_step, keywords | layout).result():.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--measure", action="store_true")
    parser.add_argument("flags", nargs="*", default=["--dataset=blobs", "--method=cfnet", "--recipe=paper"])
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # This process only counts the devices.
    if arguments.measure:
        print_measurements(flags.parse(TRAIN_OPTIONS, arguments.flags)[0])
    else:
        print_arithmetic()
