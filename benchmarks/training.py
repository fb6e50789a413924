"""Times the real engine beside PyTorch, eager and tuned, on the papers' networks and batch sizes.

    python benchmarks/training.py [--only NAME ...] [--precision bfloat16] [--output results.json]

It needs the `benchmark` extra, and a quiet machine. Every timing runs in a process of its own. Without a GPU, only the
rows with a CPU target run, unless --only names others.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from memory import peak_bytes


class Row(NamedTuple):
    workload: str
    runs: int
    steps: int  # In each of the twin's timings.
    gpu_target: float | None  # Times the speed of the faster twin.
    cpu_target: float | None = None


ROWS = {
    "cibp_vae": Row("cibp_vae", 1, 100, 2, 2.5),
    "cibp_vae_32": Row("cibp_vae", 32, 50, 2),
    "blobs": Row("blobs", 1, 200, 3, 6),
    "blobs_64": Row("blobs", 64, 50, 4),
    "pictures": Row("pictures", 1, 40, None, 2),
    "mri": Row("mri", 1, 2, 1.5, 2),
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


def run_job(job, row, precision):
    """One measurement, in this process. Each imports only its own framework."""
    if job == "gpu":
        import jax

        return {"gpu": jax.default_backend() == "gpu", "device": jax.devices()[0].device_kind}
    if job == "engine":
        import jax

        from cibp_jax.api.timing import seconds_per_run_step

        seconds = seconds_per_run_step(**engine_keywords(row.workload), seeds=row.runs, precision=precision)
        return {"seconds": seconds, "device_bytes": (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")}
    import torch_twin

    if job == "floor":
        return torch_twin.floor(row.workload)
    return torch_twin.measure(row.workload, row.runs, job == "tuned", precision, row.steps)


def in_subprocess(job, name, precision):
    command = [sys.executable, __file__, "--job", job, "--only", name, "--precision", precision]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{name}, {job} failed:\n{done.stderr[-2000:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def describe(timing):
    if timing is None:
        return "failed"
    return f"{timing['seconds'] * 1e6:,.0f} µs, {(timing.get('device_bytes') or timing['host_bytes']) / 1e9:.2f} GB"


def table_line(name, found, target):
    engine, floor = found["engine"], found["floor"]
    twins = [found[job]["seconds"] for job in ("eager", "tuned") if found[job]]
    ratio = f"{min(twins) / engine['seconds']:.2f}×" if engine and len(twins) == 2 else "–"
    least = f"{floor['operations'] / 1e6:,.0f} MFLOP, {floor['bytes'] / 1e6:,.1f} MB" if floor else "failed"
    timings = [describe(found[job]) for job in ("engine", "eager", "tuned")]
    return "| " + " | ".join([name, *timings, ratio, f"{target:g}×" if target else "–", least]) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=ROWS)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32", help="Of both sides.")
    parser.add_argument("--output", type=Path, help="Also write the figures as JSON.")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        figures = run_job(options.job, ROWS[options.only[0]], options.precision)
        peak = peak_bytes()
        print(json.dumps({**figures, "host_bytes": peak}))
        return

    machine = in_subprocess("gpu", "blobs", options.precision) or sys.exit(1)
    targets = {name: row.gpu_target if machine["gpu"] else row.cpu_target for name, row in ROWS.items()}
    print(f"Time for one step of one run, and peak memory, on {machine['device']} in {options.precision}.\n")
    print("| Workload | cibp_jax | PyTorch eager | PyTorch tuned | Against the faster | Target | Floor |")
    print("|---" * 7 + "|", flush=True)
    results = {}
    for name in options.only or [name for name in ROWS if targets[name]]:
        jobs = ("engine", "eager", "tuned", "floor")
        results[name] = {job: in_subprocess(job, name, options.precision) for job in jobs}
        print(table_line(name, results[name], targets[name]), flush=True)
    if options.output:
        summary = {"device": machine["device"], "precision": options.precision, "rows": results}
        options.output.write_text(json.dumps(summary, indent=2))
    if not all(figures for found in results.values() for figures in found.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
