"""What the sections about a VAE's codes share: its saved results, and tables with one column for each run."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cibp_jax.reporting.examples import draw_examples, is_tiled
from cibp_jax.reporting.page import Figure, Table

Path = tuple[str, ...]


def lookup(tree: Any, path: Path) -> Any:
    """The entry at `path` in nested dictionaries, or None."""
    for key in path:
        tree = tree.get(key) if tree else None
    return tree


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


@dataclasses.dataclass(frozen=True)
class Results:
    """One method's latent analysis, as it was saved."""

    spec: dict[str, Any]
    metrics: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @property
    def best(self) -> dict[str, Any]:
        return next(run for run in self.metrics["runs"] if run["index"] == self.metrics["best"])

    @property
    def tiled(self) -> bool:
        return is_tiled(self.spec)

    def median(self, *path: str) -> Any:
        return lookup(self.metrics["median"], path)

    def column_name(self, column: str) -> str:
        """With its role and its kind of score, where those are not the usual."""
        remarks = ["label"] * (column == self.metrics["label"]) + ["R²"] * (column in self.metrics["continuous"])
        return f"{column} ({', '.join(remarks)})" if remarks else column

    def run_table(
        self, caption: str, header: Sequence[str], rows: Sequence[tuple[Sequence[Any], Path]], folded: bool = False
    ) -> Table:
        """Each row is its leading cells and the path of a figure, which is given for every run and as the median."""
        runs = self.metrics["runs"]
        if len(runs) == 1:
            names, cells = ["Value"], [[lookup(runs[0], path)] for _, path in rows]
        else:
            names = ["Median", *(f"Run {run['index']}" for run in runs)]
            cells = [[self.median(*path), *(lookup(run, path) for run in runs)] for _, path in rows]
        body = [[*leading, *values] for (leading, _), values in zip(rows, cells, strict=True)]
        return Table(caption, [*header, *names], body, folded=folded)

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
