"""Figures of one trained method: loss curves, sweeps, saliency and the layout of its features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from cibp_jax.data.dataset import InputSpec
from cibp_jax.engine.plan import Run
from cibp_jax.evaluation.metrics import SweptSetting
from cibp_jax.reporting.page import PALETTE, SEQUENTIAL, Figure, colour, marker, new_figure
from cibp_jax.reporting.plots import axis_label, floats, legend, name_ticks, score_axis, short
from cibp_jax.reporting.wording import SCORE_NAMES, setting_text

_MOST_POINTS = 300  # Of one curve.
_MOST_FEATURES = 20
_SLICES = 6


def loss_figures(runs: Sequence[Run], best: int) -> list[Figure]:
    """Training loss and validation criterion, with a line for each run."""
    figures = []
    for key, name in (("train/loss", "Training loss"), ("val/criterion", "Validation criterion")):
        curves = {run.index: floats(run.history[key]) for run in runs if run.history.get(key)}
        if best not in curves:
            continue
        figure, (axes,) = new_figure(size=(4.4, 2.7))
        thinned = [curve[:: -(-len(curve) // _MOST_POINTS)] for curve in curves.values()]
        axes.add_collection(LineCollection(thinned, colors="0.7", linewidths=0.7))
        axes.plot(*curves[best].T, color=colour(0), marker="o" if len(curves[best]) == 1 else None)
        caption = f"{name} of the best run (blue)" + (" and the other chosen runs (grey)." if len(curves) > 1 else ".")
        if key == "val/criterion":
            axes.axvline(next(run.best_step for run in runs if run.index == best), color="0.3", linestyle=":")
            caption += " Lower is better. The dotted line is the step that was kept."
        axes.set(xlabel="Step", ylabel=name)
        figures.append(Figure(caption, figure))
    return figures


def sweep_figure(sweep: Sequence[SweptSetting], headline: str) -> Figure:
    tests = list(sweep[0].tests)
    figure, (axes,) = new_figure()
    handles = []
    for index, test in enumerate(tests):
        median = floats([entry.tests[test].median.scores[headline] for entry in sweep])
        worst = floats([entry.tests[test].worst.scores[headline] for entry in sweep])
        handles += axes.plot(median, color=colour(index), marker=marker(index))
        axes.vlines(range(len(sweep)), worst, median, color=colour(index), alpha=0.4)
    name_ticks(axes, [", ".join(f"{value:g}" for value in entry.setting.values()) for entry in sweep])
    axes.set(xlabel=axis_label(", ".join(sweep[0].setting)))
    score_axis(axes, "y", headline)
    legend(axes, handles, tests)
    return Figure(f"{SCORE_NAMES[headline]} of each setting: the median seed, with a line to the worst.", figure)


def sweep_figures(sweep: Sequence[SweptSetting], headline: str) -> list[Figure]:
    """The headline score of each setting; and for each confounder, that score against dcor²."""
    tests, score = list(sweep[0].tests), SCORE_NAMES[headline]
    names, figures = [setting_text(entry.setting) for entry in sweep], [sweep_figure(sweep, headline)]
    medians = [entry.tests[tests[0]].median for entry in sweep]
    for confounder in medians[0].confounders:
        figure, (axes,) = new_figure()
        x, y = floats([(one.confounders[confounder].dcor2, one.scores[headline]) for one in medians]).T
        axes.plot(x, y, color="0.7", linewidth=0.8)
        points = [axes.plot(x[i], y[i], marker(i), color=colour(i))[0] for i in range(len(sweep))]
        if len(sweep) <= 12:
            legend(axes, points, names)
        axes.set(xlabel=axis_label(f"dcor² of the features and {confounder}"))
        score_axis(axes, "y", headline)
        figures.append(Figure(f"{score} against dependence on {confounder} on {tests[0]} rows, by setting.", figure))
    return figures


def saliency_figure(arrays: Mapping[str, np.ndarray], spec: InputSpec) -> Figure:
    """Where the best run's prediction is most sensitive, for a table, a signal, a picture or a volume."""
    saliency = arrays["saliency"]
    channels = list(spec.channels) or [str(index) for index in range(saliency.shape[-1])]
    caption = "Saliency of the best run: each input's share of the gradient of its prediction"
    if saliency.ndim == 1:
        return Figure(f"{caption}, for the inputs with the most.", _table_saliency(saliency, channels))
    if saliency.ndim == 2:
        return Figure(f"{caption}.", _signal_saliency(saliency, channels, spec.sampling_rate))
    weighted, background = arrays["weighted_saliency"].sum(axis=-1), arrays["mean_input"].mean(axis=-1)
    if saliency.ndim == 3:
        caption += "; and the same weighted by how much each pixel varies, which discounts the background."
        return Figure(caption, _picture_saliency(saliency.sum(axis=-1), weighted, background))
    caption += ", weighted by how much each voxel varies, in slices over the mean input."
    return Figure(caption, _volume_saliency(weighted, background))


