"""Kills training with SIGKILL at random moments, and checks that the same command then ends with identical results.

    python benchmarks/soak.py [--trials 20] [--kills 1] [-- flags of cibp train]

Each kill falls between the creation of the workdir and the time that a whole job takes. The default job saves after
every chunk, so once it has compiled, most kills fall in a save. Weights, curves and metrics must match an
uninterrupted run's, bit for bit. It uses the CPU, since a GPU's sums need not repeat exactly.
"""

import argparse
import hashlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax

import cibp_jax

DEFAULT_JOB = """
    --dataset=blobs --data_option=train_rows=128 --data_option=val_rows=64 --data_option=test_rows=64 --method=cfnet
    --network=mlp --widths=8 --seeds=3 --wave=2 --steps=100 --validate_every=5 --checkpoint_seconds=0 --noreport
""".split()  # noqa: SIM905


def train(flags: list[str], workdir: Path, kill_after: float | None = None) -> float | None:
    """The seconds from taking the workdir to the end, or None if the job was killed."""
    command = [sys.executable, "-m", "cibp_jax", "train", *flags, f"--workdir={workdir}", "--quiet"]
    gate = workdir / "locks" / "gate"
    gate.unlink(missing_ok=True)  # Its return shows that the imports are over. A kill during them tests nothing.
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not gate.exists():
            time.sleep(0.005)
        began = time.monotonic()
        try:
            if process.wait(kill_after):
                sys.exit(f"FAILED: {' '.join(command)} exited with {process.returncode}.")
        except subprocess.TimeoutExpired:
            process.kill()
            return None
    return time.monotonic() - began


def digest(workdir: Path) -> str:
    hashed = hashlib.sha256((workdir / "metrics.json").read_bytes())
    for trained in cibp_jax.load(workdir).trained.values():
        for leaf in jax.tree.leaves([trained.model(run) for run in trained.runs]):
            hashed.update(leaf.tobytes())
    return hashed.hexdigest()


def left_behind(workdir: Path) -> str:
    found = sorted(workdir.glob("checkpoints/*/*/*/*"))
    return " ".join(str(path.relative_to(path.parents[2])) for path in found) or "no checkpoint"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--kills", type=int, default=1, help="The most kills in each trial.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", default=DEFAULT_JOB)
    arguments = parser.parse_args()
    rng, identical, trial = random.Random(arguments.seed), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        seconds, expected = train(arguments.flags, Path(scratch, "whole")), digest(Path(scratch, "whole"))
        while trial < arguments.trials:
            workdir, moment = Path(tempfile.mkdtemp(dir=scratch)), rng.uniform(0, seconds)
            if finished := train(arguments.flags, workdir, moment):
                seconds = finished  # It ended before the kill, so this is no trial.
                continue
            left = left_behind(workdir)
            for _ in range(arguments.kills - 1):
                train(arguments.flags, workdir, rng.uniform(0, seconds))
            train(arguments.flags, workdir)
            same = digest(workdir) == expected
            trial, identical = trial + 1, identical + same
            print(f"{trial}: {'identical' if same else 'DIFFERENT'} after a kill at {moment:.1f} s, which left {left}")
    print(f"{identical} of {arguments.trials} identical.")
    sys.exit(identical != arguments.trials)


if __name__ == "__main__":
    main()
