"""Grey digits become pictures with a known factor: their colour, or marks at their edges."""

import dataclasses
import itertools

import numpy as np
import pandas as pd

from cibp_jax.config.options import Options, option
from cibp_jax.data.builtin.planting import plant, yes_or_no
from cibp_jax.data.builtin.source import Source
from cibp_jax.errors import UserError

_BLOCK_ROWS = 256  # They stay in the cache.
# The paper uses the first four. Tying colour to the digit takes all ten.
PALETTE = {
    "white": (255, 255, 255),
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "cyan": (0, 255, 255),
    "magenta": (255, 0, 255),
    "orange": (255, 128, 0),
    "violet": (128, 0, 255),
    "mint": (0, 255, 128),
}


@dataclasses.dataclass(frozen=True)
class Parameters(Options):
    """What is planted in the digits."""

    agreement: float | None = option(
        None, "The share of train and val rows that have their digit's own colour, of ten.", low=0, high=1
    )
    factors: int | None = option(None, "Plant this many independent marks in place of colour.", low=0, high=4)


def color_digits(grey: np.ndarray, digits: np.ndarray, split: np.ndarray, parameters: Parameters, seed: int) -> Source:
    """(rows, height, width) uint8 digits as a dataset of (rows, height, width, 3) uint8 pictures."""
    table = pd.DataFrame({"digit": digits.astype(np.int64)})
    if parameters.factors is not None:
        if parameters.agreement is not None:
            raise UserError("--data_option agreement ties colour to the digit, but factors replaces colour. Give one.")
        pictures = np.repeat(grey[..., None], 3, axis=-1)
        present = np.random.default_rng(seed).random((4, len(grey))) < 0.5
        known = tuple(f"factor_{index + 1}" for index in range(parameters.factors))
        for name, rows, (vertical, horizontal) in zip(known, present, _mark_places(*grey.shape[1:]), strict=False):
            pictures[rows, vertical, horizontal] = 255
            table[name] = yes_or_no(rows)
        return Source(pictures, table, "digit", known=known, categorical=("digit",), split=split)

    tied = parameters.agreement is not None
    colors = plant(digits, split, len(PALETTE) if tied else 4, seed, parameters.agreement)
    table["color"] = np.array(list(PALETTE))[colors]
    table["colored"] = yes_or_no(colors > 0)
    return Source(
        _paint(grey, colors),
        table,
        "digit",
        known=("color",) if tied else ("color", "colored"),
        categorical=("digit",),
        split=split,
        shifted=("test",) if tied else (),
    )


def _paint(grey: np.ndarray, colors: np.ndarray) -> np.ndarray:
    pictures = np.empty((*grey.shape, 3), np.uint8)
    rgb = np.array(list(PALETTE.values()), np.uint16)[colors, :, None, None]
    for start, channel in itertools.product(range(0, len(grey), _BLOCK_ROWS), range(3)):
        block = slice(start, start + _BLOCK_ROWS)
        pictures[block, ..., channel] = grey[block] * rgb[block, channel] // 255
    return pictures


def _mark_places(height: int, width: int) -> list[tuple[slice, slice]]:
    """Upright bars in the four corners, where digits leave next to no ink."""
    tall, wide = 3 * height // 8, max(width // 8, 1)
    top, bottom, left, right = slice(tall), slice(-tall, None), slice(wide), slice(-wide, None)
    return [(top, left), (bottom, right), (top, right), (bottom, left)]
