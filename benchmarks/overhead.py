"""Where a default coloured MNIST job spends its time, and how long the report of many runs takes.

    python benchmarks/overhead.py --data_dir DIR [--only job report]

A short job first fills the compilation cache. Every timing runs in a process of its own. It needs a quiet machine.
"""

import argparse
import collections
import json
import subprocess
import sys
import tempfile
import time

import numpy as np
from memory import peak_bytes

MANY_RUNS = 32


def timed_job(keywords, began, first_step_only):
    """Trains in this process with a clock on each stage, and prints their seconds."""
    import jax

    from cibp_jax.api import results
    from cibp_jax.cli import main
    from cibp_jax.engine import checkpoint, monitor, run_group

    spent = collections.Counter()

    def clock(owner, name, stage):
        function = getattr(owner, name)

        def timed(*arguments, **named):
            start = time.time()
            result = function(*arguments, **named)
            spent[stage] += time.time() - start
            return result

        setattr(owner, name, timed)

    def on_event(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration") and fun_name == "jit(train_chunk)":
            spent["first step"] = time.time() - began
            if first_step_only:
                sys.exit(print(json.dumps(spent)))

    jax.monitoring.register_event_duration_secs_listener(on_event)
    clock(run_group.RunGroup, "validate", "validation")
    clock(monitor.Monitor, "validated", "logs")
    for owner, name in (
        (run_group.RunGroup, "snapshot"),
        (run_group.RunGroup, "finish"),
        (checkpoint.Checkpoints, "save"),
    ):
        clock(owner, name, "checkpoints")
    clock(results, "write_results", "report")
    sys.argv[1:] = ["train", *(f"--{name}={value}" for name, value in keywords.items() if value is not None)]
    try:
        main.main()
    except SystemExit as end:
        if end.code or first_step_only:
            raise
    peak = peak_bytes()
    print(json.dumps({**spent, "all": time.time() - began, "GB": peak / 1e9}))


def seconds_for(*arguments):
    start = time.time()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return time.time() - start, done.stdout


def job(keywords, first_step_only=False):
    _, printed = seconds_for(__file__, "--job", json.dumps([keywords, time.time(), first_step_only]))
    return json.loads(printed.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir")
    parser.add_argument("--only", nargs="+", choices=["job", "report"], default=["job", "report"])
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return timed_job(*json.loads(options.job))
    data = {"dataset": "colored_mnist", "data_dir": options.data_dir}
    with tempfile.TemporaryDirectory() as folder:
        job({**data, "workdir": f"{folder}/short", "steps": 10})
        if "job" in options.only:
            starts = [job({**data, "workdir": f"{folder}/start{n}"}, True)["first step"] for n in range(4)]
            print(f"First step, warm, median of 3: {np.median(starts[1:]):.1f} s")
            spent = job({**data, "workdir": f"{folder}/one"})
            stages = {stage: spent[stage] for stage in ("validation", "checkpoints", "logs", "report")}
            print(f"One seed: {spent['all']:.1f} s and {spent['GB']:.1f} GB, of which", end=" ")
            print(*(f"{stage} {seconds:.1f}," for stage, seconds in stages.items()), end=" ")
            print(f"together {sum(stages.values()) / spent['all']:.1%}", flush=True)
            np.save(f"{folder}/new.npy", np.random.default_rng(0).integers(256, size=(10_000, 28, 28, 3), dtype="u1"))
            flags = f"--workdir={folder}/one", f"--inputs={folder}/new.npy", f"--output={folder}/new.csv"
            times = [seconds_for("-m", "cibp_jax", "predict", *flags)[0] for _ in range(2)]
            print(f"predict on 10,000 images, warm: {times[1]:.1f} s", flush=True)
        if "report" in options.only:
            job({**data, "workdir": f"{folder}/many", "seeds": MANY_RUNS, "steps": 200, "report": False})
            times = [seconds_for("-m", "cibp_jax", "report", f"--workdir={folder}/many")[0] for _ in range(2)]
            print(f"report of {MANY_RUNS} runs: {times[0]:.1f} s to evaluate and draw, {times[1]:.1f} s to draw again")


if __name__ == "__main__":
    main()
