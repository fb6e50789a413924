"""What the sections about a VAE's codes share: its saved results, and tables with one column for each run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cibp_jax.data.dataset import InputSpec
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.latents.findings import CodeFigures, Latents
from cibp_jax.reporting.examples import draw_examples, is_tiled
from cibp_jax.reporting.page import Figure, Table


def flattened[T](table: Mapping[str, Mapping[str, T]]) -> dict[tuple[str, str], T]:
    return {(outer, inner): value for outer, row in table.items() for inner, value in row.items()}


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


@dataclasses.dataclass(frozen=True)
class Results:
    """One method's latent analysis, as it was saved."""

    spec: InputSpec
    metrics: Latents
    arrays: Arrays

    @property
    def tiled(self) -> bool:
        return is_tiled(self.spec)

    @property
    def drawable(self) -> bool:
        """Whether decoded examples mean anything to the eye. A backbone's features do not."""
        return self.spec.source != "backbone"

    def column_name(self, column: str) -> str:
        """With its role and its kind of score, where those are not the usual."""
        remarks = ["label"] * (column == self.metrics.label) + ["R²"] * (column in self.metrics.continuous)
        return f"{column} ({', '.join(remarks)})" if remarks else column

    def run_table[K](
        self,
        caption: str,
        header: Sequence[str],
        leading: Mapping[K, Sequence[Any]],
        figures: Callable[[CodeFigures], Mapping[K, Any]],
        folded: bool = False,
    ) -> Table:
        """A row for each key: its `leading` cells, then its entry in the `figures` of the median and of every run."""
        runs = {f"Run {run.index}": run for run in self.metrics.runs}
        shown = {"Median": self.metrics.median, **runs} if len(runs) > 1 else {"Value": self.metrics.runs[0]}
        columns = [figures(run) for run in shown.values()]
        body = [[*cells, *(column.get(key) for column in columns)] for key, cells in leading.items()]
        return Table(caption, [*header, *shown], body, folded=folded)

    def figure(
        self,
        caption: str,
        grid: np.ndarray,
        row_labels: Sequence[str],
        column_labels: Sequence[str] = (),
        signed: bool = False,
    ) -> Figure:
        unit = ""
        if "feature_mean" in self.arrays:
            spread = self.arrays["feature_spread"]
            grid, unit = (grid - self.arrays["feature_mean"]) / np.where(spread > 0, spread, 1), "Standard score"
        return Figure(caption, draw_examples(grid, self.spec, row_labels, column_labels, signed=signed, unit=unit))
