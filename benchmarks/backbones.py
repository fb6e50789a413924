"""A backbone's speed from files, against transformers; and the cost of a first and a second job on those files.

    python benchmarks/backbones.py speed DATA/nih_cxr [--peer PYTHON_WITH_TORCH_AND_TRANSFORMERS] [--compile]
    python benchmarks/backbones.py job DATA/nih_cxr

Each figure comes from a process of its own. `speed` leaves out start-up and compilation, and `job` includes them.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

WARM_UP = 16


def ours(name, precision):
    from cibp_jax.api.backbone import BackboneRecord, JobBackbone
    from cibp_jax.data.dataset import InputSpec
    from cibp_jax.nets.backbones import checkpoint, extractor, hub

    folder = hub.locate(name)
    record = BackboneRecord(name, "", precision, 0, 0, 255, InputSpec("image", (224, 224, 1), "uint8"))
    job = JobBackbone(record, extractor.Extractor(checkpoint.read_backbone(folder, name), precision, 0, 255), folder)
    return lambda files: job.features(np.stack([Image.open(file).convert("L") for file in files])[..., None], True)


def peer(name, precision, compiled):
    """It is spared the pooling and the cache."""
    import torch
    import transformers

    dtype = getattr(torch, precision)
    torch.set_num_threads(os.process_cpu_count())
    model = transformers.AutoModel.from_pretrained(name, dtype=dtype).eval()
    model = torch.compile(model) if compiled else model

    @torch.inference_mode()
    def features(files):
        for start in range(0, len(files), 8):
            pixels = np.stack([Image.open(file).convert("RGB") for file in files[start : start + 8]])
            model(((torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225).to(dtype))

    return features


def measure(options):
    with open(options.folder / "nih_cxr.csv", encoding="utf-8") as table:
        files = [options.folder / row["image"] for row in csv.DictReader(table)][: WARM_UP + options.pictures]
    arguments = options.backbone, options.precision
    features = ours(*arguments) if options.side == "ours" else peer(*arguments, options.side == "compiled")
    features(files[:WARM_UP])
    wall, cpu = time.perf_counter(), time.process_time()
    features(files[WARM_UP:])
    count = len(files) - WARM_UP
    print(json.dumps([count / (time.perf_counter() - wall), 1000 * (time.process_time() - cpu) / count]))


def run(command, cache):
    environment = os.environ | {"CIBP_CACHE_DIR": cache}
    return subprocess.run(list(map(str, command)), env=environment, check=True, stdout=subprocess.PIPE).stdout


def speed(options):
    sides = {"ours": sys.executable, "eager": options.peer, "compiled": options.compile and options.peer}
    print("| Precision | Program | Pictures a second | CPU ms a picture |\n|---|---|---|---|")
    for precision in ("float32", "bfloat16"):
        for side in filter(sides.get, sides):
            flags = f"--side={side} --precision={precision} --pictures={options.pictures}".split()
            with tempfile.TemporaryDirectory() as cache:
                command = [sides[side], __file__, "measure", options.folder, f"--backbone={options.backbone}", *flags]
                rate, cpu = json.loads(run(command, cache))
            title = "cibp_jax" if side == "ours" else f"transformers, {side}"
            print(f"| {precision} | {title} | {rate:.1f} | {cpu:.0f} |", flush=True)


def job(options):
    print("| Job, with 5 folds and its report | Seconds | CPU seconds |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for title, label in (("First", "pneumonia"), ("Second, with another label", "sex")):
            command = [sys.executable, "-m", "cibp_jax", "train", f"--table={options.folder / 'nih_cxr.csv'}"]
            command += f"--inputs=image --label={label} --confounders=view --group=patient --folds=5 --quiet".split()
            before = os.times()
            run([*command, f"--backbone={options.backbone}", f"--workdir={cache}/{label}"], cache)
            *_, user, system, wall = np.subtract(os.times(), before)
            print(f"| {title} | {wall:.1f} | {user + system:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("speed", "job", "measure"))
    parser.add_argument("folder", type=Path, help="From `cibp prepare nih_cxr`.")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--pictures", type=int, default=200)
    parser.add_argument("--peer", help="A Python that has torch and transformers.")
    parser.add_argument("--compile", action="store_true", help="Time torch.compile too.")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--precision", help=argparse.SUPPRESS)
    given = parser.parse_args()
    {"speed": speed, "job": job, "measure": measure}[given.what](given)
