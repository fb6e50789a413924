"""Drawings of hands in the layout of the RSNA bone-age set, for trying its code without the X-rays."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from cibp_jax.data.builtin.blobs_regression import OLDEST_MONTHS, draw_children
from cibp_jax.data.builtin.bone_age import PICTURES, SIMULATED_MARKER, SIMULATED_NOTE, TABLES
from cibp_jax.data.table import write_csv
from cibp_jax.errors import UserError


def simulate_bone_age(directory: str | os.PathLike[str], rows: int = 2000, seed: int = 0) -> Path:
    """Writes a table and a PNG for each child. Bones lengthen and their gaps close with maturity; boys' are wider."""
    folder = Path(directory).expanduser()
    if folder.is_dir() and any(folder.iterdir()) and not (folder / SIMULATED_MARKER).exists():
        raise UserError(f"{folder} is not empty. Simulated hands go in a folder of their own.")
    (folder / PICTURES).mkdir(parents=True, exist_ok=True)
    (folder / SIMULATED_MARKER).write_text(SIMULATED_NOTE + "\n")
    rng = np.random.default_rng([seed, 1])  # Not the stream that draws the split, which would then follow sex.
    children = draw_children(rows, rng)
    table = pd.DataFrame(
        {"id": 1 + np.arange(rows), "boneage": children["age"].round().astype(int), "male": children["sex"] == "M"}
    )
    for number, maturity, male in zip(table["id"], children["maturity"], table["male"], strict=True):
        hand = _draw_hand(float(np.clip(maturity / OLDEST_MONTHS, 0, 1)), male, rng)
        hand.save(folder / PICTURES / f"{number}.png", compress_level=1)
    write_csv(table, folder / TABLES[0])
    return folder


def _draw_hand(maturity: float, male: bool, rng: np.random.Generator) -> Image.Image:
    width, height = int(rng.integers(120, 136)), int(rng.integers(152, 168))
    hand = Image.new("L", (width, height), int(rng.integers(10, 40)))
    pen = ImageDraw.Draw(hand)
    wrist = np.array([width / 2, 0.9 * height]) + rng.normal(0, 1.5, 2)
    brightness, thickness = int(rng.integers(190, 240)), round(rng.normal(7.5 if male else 4.5, 0.7))
    for degrees, length in ((-42, 0.6), (-16, 0.94), (0, 1.0), (14, 0.94), (30, 0.78)):
        angle = np.radians(degrees + rng.normal(0, 1))
        along = np.array([np.sin(angle), -np.cos(angle)]) * length * height * (0.5 + 0.35 * maturity)
        for start, end in ((0.15, 0.5), (0.5, 0.72), (0.72, 0.88), (0.88, 1.0)):
            ends = wrist + np.outer([start + 0.07 * (1 - maturity), end], along)
            pen.line(ends.ravel().tolist(), brightness, thickness)
    radius = 3 + 9 * maturity
    pen.ellipse([*(wrist - radius), *(wrist + radius)], brightness)
    return hand
