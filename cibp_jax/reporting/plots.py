"""Pieces that several figures share."""

import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from cibp_jax.evaluation.findings import Estimate
from cibp_jax.reporting.page import colour, marker
from cibp_jax.reporting.wording import SCORE_NAMES

_MOST_FLAT_NAMES = 4
_MOST_NAMES = 30


def floats(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Saved figures as an array, with NaN for None."""
    return np.array(values, dtype=np.float64)


def short(name: str, width: int = 24) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"


def axis_label(text: str) -> str:
    """`text` wrapped to the length of a figure's side."""
    return textwrap.fill(text, 40, max_lines=3, placeholder="…")


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Labels x = 0, 1, … with `names`, or with an even selection if they cannot all fit."""
    every = -(-len(names) // _MOST_NAMES)
    slanted = len(names) > _MOST_FLAT_NAMES or sum(map(len, names)) > 40
    axes.set_xticks(range(0, len(names), every), [short(name, 18) for name in names[::every]])
    if slanted:
        axes.tick_params("x", labelrotation=45, labelrotation_mode="xtick", labelsize=8)
    axes.set_xlim(-0.6, len(names) - 0.4)


def score_axis(axes: Axes, which: Literal["x", "y"], score: str) -> None:
    """Labels the axis, once all is drawn. An accuracy's margins stop at 0 and 1."""
    axes.set(**{f"{which}label": SCORE_NAMES[score]})
    if score != "mae":
        low, high = axes.get_xlim() if which == "x" else axes.get_ylim()
        axes.set(**{f"{which}lim": (max(low, 0), min(high, 1))})
        for line in axes.lines:
            line.set_clip_on(False)  # Or half of a perfect score's marker is lost.


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[str], title: str | None = None) -> None:
    """A key above the axes, where it hides no data."""
    # The space keeps Matplotlib from dropping a name that starts with an underscore.
    labels = [f" {short(name)}" for name in names]
    columns = int(np.clip(46 // (max(map(len, labels)) + 6), 1, 4))
    axes.figure.legend(
        handles,
        labels,
        title=title and short(title, 40),
        loc="outside upper center",
        ncols=columns,
        frameon=False,
        fontsize=8,
        title_fontsize=8,
        handletextpad=0.2,
    )


def draw_estimates(axes: Axes, positions: Any, estimates: Sequence[Estimate], series: int = 0) -> Any:
    """Points with their intervals, where they have them."""
    value, low, high = floats([(estimate.value, estimate.low, estimate.high) for estimate in estimates]).T
    axes.vlines(positions, low, high, color=colour(series), linewidth=1.2)
    return axes.plot(positions, value, marker(series), color=colour(series), markersize=4.5)[0]
