"""Jobs from an empty cache: a small table against a scikit-learn script, and the first step against another version.

    python benchmarks/cold_start.py table
    python benchmarks/cold_start.py first_step --before CHECKOUT

Every timing is a new process, from its start, and the sides take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import race
import synthetic

HERE = Path(__file__).parent
COLUMNS = "--label=ill", "--confounders=age,site", "--workdir=run"
JOBS = [(method, kind) for kind in ("table", "signals", "pictures", "volumes") for method in ("cfnet", "cibp_vae")]
UNTIL_THE_FIRST_STEP = """
import os, jax
from cibp_jax.cli.main import main

awaited = {"jit(init)", "jit(train_chunk)"}

def on_event(event, seconds, fun_name=None, **_):
    if event.endswith("backend_compile_duration"):
        awaited.discard(fun_name)
    if not awaited:
        os._exit(0)

jax.monitoring.register_event_duration_secs_listener(on_event)
main()
"""


def seconds(arguments, **environment):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"CIBP_CACHE_DIR": folder} | environment
        start = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        return sys.exit(done.stderr[-2000:]) if done.returncode else time.perf_counter() - start


def in_turns(sides, rounds):
    """`sides` are pairs of Python's arguments and its environment."""
    laps = [[seconds(arguments, **environment) for arguments, environment in sides] for _ in range(rounds)]
    return [race.Laps(list(each)) for each in zip(*laps, strict=True)]


def train(data, *flags):
    return ["train", *(f"--{name}={value}" for name, value in data.items()), *COLUMNS, *flags]


def table(options, folder):
    data = synthetic.write("table", 1000, folder / "table", features=200)
    script = [HERE.absolute() / "sklearn_peer.py", data["table"]]
    job = ["-m", "cibp_jax", *train(data, "--method=deconfound", "--folds=5")]
    ours, *peers = in_turns([(job, {}), (script, {}), (script, {"OPENBLAS_NUM_THREADS": "1"})], options.rounds)
    print(f"cibp train, with its report: {ours.median:.1f} s")
    for name, peer in zip(("scikit-learn", "scikit-learn on one thread"), peers, strict=True):
        print(f"{name}: {peer.median:.1f} s, and ours {ours.over(peer)} that")


def first_step(options, folder):
    print("| Seconds to the first step | Before | Now | Now / before |\n|---|---|---|---|")
    for method, kind in JOBS:
        data = synthetic.write(kind, synthetic.USUAL_ROWS[kind], folder / f"{method}_{kind}")
        job = ["-c", UNTIL_THE_FIRST_STEP, *train(data, f"--method={method}")]
        sides = [(job, {"PYTHONPATH": str(checkout.absolute())}) for checkout in (options.before, HERE.parent)]
        before, now = in_turns(sides, options.rounds)
        print(f"| {method}, {kind} | {before.median:.1f} | {now.median:.1f} | {now.over(before)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("table", "first_step"))
    parser.add_argument("--before", type=Path, default=HERE.parent, help="A checkout of the version to compare with.")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(f"On {race.cpu()}.\n")
    with tempfile.TemporaryDirectory() as scratch:
        {"table": table, "first_step": first_step}[given.what](given, Path(scratch))