def tsne_figure(points: np.ndarray, values: np.ndarray, name: str, levels: Sequence[str] | None) -> Figure:
    figure, (axes,) = new_figure()
    (x, y), known = points.T, ~np.isnan(values)
    axes.scatter(x[~known], y[~known], s=8, color="0.85", linewidths=0)
    if levels is None:
        dots = axes.scatter(x[known], y[known], c=values[known], s=12, cmap=SEQUENTIAL, linewidths=0)
        figure.colorbar(dots, ax=axes, label=axis_label(name))
    elif known.any():
        codes, counts = np.unique(values[known].astype(int), return_counts=True)
        shown = np.sort(codes[np.argsort(-counts, kind="stable")[: len(PALETTE) + 2]])
        rare = known & ~np.isin(values, shown)
        axes.scatter(x[rare], y[rare], s=8, color="0.85", linewidths=0)
        handles = [
            axes.plot(*points[values == code].T, marker(index), color=colour(index), markersize=3, markeredgewidth=0)[0]
            for index, code in enumerate(shown)
        ]
        legend(axes, handles, [levels[code] for code in shown], name)
    axes.set(xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    return Figure(f"t-SNE of the best run's features for {len(points):,} held-out rows, coloured by {name}.", figure)


def _table_saliency(saliency: np.ndarray, names: Sequence[str]) -> Any:
    top = np.argsort(saliency)[-_MOST_FEATURES:]
    figure, (axes,) = new_figure(size=(4.4, 1 + 0.16 * len(top)))
    axes.barh(range(len(top)), 100 * saliency[top], color=colour(0))
    axes.set_yticks(range(len(top)), [short(names[index], 30) for index in top], fontsize=8)
    axes.set(xlabel="Saliency (%)", ylabel="Input")
    return figure


def _signal_saliency(saliency: np.ndarray, channels: Sequence[str], rate: float | None) -> Any:
    figure, (axes,) = new_figure()
    end = len(saliency) * (1000 / rate if rate else 1)
    image = axes.imshow(
        100 * saliency.T, aspect="auto", cmap=SEQUENTIAL, vmin=0, extent=(0, end, len(channels) - 0.5, -0.5)
    )
    if len(channels) <= _MOST_FEATURES:
        axes.set_yticks(range(len(channels)), [short(channel) for channel in channels])
    axes.set(xlabel="Time (ms)" if rate else "Sample", ylabel="Channel")
    figure.colorbar(image, ax=axes, label="Saliency (%)")
    return figure


def _picture_saliency(saliency: np.ndarray, weighted: np.ndarray, background: np.ndarray) -> Any:
    figure, panels = new_figure(1, 3, size=(7.5, 2.4), sharey=True)
    panels[0].imshow(background, cmap="gray")
    panels[0].set_ylabel("Row")
    for axes, shares in zip(panels[1:], (saliency, weighted), strict=True):
        figure.colorbar(axes.imshow(100 * shares, cmap=SEQUENTIAL, vmin=0), ax=axes, shrink=0.8)
    for axes, title in zip(panels, ("Mean input", "Saliency (%)", "Weighted saliency (%)"), strict=True):
        axes.set_title(title, fontsize=9)
        axes.set_xlabel("Column")
    return figure


def _volume_saliency(saliency: np.ndarray, background: np.ndarray) -> Any:
    figure, panels = new_figure(3, 1, size=(7, 4.6))
    peak = np.quantile(saliency, 0.995) or saliency.max() or 1  # A few bright voxels would hide the rest.
    for axis, axes in enumerate(panels):
        cuts = np.linspace(0, saliency.shape[axis], _SLICES + 2)[1:-1].astype(int)
        grey, heat = (np.hstack([volume.take(cut, axis).T for cut in cuts]) for volume in (background, saliency))
        axes.imshow(grey, cmap="gray", origin="lower")
        alpha = np.clip(1.5 * heat / peak, 0, 1)
        image = axes.imshow(100 * heat, alpha=alpha, cmap="inferno", vmin=0, vmax=100 * peak, origin="lower")
        axes.set_xticks((np.arange(_SLICES) + 0.5) * grey.shape[1] / _SLICES, [str(cut) for cut in cuts])
        axes.set(xlabel=f"Slice along axis {axis + 1}", yticks=[])
    figure.colorbar(image, ax=panels, label="Saliency (%)", shrink=0.7, extend="max")
    return figure
