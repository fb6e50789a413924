"""Times a training step with the data on the device, and with it streamed from a memory-mapped file.

    python benchmarks/streaming.py [--only NAME ...] [--gib 0.5] [--folder /disk/to/test]

The file has just been written, so the system's cache serves it unless --gib is more than the machine's memory. At such
a size, give --streamed_only. Every timing runs in a process of its own. It needs a quiet machine.
"""

import argparse
import math
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

# One example's shape and type, and how to train on it.
WORKLOADS = {
    "pictures": ((28, 28, 3), "uint8", {"method": "cibp_vae", "anchor": 0}),
    "beats": ((100, 12), "float32", {"method": "cfnet"}),
    "volumes": ((32, 32, 32, 1), "float32", {"method": "cfnet", "batch_size": 16, "validate_every": 10}),
    "mri": ((32, 64, 64, 1), "float32", {"method": "plain", "recipe": "paper", "batch_size": 16, "validate_every": 2}),
}


def write_inputs(path: Path, shape: tuple[int, ...], dtype: str, gib: float) -> int:
    rows = max(200, int(gib * 2**30 / (math.prod(shape) * np.dtype(dtype).itemsize)))
    array, rng = np.lib.format.open_memmap(path, "w+", dtype, (rows, *shape)), np.random.default_rng(0)
    for block in np.array_split(array, 1 + array.size // 2**24):
        block[:] = rng.integers(256, size=block.shape, dtype=np.uint8)
    array.flush()
    return rows


def time_step(path: Path, rows: int, keywords: dict) -> float:
    from cibp_jax.api.timing import seconds_per_run_step

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.integers(2, size=rows), "age": rng.normal(size=rows)})
    # Far more steps than are timed, so that there is always a next chunk to read ahead.
    return seconds_per_run_step(table=table, inputs=str(path), label="y", confounders="age", steps=10**6, **keywords)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--gib", type=float, default=0.5, help="The size of the file of inputs.")
    parser.add_argument("--folder", help="Where to put it.")
    parser.add_argument("--seconds", type=float, default=10, help="For each timing.")
    parser.add_argument("--streamed_only", action="store_true")
    arguments = parser.parse_args()
    print("| Workload | Rows | Resident, ms a step | Streamed, ms a step | Streamed speed |\n|---|---|---|---|---|")
    for name in arguments.only:
        shape, dtype, keywords = WORKLOADS[name]
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            path, times = Path(scratch, "inputs.npy"), {False: math.nan}
            rows = write_inputs(path, shape, dtype, arguments.gib)
            for stream in (True,) if arguments.streamed_only else (False, True):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    options = {**keywords, "stream": stream, "seconds": arguments.seconds}
                    times[stream] = 1000 * process.submit(time_step, path, rows, options).result()
        print(f"| {name} | {rows:,} | {times[False]:.2f} | {times[True]:.2f} | {times[False] / times[True]:.0%} |")


if __name__ == "__main__":
    main()
