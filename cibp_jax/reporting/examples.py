"""Draws examples of any kind of input: pictures, slices of volumes, signals such as the 12-lead ECG, and table rows.

figure = draw_examples(np.stack([originals, reconstructions]), spec, ["Original", "Reconstruction"])
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cibp_jax.data.dataset import InputSpec
from cibp_jax.reporting.page import DIVERGING, PALETTE, marker, new_figure
from cibp_jax.reporting.plots import short
from cibp_jax.reporting.signals import TRACE_COLOURS, draw_signal, signal_height

MAX_PANELS = 2  # Of signals or table rows. Pictures have no limit.
MAX_FEATURES = 30
_MAX_CHANNELS = 4  # Side by side, for pictures that are not drawn in colour.
_PAGE_INCHES = 9.6


def is_tiled(spec: InputSpec) -> bool:
    """Whether examples are drawn as a grid of pictures. Otherwise the rows of a grid are overlaid as traces."""
    return len(spec.shape) > 2


def draw_examples(
    grid: np.ndarray,
    spec: InputSpec,
    row_labels: Sequence[str],
    column_labels: Sequence[str] = (),
    *,
    signed: bool = False,
    unit: str = "",
) -> Figure:
    """A figure of `grid`, which is (rows, columns, *shape) in the inputs' raw units.

    Pictures are tiled, and an example that is all NaN is left blank. A volume is shown by its three middle slices.
    For signals and table rows each of the first `MAX_PANELS` columns is a panel, with its rows overlaid.
    `signed` is for differences and gradients: red and blue about zero. `unit` names the values, if they are not raw.
    """
    grid = np.asarray(grid, np.float32)
    if is_tiled(spec):
        return _draw_tiles(grid, spec.dtype, row_labels, column_labels, signed, unit)
    panels = min(grid.shape[1], MAX_PANELS)
    names = list(spec.channels) or [str(index) for index in range(grid.shape[-1])]
    is_signal = grid.ndim == 4
    reach = float(np.nanmax(np.abs(grid[:, :panels])))
    if is_signal:
        height = signal_height(names, grid.shape[2], spec.sampling_rate, reach, unit)
    else:
        height = 1.3 + 0.13 * min(len(names), MAX_FEATURES)
    figure, axes = new_figure(1, panels, size=(_PAGE_INCHES / MAX_PANELS * panels, height))
    for column, panel in enumerate(axes):
        if is_signal:
            draw_signal(panel, grid[:, column], names, spec.sampling_rate, reach=reach, unit=unit)
        else:
            _draw_features(panel, grid[:, column], names, unit)
        panel.set_title(column_labels[column] if column_labels else "", fontsize=10)
    if len(grid) > 1:
        handles = axes[0].lines[-len(grid) :]
        figure.legend(handles, row_labels, loc="outside upper center", ncols=min(len(grid), 4), frameon=False)
    return figure


def _draw_features(axes: Axes, rows: np.ndarray, names: list[str], unit: str) -> None:
    """One line for each feature. If there are too many, those that differ most between the rows."""
    interest = np.ptp(rows, axis=0) if len(rows) > 1 else np.abs(rows[0])
    shown = np.sort(np.argsort(-interest, kind="stable")[:MAX_FEATURES])
    places = np.arange(len(shown))
    axes.hlines(places, rows[:, shown].min(0), rows[:, shown].max(0), color=PALETTE[-1], linewidth=0.8)
    for index, row in enumerate(rows):
        colour = TRACE_COLOURS[index % len(TRACE_COLOURS)]
        axes.plot(row[shown], places, marker(index), color=colour, markersize=4)
    axes.set_yticks(places, [short(names[at], 32) for at in shown], fontsize=7)
    which = f"\n({len(shown)} of {len(names):,} features)" if len(shown) < len(names) else ""
    axes.set(xlabel=(unit or "Value") + which, ylim=(len(shown) - 0.5, -0.5))


def _draw_tiles(
    grid: np.ndarray, dtype: str, row_labels: Sequence[str], column_labels: Sequence[str], signed: bool, unit: str
) -> Figure:
    while grid.ndim > 6:  # Beyond three spatial axes, the middle of the last.
        grid = grid[..., grid.shape[-2] // 2, :]
    if grid.ndim == 6:
        grid = _middle_slices(grid)
    in_colour = grid.shape[-1] == 3 and not signed
    if not in_colour:
        grid = _side_by_side([grid[..., [channel]] for channel in range(min(grid.shape[-1], _MAX_CHANNELS))])
    low, high = _limits(grid, dtype, signed)
    rows, columns, height, width, channels = grid.shape
    gap = max(1, height // 16)
    padded = np.pad(grid, [(0, 0), (0, 0), (0, gap), (0, gap), (0, 0)], constant_values=np.nan)
    sheet = padded.swapaxes(1, 2).reshape(rows * (height + gap), columns * (width + gap), channels)[:-gap, :-gap]

    inches = min((0.5 if height <= 32 and not signed else 0.9) / height, (_PAGE_INCHES - 1.6) / sheet.shape[1])
    margins = 0.3 + 0.07 * max(map(len, row_labels), default=0) + 0.9 * signed, 0.2 + 0.25 * bool(column_labels)
    figure, (axes,) = new_figure(size=(sheet.shape[1] * inches + margins[0], len(sheet) * inches + margins[1]))
    if in_colour:
        axes.imshow(np.nan_to_num(np.clip((sheet - low) / (high - low), 0, 1), nan=1), interpolation="none")
    else:
        colours = DIVERGING if signed else "gray"
        image = axes.imshow(sheet[..., 0], cmap=colours, vmin=low, vmax=high, interpolation="none")
        if signed:
            figure.colorbar(image, ax=axes, label=unit, aspect=8)
    axes.set_yticks(np.arange(len(row_labels)) * (height + gap) + (height - 1) / 2, row_labels)
    axes.set_xticks(np.arange(len(column_labels)) * (width + gap) + (width - 1) / 2, column_labels, fontsize=8)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def _middle_slices(volumes: np.ndarray) -> np.ndarray:
    """Turned so that a volume in RAS orientation shows its sagittal, coronal and axial slices upright."""
    slices = [volumes.take(volumes.shape[axis] // 2, axis) for axis in (2, 3, 4)]
    return _side_by_side([np.rot90(one, axes=(2, 3)) for one in slices], gap=0)


def _side_by_side(grids: list[np.ndarray], gap: int = 1) -> np.ndarray:
    height = max(grid.shape[2] for grid in grids)
    widths = [[(0, 0), (0, 0), (0, height - grid.shape[2]), (0, gap), (0, 0)] for grid in grids]
    joined = np.concatenate([np.pad(g, w, constant_values=np.nan) for g, w in zip(grids, widths, strict=True)], axis=3)
    return joined[:, :, :, : joined.shape[3] - gap]


def _limits(grid: np.ndarray, dtype: str, signed: bool) -> tuple[float, float]:
    if signed:
        reach = float(np.nanmax(np.abs(grid))) or 1.0
        return -reach, reach
    low, high = np.nanpercentile(grid, [0.1, 99.9])
    # Bytes keep their own scale, so that a dim reconstruction looks dim; unless they are masks or counts.
    return (0.0, 255.0) if dtype == "uint8" and high > 64 else (float(low), float(high if high > low else low + 1))
