"""Writes the quick start's study: `python examples/scanned_digits.py FOLDER`.

The pictures are the 1,797 handwritten digits that come with scikit-learn, and the label is whether a digit is odd. The
two scanners are simulated: the old one leaves a grey band down the left edge, and it scanned most of the odd digits.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

AGREEMENT = 0.85  # The share of odd digits on the old scanner, and of even ones on the new.
BAND, NOISE = 110, 40  # In grey levels of 255.


def write_study(folder: Path, seed: int = 0) -> None:
    digits, rng = load_digits(), np.random.default_rng(seed)
    odd = digits.target % 2 == 1
    old = odd == (rng.random(len(odd)) < AGREEMENT)
    pictures = digits.images * 255 / 16 + rng.normal(0, NOISE, digits.images.shape)
    pictures[old, :, 0] += BAND
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "pictures.npy", pictures.clip(0, 255).astype(np.uint8))
    table = {"id": np.arange(len(odd)), "odd": odd.astype(int), "scanner": np.where(old, "old", "new")}
    pd.DataFrame(table).to_csv(folder / "digits.csv", index=False)


if __name__ == "__main__":
    write_study(Path(sys.argv[1]))
