"""Times the real engine beside PyTorch, eager and compiled, on the papers' networks and the default one for pictures.

    python benchmarks/training.py [--only NAME ...] [--precision bfloat16] [--peer PYTHON_WITH_TORCH] [--keep_memory]

Without --peer it needs the `benchmark` extra. Without a GPU, only the rows with a CPU target run, unless --only names
others. --keep_memory tells glibc to keep freed memory, on every side, as guides to tuning PyTorch advise.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import race

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


class Row(NamedTuple):
    workload: str
    runs: int
    steps: int  # In each of the twin's timings.
    gpu_target: float | None  # Times the speed of the faster twin.
    cpu_target: float | None = None


ROWS = {
    "cibp_vae": Row("cibp_vae", 1, 50, 2, 2.5),
    "cibp_vae_32": Row("cibp_vae", 32, 50, 2),
    "blobs": Row("blobs", 1, 50, 3, 6),
    "blobs_64": Row("blobs", 64, 50, 4),
    "pictures": Row("pictures", 1, 20, None, 2),
    "mri": Row("mri", 1, 1, 1.5, 2),
}


def engine_keywords(workload):
    """Random data of the twin's shapes, and the method that trains the paper's network on it."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    if workload == "cibp_vae":
        inputs = rng.integers(256, size=(20_000, 28, 28, 3), dtype=np.uint8)
        table = pd.DataFrame({"y": np.arange(len(inputs)) % 10})
        settings = {"method": "cibp_vae", "batch_size": 128}
    elif workload == "pictures":
        inputs = rng.integers(256, size=(2000, 64, 64, 3), dtype=np.uint8)
        table = pd.DataFrame({"y": np.arange(len(inputs)) % 2, "c": rng.normal(size=len(inputs))})
        settings = {"method": "cfnet", "confounders": ["c"], "recipe": "default"}
    else:
        inputs = rng.standard_normal((1024, 32, 32, 1) if workload == "blobs" else (256, 32, 64, 64, 1), np.float32)
        table = pd.DataFrame({"y": np.arange(len(inputs)) % 2, "c": rng.normal(size=len(inputs))})
        settings = {"method": "cfnet", "confounders": ["c"]}
    return {"table": table, "inputs": inputs, "label": "y", "categorical": ["y"], "recipe": "paper", **settings}


def product_times(steps):
    """The floor of the VAE's step: its 17 products alone, free to run in any order."""
    import jax
    import numpy as np

    rng, widths = np.random.default_rng(0), ((2352, 500, 500, 310), (110, 500, 500, 2352))
    shapes = [((128, a), (a, b), (128, b)) for each in widths for a, b in itertools.pairwise(each)]
    operands = jax.device_put([[rng.standard_normal(shape, np.float32) for shape in layer] for layer in shapes])

    @jax.jit
    def repeat(operands):
        def step(_, total):
            layers, total = jax.lax.optimization_barrier((operands, total))  # Or XLA would do them only once.
            found = [each for x, w, g in layers for each in (x @ w, x.T @ g)] + [g @ w.T for _, w, g in layers[1:]]
            return total + sum(each[0, 0] for each in jax.lax.optimization_barrier(found))

        return jax.lax.fori_loop(0, steps, step, 0.0)

    while True:
        start = time.perf_counter()
        repeat(operands).block_until_ready()
        yield (time.perf_counter() - start) / steps


def serve(side, row, precision):
    """One side of a race, in this process. Each imports only its own framework."""
    if side == "products":
        return race.serve(product_times(row.steps))
    if side == "cibp_jax":
        import jax

        from cibp_jax.api.timing import step_times

        times = step_times(**engine_keywords(row.workload), seeds=row.runs, precision=precision)
        return race.serve(times, lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"))
    import torch
    import torch_twin

    if side == "operations":
        return print(json.dumps(torch_twin.floor(row.workload)))
    times = torch_twin.step_times(row.workload, row.runs, side == "compiled", precision, row.steps)
    return race.serve(times, lambda: torch_twin.GPU and torch.cuda.max_memory_allocated())


def table_line(name, options, target):
    def command(side):
        python = sys.executable if side in ("cibp_jax", "products") else options.peer
        return [python, __file__, f"--side={side}", f"--only={name}", f"--precision={options.precision}"]

    sides = ["cibp_jax", "eager", "compiled", *["products"] * (name == "cibp_vae")]
    found = race.run({side: command(side) for side in sides}, options.rounds)
    ours, peer = found["cibp_jax"], min(found["eager"], found["compiled"], key=lambda laps: laps.median)
    least = json.loads(subprocess.check_output(command("operations")))
    floor = f"{least['operations'] / 1e6:,.0f} MFLOP, {least['bytes'] / 1e6:,.1f} MB"
    if products := found.get("products"):
        floor += f"; products alone {1e3 * products.median:.1f} ms, step {ours.over(products)} that"
    timings = [f"{1e3 * found[side].median:,.2f} ms, {found[side].bytes / 1e9:.1f} GB" for side in sides[:3]]
    return "| " + " | ".join([name, *timings, peer.over(ours), f"{target:g}×" if target else "–", floor]) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=ROWS)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32", help="Of both sides.")
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep_memory", action="store_true")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return serve(options.side, ROWS[options.only[0]], options.precision)
    os.environ |= KEEP_MEMORY if options.keep_memory else {}
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share a GPU.
    ask = "import jax; print(jax.devices()[0].device_kind)"
    device = subprocess.check_output([sys.executable, "-c", ask], text=True).strip()
    targets = {name: row.cpu_target if device == "cpu" else row.gpu_target for name, row in ROWS.items()}
    print(f"One step of one run, and peak memory, on {race.cpu() if device == 'cpu' else device}, {options.precision}.")
    print("\n| Workload | cibp_jax | PyTorch eager | PyTorch compiled | Against the faster | Target | Work |")
    print("|---" * 7 + "|", flush=True)
    for name in options.only or [name for name in ROWS if targets[name]]:
        print(table_line(name, options, targets[name]), flush=True)


if __name__ == "__main__":
    main()
