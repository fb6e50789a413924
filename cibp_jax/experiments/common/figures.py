"""The two kinds of chart that compare methods in the papers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cibp_jax.reporting.page import Figure, colour, marker, new_figure
from cibp_jax.reporting.plots import floats, legend, name_ticks


def curves(
    caption: str,
    lines: Mapping[str, Sequence[Sequence[float]] | np.ndarray],
    levels: Sequence[float] = (),
    **axes_options: Any,
) -> Figure:
    """Each line is rows of (x, y), or of (x, y, dashed y). `levels` are dotted across."""
    figure, (axes,) = new_figure()
    handles = []
    for index, line in enumerate(lines.values()):
        x, *heights = floats(line).T
        handles += axes.plot(x, heights[0], color=colour(index), marker=marker(index), markersize=3.5)
        for dashed in heights[1:]:
            axes.plot(x, dashed, linestyle="--", color=colour(index), marker=marker(index), markersize=3.5)
    for level in levels:
        axes.axhline(level, color="0.4", linestyle=":", linewidth=1)
    axes.set(**axes_options)
    cap_accuracy(axes)
    if axes.get_xscale() == "log":  # Its own labels are mathtext, which the page shows as typed.
        axes.set_xticks(x, [f"{value:,.0f}" for value in x])
        axes.minorticks_off()
    legend(axes, handles, list(lines))
    return Figure(caption, figure)


def dots(
    caption: str, samples: Mapping[str, Sequence[float | None]], ylabel: str, levels: Sequence[float] = ()
) -> Figure:
    """A dot for each run of each method, with a bar at the median."""
    figure, (axes,) = new_figure()
    for index, sample in enumerate(map(floats, samples.values())):
        if len(sample := sample[np.isfinite(sample)]):
            across = index + np.linspace(-0.25, 0.25, len(sample) + 2)[1:-1]
            axes.plot(across, sample, marker(index), color=colour(index), markersize=4)
            axes.hlines(np.median(sample), index - 0.3, index + 0.3, color="0.2")
    for level in levels:
        axes.axhline(level, color="0.4", linestyle=":", linewidth=1)
    name_ticks(axes, list(samples))
    axes.set(xlabel="Method", ylabel=ylabel)
    cap_accuracy(axes)
    return Figure(caption, figure)


def cap_accuracy(axes: Axes) -> None:
    """Stops the vertical axis at 1, if its label says that it is an accuracy."""
    if "accuracy" in axes.get_ylabel().lower():
        axes.set_ylim(top=min(axes.get_ylim()[1], 1))
        for line in axes.lines:
            line.set_clip_on(False)
