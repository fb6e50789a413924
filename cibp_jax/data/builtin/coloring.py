"""Grey digits become pictures with a known factor: a colour, a mark, a border or blur."""

import dataclasses
import itertools

import numpy as np
import pandas as pd

from cibp_jax.config.options import Options, option
from cibp_jax.data.builtin.planting import plant, yes_or_no
from cibp_jax.data.builtin.source import Source
from cibp_jax.errors import UserError

_BLOCK_ROWS = 256  # They stay in the cache.
# The paper uses the first four. A colour for each digit takes all ten.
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
_BACKGROUNDS = {"grey": (128, 128, 128)} | {name: rgb for name, rgb in PALETTE.items() if name != "white"}
_LEVELS = len(PALETTE)


@dataclasses.dataclass(frozen=True)
class Parameters(Options):
    """What is planted in the digits."""

    agreement: float | None = option(
        None, "The share of train and val rows that have their digit's own level, of ten.", low=0, high=1
    )
    shortcut: str = option(
        "stroke",
        "What shows the level: the colour of the stroke or background, a mark's place, a border's brightness, or blur.",
        choices=("stroke", "background", "mark", "border", "blur"),
    )
    factors: int | None = option(None, "Plant this many independent marks in place of colour.", low=0, high=4)


def color_digits(grey: np.ndarray, digits: np.ndarray, split: np.ndarray, parameters: Parameters, seed: int) -> Source:
    """(rows, height, width) uint8 digits as a dataset of (rows, height, width, 3) uint8 pictures."""
    table = pd.DataFrame({"digit": digits.astype(np.int64)})
    if parameters.factors is not None:
        if parameters.agreement is not None or parameters.shortcut != "stroke":
            raise UserError("--data_option factors replaces colour, so it goes with neither agreement nor shortcut.")
        pictures = _three_channels(grey)
        present = np.random.default_rng(seed).random((4, len(grey))) < 0.5
        known = tuple(f"factor_{index + 1}" for index in range(parameters.factors))
        for name, rows, (vertical, horizontal) in zip(known, present, _mark_places(*grey.shape[1:]), strict=False):
            pictures[rows, vertical, horizontal] = 255
            table[name] = yes_or_no(rows)
        return Source(pictures, table, "digit", known=known, categorical=("digit",), split=split)

    follows_digit, shortcut = parameters.agreement is not None, parameters.shortcut
    as_in_paper = shortcut == "stroke" and not follows_digit
    levels = plant(digits, split, 4 if as_in_paper else _LEVELS, seed, parameters.agreement)
    if shortcut == "stroke":
        pictures = _paint(grey, np.array(list(PALETTE.values()))[levels])
        table["color"], table["colored"] = np.array(list(PALETTE))[levels], yes_or_no(levels > 0)
    elif shortcut == "background":
        pictures = 255 - _paint(255 - grey, 255 - np.array(list(_BACKGROUNDS.values()))[levels])
        table["color"] = np.array(list(_BACKGROUNDS))[levels]
    else:
        altered, alter = grey.copy(), {"mark": _marked, "border": _framed, "blur": _blurred}[shortcut]
        for level in range(_LEVELS):
            altered[levels == level] = alter(grey[levels == level], level)
        pictures, table[shortcut] = _three_channels(altered), np.array(list("abcdefghij"))[levels]
    return Source(
        pictures,
        table,
        "digit",
        known=("color", "colored") if as_in_paper else (table.columns[1],),
        categorical=("digit",),
        split=split,
        shifted=("test",) if follows_digit else (),
    )


def _three_channels(grey: np.ndarray) -> np.ndarray:
    return np.repeat(grey[..., None], 3, axis=-1)


def _paint(grey: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Each picture times its own one of the (rows, 3) `colors`."""
    pictures, rgb = np.empty((*grey.shape, 3), np.uint8), colors.astype(np.uint16)[..., None, None]
    for start, channel in itertools.product(range(0, len(grey), _BLOCK_ROWS), range(3)):
        block = slice(start, start + _BLOCK_ROWS)
        pictures[block, ..., channel] = grey[block] * rgb[block, channel] // 255
    return pictures


def _marked(grey: np.ndarray, level: int) -> np.ndarray:
    """A small white square, at one of five places down the left edge or the right."""
    height, width = grey.shape[1:]
    side = max(width // 9, 1)
    top, left = (level % 5) * (height - side) // 4, (level // 5) * (width - side)
    grey[:, top : top + side, left : left + side] = 255
    return grey


def _framed(grey: np.ndarray, level: int) -> np.ndarray:
    brightness = 255 * (level + 1) // _LEVELS
    return np.pad(grey[:, 1:-1, 1:-1], [(0, 0), (1, 1), (1, 1)], constant_values=brightness)


def _blurred(grey: np.ndarray, level: int) -> np.ndarray:
    """By a Gaussian of 0.4 to 2.2 pixels, in a picture of 28."""
    from scipy.ndimage import gaussian_filter

    spread = (0.4 + 0.2 * level) * grey.shape[2] / 28
    return gaussian_filter(grey.astype(np.float32), spread, axes=(1, 2)).round().astype(np.uint8)


def _mark_places(height: int, width: int) -> list[tuple[slice, slice]]:
    """Upright bars in the four corners, where digits leave next to no ink."""
    tall, wide = 3 * height // 8, max(width // 8, 1)
    top, bottom, left, right = slice(tall), slice(-tall, None), slice(wide), slice(-wide, None)
    return [(top, left), (bottom, right), (top, right), (bottom, left)]
