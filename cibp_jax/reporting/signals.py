"""Draws a signal of several channels on one pair of axes. The 12 standard leads get the clinical layout and grid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from cibp_jax.reporting.page import PALETTE

TRACE_COLOURS = ("#000000", *PALETTE[:6])  # The first trace is black, as on paper, and bolder.
MAX_CHANNELS = 12
_LEAD_ROWS = (("I", "aVR", "V1", "V4"), ("II", "aVL", "V2", "V5"), ("III", "aVF", "V3", "V6"))
_SMALL_MS, _SMALL_MV = 40, 0.1  # One small square: 1 mm at 25 mm/s and 10 mm/mV.
_BIG_MS, _BIG_MV = 200, 0.5
_LONGEST_ON_PAPER_MS = 2600


def is_twelve_lead(names: Sequence[str]) -> bool:
    return sorted(name.casefold() for name in names) == sorted(lead.casefold() for row in _LEAD_ROWS for lead in row)


class _Paper(NamedTuple):
    """The layout of an ECG sheet, in whole large squares."""

    width: int  # Of one lead, in ms.
    pitch: float  # Between rows of leads, in mV.
    margin: float  # Above the first row and below the last, in mV.


def _paper(names: Sequence[str], samples: int, sampling_rate: float | None, reach: float, unit: str) -> _Paper | None:
    """None unless this is a short 12-lead ECG in mV. Beyond 15, the numbers must be in some other unit."""
    if not sampling_rate or unit or reach >= 15 or not is_twelve_lead(names):
        return None
    duration = 1000 * samples / sampling_rate
    if duration > _LONGEST_ON_PAPER_MS:
        return None
    tallest = _BIG_MV * math.ceil(max(reach, 1.5) / _BIG_MV)
    # Tall complexes may overlap the next row a little, as they do on paper.
    return _Paper(_BIG_MS * math.ceil((duration + _SMALL_MS) / _BIG_MS), max(3.0, tallest), tallest)


def signal_height(names: Sequence[str], samples: int, sampling_rate: float | None, reach: float, unit: str) -> float:
    """In inches, for a panel about 4.8 wide."""
    if paper := _paper(names, samples, sampling_rate, reach, unit):
        squares_high, squares_wide = 2 * (paper.pitch + paper.margin) / _BIG_MV, 4 * paper.width / _BIG_MS + 2
        return min(1.0 + 4.2 * squares_high / squares_wide, 7.5)
    return 1.4 + 0.35 * min(len(names), MAX_CHANNELS)


def draw_signal(
    axes: Axes,
    traces: np.ndarray,
    names: Sequence[str],
    sampling_rate: float | None,
    *,
    reach: float | None = None,
    unit: str = "",
) -> None:
    """Overlays `traces` of shape (traces, time, channels), as the last lines of `axes`.

    Twelve standard leads with a sampling rate and no other `unit` are taken to be in mV. `reach` is the largest
    absolute value to make room for; give panels the same one to put them on one scale.
    """
    reach = float(np.nanmax(np.abs(traces))) if reach is None else reach
    time = np.arange(traces.shape[1]) * (1000 / sampling_rate if sampling_rate else 1)
    if paper := _paper(names, len(time), sampling_rate, reach, unit):
        places = _ecg_paper(axes, names, paper)
    else:
        places = _stack(axes, names, reach or 1.0, unit)
        axes.set_xlabel("Time (ms)" if sampling_rate else "Sample")
    # One line for each trace, broken between channels: a figure of many lines is slow to draw.
    x = np.concatenate([np.append(time + left, np.nan) for left, _ in places.values()])
    for index, trace in enumerate(traces):
        y = np.concatenate(
            [np.append(trace[:, channel].astype(float) + base, np.nan) for channel, (_, base) in places.items()]
        )
        axes.plot(x, y, color=TRACE_COLOURS[index % len(TRACE_COLOURS)], linewidth=0.7 if index else 1.0)


def _stack(axes: Axes, names: Sequence[str], reach: float, unit: str) -> dict[int, tuple[float, float]]:
    """One channel below another. Returns each channel's origin."""
    shown = min(len(names), MAX_CHANNELS)
    bases = -1.5 * reach * np.arange(shown)
    axes.set_yticks(bases, names[:shown])
    which = f"First {shown} of {len(names)} channels" if shown < len(names) else "Channels"
    axes.set_ylabel(f"{which}, {1.5 * reach:.3g} {unit} apart".replace("  ", " ") if shown > 1 else unit)
    if shown == 1:
        axes.set_yticks([-reach, 0, reach], [f"{value:.3g}" for value in (-reach, 0, reach)])
    return {channel: (0.0, float(base)) for channel, base in enumerate(bases)}


def _ecg_paper(axes: Axes, names: Sequence[str], paper: _Paper) -> dict[int, tuple[float, float]]:
    """Three rows of four leads on squares of 40 ms by 0.1 mV, with a 1 mV pulse. Returns each channel's origin."""
    width, pitch, margin = paper
    left, right, bottom, top = -2 * _BIG_MS, 4 * width, -2 * pitch - margin, margin
    for ms, mv, colour, thickness in ((_SMALL_MS, _SMALL_MV, "#fbe3e3", 0.25), (_BIG_MS, _BIG_MV, "#f0b4b4", 0.45)):
        across, up = np.arange(left, right + ms / 2, ms), np.arange(bottom, top + mv / 2, mv)
        x = np.concatenate([np.repeat(across, 3), np.tile([left, right, np.nan], len(up))])
        y = np.concatenate([np.tile([bottom, top, np.nan], len(across)), np.repeat(up, 3)])
        axes.plot(x, y, color=colour, linewidth=thickness, zorder=0)

    channels = {name.casefold(): index for index, name in enumerate(names)}
    places = {}
    for row, leads in enumerate(_LEAD_ROWS):
        pulse = left + np.array([40, 100, 100, 300, 300, 360])
        axes.plot(pulse, np.array([0, 0, 1, 1, 0, 0]) - row * pitch, color="black", linewidth=0.75)
        for column, lead in enumerate(leads):
            places[channels[lead.casefold()]] = (float(column * width), -row * pitch)
            axes.text(column * width + 180, 1.05 - row * pitch, lead, fontsize=8, fontweight="bold")
    ticks = np.arange(0, width - _BIG_MS, 2 * _BIG_MS if width <= 1400 else 5 * _BIG_MS)
    axes.set_xticks((width * np.arange(4)[:, None] + ticks).ravel(), [f"{tick}" for tick in ticks] * 4, fontsize=7)
    axes.set_yticks((np.array([-1, 0, 1]) - pitch * np.arange(3)[:, None]).ravel(), ["−1", "0", "1"] * 3, fontsize=7)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect=_SMALL_MS / _SMALL_MV, ylabel="mV")
    axes.set_xlabel("ms (a small square is 40 ms by 0.1 mV)")
    axes.spines[:].set_visible(False)
    return places
