"""Times each command and its Python function, for each input type and method, at a usual size and ten times that.

    python benchmarks/commands.py [--only NAME ...] [--steps 30]

Cold is a new process with an empty cache, and warm a new process with a full one. Python is the function
called again in that process. Training is cut to --steps, so that the work around the steps shows.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import synthetic
from memory import peak_bytes

from cibp_jax.methods import method_names

CLOSED_FORM = {"linear": "table", "regress_out": "table", "combat": "table", "qrs_linear": "signals"}
METHODS = [name for name in method_names() if name not in ("cibp_vae", "deconfound")]
OTHER_FORMATS = ("excel", "parquet", "dicom", "edf")  # Once read, they are like another input type.
PARTS = (*synthetic.USUAL_ROWS, *METHODS, "audit")


def jobs(part, scale, steps, folder):
    """(title, rows, verb, keywords). Input types get the default methods, and the other methods get one input type."""
    workdir, columns = str(folder / "run"), {"label": "ill", "confounders": "age,site"}
    if part == "audit":
        synthetic.subjects(rows := 10_000 * scale).to_csv(table := folder / "scores.csv", index=False)
        yield "audit", rows, "audit", {"table": str(table), "prediction": "score", "workdir": workdir, **columns}
        return
    kind = CLOSED_FORM.get(part, "signals") if part in METHODS else part
    rows = synthetic.USUAL_ROWS[kind] * scale
    data = {**synthetic.write(kind, rows, folder / "data"), "workdir": workdir}
    for method in [part] if part in METHODS else ["cibp_vae"] * (part not in OTHER_FORMATS) + ["deconfound"]:
        heads_only = method == "deconfound" and kind in (*synthetic.TABLE_FILES, "backbone")
        length = {} if heads_only or method in CLOSED_FORM else {"steps": steps}
        yield f"train {method}, {kind}", rows, "train", {**data, **columns, "method": method, **length}
    if part not in METHODS:
        yield f"predict, {kind}", rows, "predict", {**data, "output": str(folder / "out.csv")}
    if part not in (*METHODS, *OTHER_FORMATS):
        yield f"encode, {kind}", rows, "encode", {**data, "output": str(folder / "out.npz")}
        yield f"report, {kind}", rows, "report", {"workdir": workdir}


def run_here(verb, keywords, began, again):
    """Prints the seconds since `began` for the command, its peak memory, and the seconds for the function."""
    import cibp_jax
    from cibp_jax.cli.main import run

    if run([verb, *(f"--{name}={value}" for name, value in keywords.items())]):
        sys.exit(1)
    peak = peak_bytes()
    figures = {"command": time.time() - began, "bytes": peak}
    if again:
        clear(verb, keywords)
        began = time.time()
        if verb in ("predict", "encode"):
            getattr(cibp_jax.load(keywords.pop("workdir")), verb)(**keywords)
        else:
            getattr(cibp_jax, verb)(**keywords)
        figures["python"] = time.time() - began
    print(json.dumps(figures))


def clear(verb, keywords):
    if verb in ("train", "audit"):
        shutil.rmtree(keywords["workdir"], ignore_errors=True)


def run_apart(verb, keywords, cache, again):
    clear(verb, keywords)
    command = [sys.executable, __file__, "--job", json.dumps([verb, keywords, time.time(), again])]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CIBP_CACHE_DIR": cache})
    if done.returncode:
        sys.exit(f"cibp {verb} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return run_here(*json.loads(options.job))
    print("| Job | Rows | Cold, s | Warm, s | Python, s | Peak, GB |\n|---|---|---|---|---|---|")
    for part in options.only:
        found = {}
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                for title, rows, verb, keywords in jobs(part, scale, options.steps, Path(folder)):
                    with tempfile.TemporaryDirectory() as cache:
                        cold, warm = (run_apart(verb, keywords, cache, again) for again in (False, True))
                    seconds = [f"{each:.1f}" for each in (cold["command"], warm["command"], warm["python"])]
                    found.setdefault(title, []).append([f"{rows:,}", *seconds, f"{cold['bytes'] / 1e9:.1f}"])
        for title, sizes in found.items():
            print("| " + " | ".join([title, *map(" / ".join, zip(*sizes, strict=True))]) + " |", flush=True)


if __name__ == "__main__":
    main()
