"""A backbone's speed from files, against transformers; and the cost of a first and a second job on those files.

    python benchmarks/backbones.py speed DATA/nih_cxr [--peer PYTHON_WITH_TORCH_AND_TRANSFORMERS]
    python benchmarks/backbones.py job DATA/nih_cxr

`speed` leaves out start-up and compilation, and `job` includes them.
"""

import argparse
import csv
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import race
from PIL import Image

PRECISIONS, ROUNDS = ("float32", "bfloat16"), 7


def ours(name, precision):
    from cibp_jax.api.backbone import BackboneRecord, JobBackbone
    from cibp_jax.data.dataset import InputSpec
    from cibp_jax.data.progress import QUIET
    from cibp_jax.nets.backbones import checkpoint, extractor, hub

    QUIET.set(True)
    folder = hub.locate(name)
    record = BackboneRecord(name, "", precision, 0, 0, 255, InputSpec("image", (224, 224, 1), "uint8"))
    job = JobBackbone(record, extractor.Extractor(checkpoint.read_backbone(folder, name), precision, 0, 255), folder)
    return lambda files: job.features(np.stack([Image.open(file).convert("L") for file in files])[..., None])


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


def picture_times(options):
    """Seconds for each picture, over new files in every lap so that none comes from the cache."""
    with open(options.folder / "nih_cxr.csv", encoding="utf-8") as table:
        files = [options.folder / row["image"] for row in csv.DictReader(table)]
    arguments = options.backbone, *options.precision
    features = ours(*arguments) if options.side == "cibp_jax" else peer(*arguments, options.side == "compiled")
    for lap in itertools.batched(files, options.pictures, strict=False):
        start = time.perf_counter()
        features(lap)
        yield (time.perf_counter() - start) / len(lap)


def command(options, side, precision, pictures):
    flags = f"--side={side}", f"--precision={precision}", f"--pictures={pictures}", f"--backbone={options.backbone}"
    return [sys.executable if side == "cibp_jax" else options.peer, __file__, "serve", options.folder, *flags]


def speed(options):
    print("| Pictures a second | cibp_jax | transformers, eager | compiled | Against the faster |\n" + "|---" * 5 + "|")
    for precision in options.precision or PRECISIONS:
        sides = ("cibp_jax", "eager", "compiled")
        found = race.run({side: command(options, side, precision, options.pictures) for side in sides}, ROUNDS)
        ratio = min(found["eager"], found["compiled"], key=lambda laps: laps.median).over(found["cibp_jax"])
        print(f"| {precision} |", *(f"{1 / laps.median:.1f} |" for laps in found.values()), f"{ratio} |", flush=True)


def job(options):
    """The first job's features are timed inside it, from the first picture to the last."""
    print("| Seconds | Features | First job | Second, with another label | First / features | Second / first |")
    print("|---" * 6 + "|")
    for precision in options.precision or PRECISIONS:
        with tempfile.TemporaryDirectory() as cache:
            seconds, environment = [], os.environ | {"CIBP_CACHE_DIR": cache}
            for label in ("pneumonia", "sex"):
                train = [sys.executable, "-m", "cibp_jax", "train", f"--table={options.folder / 'nih_cxr.csv'}"]
                train += f"--inputs=image --label={label} --confounders=view --group=patient --folds=5 --quiet".split()
                train += f"--backbone={options.backbone}", f"--backbone_precision={precision}"
                start = time.time()
                subprocess.run([*train, f"--workdir={cache}/{label}"], env=environment, check=True, capture_output=True)
                seconds.append(time.time() - start)
            written = [file.stat().st_mtime for file in Path(cache).glob("features/*/*/*")]
        features, (first, second) = max(written) - min(written), seconds
        print(f"| {precision} | {features:.1f} | {first:.1f} | {second:.1f} |", end=" ")
        print(f"{first / features:.2f}× | {second / first:.0%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("speed", "job", "serve"))
    parser.add_argument("folder", type=Path, help="From `cibp prepare nih_cxr`.")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--pictures", type=int, default=48, help="In each lap.")
    parser.add_argument("--peer", default=sys.executable, help="A Python that has torch and transformers.")
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.what == "serve":
        with tempfile.TemporaryDirectory() as os.environ["CIBP_CACHE_DIR"]:
            race.serve(picture_times(given))
    else:
        print(f"On {race.cpu()}.\n")
        {"speed": speed, "job": job}[given.what](given)
