"""The figures that show a found factor, in the reports of training and of an audit."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cibp_jax.data.dataset import InputSpec
from cibp_jax.evaluation.portraits import Portrait
from cibp_jax.reporting.examples import draw_examples, is_tiled
from cibp_jax.reporting.page import Block, Figure

RANKING = (
    "A shortcut goes with the label, and the model relies on it. Association is Cramér's V or a correlation. Reliance "
    "is the partial correlation with the model's output at the same label. Stability is how well a fresh search of "
    "two thirds of the groups finds the factor again. Each runs from 0 to 1."
)


def portrait_blocks(name: str, portrait: Portrait, is_switch: bool, spec: InputSpec) -> list[Block]:
    """`spec` is that of the inputs. If those are a backbone's features, the portrait holds the pictures instead."""
    ends, pairs, means = portrait
    sides = ["On", "Off"] if is_switch else ["High", "Low"]
    spec, unit = shown_spec(spec, ends), "Standard score" if ends.ndim == 3 else ""

    def figure(caption: str, grid: np.ndarray, rows: Sequence[str] = sides, columns: Sequence[str] = ()) -> Figure:
        return Figure(caption, draw_examples(grid, spec, rows, columns, signed=not rows, unit=unit))

    alike = "pairs of real rows with the same label that differ in it, and are as alike as possible in all else"
    where = f"Where {name} shows: the mean of {sides[0].lower()} minus {sides[1].lower()}, at the same label."
    if is_tiled(spec):
        return [
            figure(f"{name}: the real rows at its two ends.", ends),
            figure(f"{name}: {alike}.", pairs),
            figure(where, means[:1] - means[1:], rows=()),
        ]
    real = np.concatenate([ends[:, :1], pairs[:, :1]], axis=1)
    return [
        figure(
            f"{name}: the real rows at its two ends, and one of the {alike}.", real, columns=["Ends", "A like pair"]
        ),
        figure(where, means[:1] - means[1:], rows=()),
    ]


def shown_spec(spec: InputSpec, grid: np.ndarray) -> InputSpec:
    if spec.source != "backbone":
        return spec
    return dataclasses.replace(spec, source="image", shape=grid.shape[2:], channels=())
