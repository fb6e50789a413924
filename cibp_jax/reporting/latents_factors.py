"""The report's blocks about the factors that a VAE found: its switches and axes."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from cibp_jax.evaluation.latents.findings import Axis, FlipEffects, Latents, Switch
from cibp_jax.evaluation.portraits import Portrait
from cibp_jax.reporting.factor_wording import in_words
from cibp_jax.reporting.latents_parts import Results, percent
from cibp_jax.reporting.page import Block, Table, Text, number
from cibp_jax.reporting.portraits import RANKING, portrait_blocks

_SUMMARISED = 4
_FIGURES = ["Association with the label", "Reliance", "Stability"]


def switch_lines(latents: Latents) -> list[str]:
    """The switches that are anchored or recur, in rank order."""

    def described(switch: Switch) -> str:
        remarks = [f"{switch.found_in} of {switch.runs}"] * (switch.runs > 1)
        if switch.reliance is not None:
            remarks.append(f"association with {latents.label} {switch.label_association:.2f}")
            remarks.append(f"reliance {switch.reliance:.2f}")
        return f"{switch.name} ({', '.join(remarks)})"

    stable = [one for one in latents.switches if not one.repeats and (one.stability or one.found_in > 1)]
    return [f"stable switches: {', '.join(map(described, stable[:_SUMMARISED])) or 'none'}"] * bool(latents.switches)


def switch_blocks(results: Results) -> list[Block]:
    switches = results.metrics.switches
    if "gate_rates" not in results.arrays:
        return []
    if not switches:
        return [Text("No gate varies between rows, so this run found no yes-or-no factor.", "warning")]
    blocks: list[Block] = [
        Text(
            "A switch is a gate that is on in some rows and off in others: a yes-or-no factor that the model found by "
            f"itself. The names are those of run {results.metrics.best}, as the encode command writes them to a "
            "CSV. If a switch is a nuisance, name its column in --confounders and train again."
        ),
        Text(
            "A switch that is anchored, or that other seeds found, is a stable feature of the data. It need not be "
            "a nuisance: it may be part of what you want to predict. A factor with no switch may still confound "
            "the model.",
            "note",
        ),
    ]
    blocks.append(_ranking(results))
    for switch in switches:
        if switch.flip:
            blocks += _switch(results, switch, switch.flip)
    return blocks


def axis_blocks(results: Results) -> list[Block]:
    if not (axes := results.metrics.axes):
        return []
    columns = _other_columns(results)
    rows = [[axis.name, *_figures(axis, columns)] for axis in axes]
    blocks: list[Block] = [
        Text(
            "An axis is a factor that varies smoothly, such as age or exposure. The encode command writes each row's "
            "place along it, in standard deviations, and it can be named in --confounders like a switch."
        ),
        Table(f"Axes. {RANKING}", ["Axis", *_FIGURES, *(f"Association with {name}" for name in columns)], rows),
    ]
    for axis in axes:
        blocks += [*_portrait(results, axis), _details(axis, {})]
    return blocks


def _other_columns(results: Results) -> list[str]:
    return [name for name in results.metrics.best_run.chance if name != results.metrics.label]


def _figures(factor: Switch | Axis, columns: list[str]) -> list[float | None]:
    return [
        factor.label_association,
        factor.reliance,
        factor.stability,
        *(factor.associations[name].strength for name in columns),
    ]


def _ranking(results: Results) -> Table:
    columns, rows = _other_columns(results), []
    for switch in results.metrics.switches:
        if switch.label_association is None:  # In format 1, it was measured on test rows only.
            switch = replace(switch, label_association=switch.associations[results.metrics.label].strength)
        remark = (
            f" (repeats {switch.repeats})" if switch.repeats else f" (within {switch.part_of})" * bool(switch.part_of)
        )
        rows.append(
            [switch.name + remark, switch.on, f"{switch.found_in} of {switch.runs}", *_figures(switch, columns)]
        )
    caption = (
        f"Switches, in rank order. {RANKING} Only anchored switches have a stability. Another seed has found a switch "
        "if one of its gates agrees with it, or with its opposite, at a correlation of 0.8 on held-out rows."
    )
    header = ["Switch", "Share on", "Found in runs", *_FIGURES, *(f"Association with {name}" for name in columns)]
    return Table(caption, header, rows)


def _switch(results: Results, switch: Switch, flip: FlipEffects) -> list[Block]:
    if flip.keeps_class is not None:
        effect = f"keeps the predicted class in {percent(flip.keeps_class_of_reconstruction)} of reconstructions"
    else:
        effect = f"moves the prediction by {number(flip.prediction_shift_of_reconstruction)} on average"
    return [
        Text(f"{switch.name} is on in {percent(switch.on)} of rows. Flipping it {effect}.", "verdict"),
        *_portrait(results, switch),
        *(_decoded(results, switch.name) if results.drawable else []),
        _details(switch, flip.changes),
    ]


def _portrait(results: Results, factor: Switch | Axis) -> list[Block]:
    if f"{factor.name}_ends" not in results.arrays:
        return []
    portrait = Portrait(*(results.arrays[f"{factor.name}_{part}"] for part in Portrait._fields))
    return portrait_blocks(factor.name, portrait, isinstance(factor, Switch), results.spec)


def _decoded(results: Results, name: str) -> list[Block]:
    real, decoded, mean = (results.arrays[f"{name}_{part}"] for part in ("real", "decoded", "mean"))
    if not results.tiled:
        caption = f"{name}: a real row where it is on and one where it is off, and what it changes on average."
        titles = ["Two real rows", "Decoded both ways, on average"]
        return [results.figure(caption, np.concatenate([real[:, :1], mean], axis=1), ["On", "Off"], titles)]
    grid = np.concatenate([real, np.full_like(mean, np.nan), decoded], axis=1)
    rows = f"{name}: the first real rows where it is on and off, then single rows decoded with it on and off."
    change = f"What flipping {name} changes: the mean of on minus off, in each channel from left to right."
    return [
        results.figure(rows, grid, ["On", "Off"], ["Real", *[""] * real.shape[1], "Decoded"]),
        results.figure(change, mean[:1] - mean[1:], [], signed=True),
    ]


def _details(factor: Switch | Axis, changes: Mapping[str, float | None]) -> Table:
    is_switch = isinstance(factor, Switch)
    sides = ("on", "off") if is_switch else ("high", "low")
    rows = [
        [column, found.strength, in_words(found, *sides), *[changes.get(column)] * is_switch]
        for column, found in factor.associations.items()
    ]
    header = ["Column", "Association", "Detail", *["Share of flips that change it"] * is_switch]
    return Table(f"How {factor.name} goes with each column, on test rows.", header, rows, folded=True)
