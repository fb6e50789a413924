"""The report's blocks about gates: the switches that recur, and the triggering unit of each known factor."""

import numpy as np

from cibp_jax.evaluation.latents.findings import Association, CodeFigures, FlipEffects, Latents, Switch
from cibp_jax.reporting.latents_parts import Results, percent
from cibp_jax.reporting.page import Block, Table, Text, number

_FOUND = 0.9  # The balanced accuracy at which the summary says that a gate tells a factor.
_SUMMARISED = 4
_LEVELS_SHOWN = 10
_FLIP_NAMES = {
    "adds": "Adds it",
    "removes": "Removes it",
    "keeps_class": "Keeps the class predicted for the input",
    "keeps_class_of_reconstruction": "Keeps the class predicted for the reconstruction",
    "prediction_shift": "Mean shift from the input's prediction",
    "prediction_shift_of_reconstruction": "Mean shift from the reconstruction's prediction",
}


def trigger_lines(latents: Latents) -> list[str]:
    """The factors that the best run has a gate for, two-level columns first; or else its best attempt."""
    gates = latents.best_run.gates
    scored = {name: gate.balanced_accuracy for name, gate in gates.items() if gate.balanced_accuracy is not None}
    ranked = sorted(scored, key=lambda name: -gates[name].validation_balanced_accuracy)
    found = [name for name in ranked if min(scored[name], gates[name].validation_balanced_accuracy) >= _FOUND]
    by_gate: dict[str | None, str] = {}
    for name in sorted(found, key=lambda name: name not in latents.best_run.chance):
        by_gate.setdefault(gates[name].gate, name)

    def line(name: str) -> str:
        text = f"{gates[name].gate} tells {name} at {scored[name]:.3f} balanced accuracy"
        runs, median = len(latents.runs), latents.median.gates[name].balanced_accuracy
        return text + (f" (median of {runs} runs: {median:.3f})" if runs > 1 else "")

    if ranked and not found:
        return [f"no gate tracks a known column closely; at best, {line(ranked[0])}"]
    return [line(name) for name in list(by_gate.values())[:_SUMMARISED]]


def switch_lines(latents: Latents) -> list[str]:
    if not latents.switches or latents.switches[0].runs == 1:
        return []
    distinct = [one for one in latents.switches if not one.repeats]
    recurring = [f"{one.name} ({one.found_in} of {one.runs})" for one in distinct if one.found_in > 1]
    return [f"switches that recur across seeds: {', '.join(recurring[:_SUMMARISED]) or 'none'}"]


def trigger_blocks(results: Results) -> list[Block]:
    median, best = results.metrics.median, results.metrics.best_run
    if not median.gates:
        return []
    blocks: list[Block] = [
        Text(
            "A triggering unit is a gate that tracks a known factor, although training never saw that factor. Each "
            f"run's gate is chosen on {best.rows.val:,} validation rows and scored on other rows."
        ),
        results.run_table(
            f"Balanced accuracy of the best single gate on {best.rows.test:,} held-out rows. Chance is 0.5.",
            ["Factor", f"Gate in run {best.index}"],
            {name: [name, best.gates[name].gate if name in best.gates else None] for name in median.gates},
            lambda run: {name: gate.balanced_accuracy for name, gate in run.gates.items()},
        ),
    ]
    if median.flips:
        flips = {
            (name, key): [name, median.gates[name].balanced_accuracy, _FLIP_NAMES[key]] for name, key in _flips(median)
        }
        caption = (
            f"What flipping that gate does to {best.rows.flipped:,} reconstructions. It adds or removes the "
            "factor if the reference model sees the true state before the flip and the opposite after. Breaking any "
            "always-open gate can remove a factor too, so this counts only beside a high balanced accuracy."
        )
        blocks.append(results.run_table(caption, ["Factor", "Gate's accuracy", "The flip"], flips, _flips))
    for index, name in enumerate(results.arrays["trigger_factors"].tolist()):
        if (grid := results.arrays.get(f"trigger_{index}")) is not None:
            gate = best.gates[name]
            fact = f"{name}={gate.level}" if name in best.chance else name
            caption = (
                f"Flipping {gate.gate}, the best gate for {fact} in run {best.index} "
                f"(balanced accuracy {number(gate.balanced_accuracy)}), in rows with and without that factor."
            )
            columns = ["With", "Without"] * (grid.shape[1] // 2)
            shown = slice(0 if results.tiled else 1, None)  # Three traces on top of each other cannot be read.
            labels = ["Input", "Reconstruction", "Gate flipped"]
            blocks.append(results.figure(caption, grid[shown], labels[shown], columns))
    return blocks


def _flips(run: CodeFigures) -> dict[tuple[str, str], float]:
    figures = {(name, key): getattr(flip, key) for name, flip in run.flips.items() for key in _FLIP_NAMES}
    return {key: value for key, value in figures.items() if value is not None}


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
            "A switch that other seeds found too is a stable feature of the data, but need not be a nuisance: it may "
            "be part of what you want to predict. A factor with no switch may still confound the model.",
            "note",
        ),
    ]
    if switches[0].runs == 1:
        blocks.append(Text("With one seed the switches cannot be ranked. Use --seeds=4 to see which recur.", "warning"))
    blocks.append(_ranking(results))
    for switch in switches:
        if switch.flip:
            blocks += _switch(results, switch, switch.flip)
    return blocks


def _ranking(results: Results) -> Table:
    columns = list(results.metrics.best_run.chance)
    rows = [
        [
            switch.name + (f" (repeats {switch.repeats})" if switch.repeats else ""),
            f"{switch.found_in} of {switch.runs}",
            float(np.median([match.agreement for match in switch.matches])) if switch.matches else None,
            switch.on,
            *(switch.associations[column].strength for column in columns),
        ]
        for switch in results.metrics.switches
    ]
    caption = (
        "Switches, ranked by recurrence. Another seed has found one if it has a gate that agrees with it, or with its "
        "opposite, at a correlation of 0.8 on held-out rows. An association runs from 0 (none) to 1: Cramér's V, "
        "or the absolute correlation for an amount."
    )
    titles = [f"Association with {column}" + " (label)" * (column == results.metrics.label) for column in columns]
    return Table(caption, ["Switch", "Found in runs", "Median agreement", "Share on", *titles], rows)


def _switch(results: Results, switch: Switch, flip: FlipEffects) -> list[Block]:
    name = switch.name
    real, decoded, mean = (results.arrays[f"{name}_{part}"] for part in ("real", "decoded", "mean"))
    if flip.keeps_class is not None:
        effect = f"keeps the predicted class in {percent(flip.keeps_class_of_reconstruction)} of reconstructions"
    else:
        effect = f"moves the prediction by {number(flip.prediction_shift_of_reconstruction)} on average"
    blocks: list[Block] = [Text(f"{name} is on in {percent(switch.on)} of rows. Flipping it {effect}.", "verdict")]
    count = real.shape[1]
    if results.tiled:
        caption = f"{name}: real rows where it is on and off, then single rows decoded with it on and off."
        grid = np.concatenate([real, np.full_like(mean, np.nan), decoded], axis=1)
        blocks.append(results.figure(caption, grid, ["On", "Off"], ["Real", *[""] * count, "Decoded"]))
        caption = f"What {name} changes: the mean of on minus off, in each channel from left to right."
        blocks.append(results.figure(caption, mean[:1] - mean[1:], [], signed=True))
    else:
        caption = f"{name}: a real row where it is on and one where it is off, and what it changes on average."
        titles = ["Two real rows", "Decoded both ways, on average"]
        blocks.append(results.figure(caption, np.concatenate([real[:, :1], mean], axis=1), ["On", "Off"], titles))
    rows = [
        [column, found.strength, flip.changes.get(column), _in_words(found)]
        for column, found in switch.associations.items()
    ]
    header = ["Column", "Association", "Share of flips that change it", "Detail"]
    return [*blocks, Table(f"How {name} goes with each column.", header, rows, folded=True)]


def _in_words(association: Association) -> str:
    if association.mean_when_on is not None:
        return f"Mean {number(association.mean_when_on)} when on, {number(association.mean_when_off)} when off"
    rates = [f"{level}: {rate:.0%}" for level, rate in (association.on_by_level or {}).items()]
    return "On in " + ", ".join(rates[:_LEVELS_SHOWN]) + ", …" * (len(rates) > _LEVELS_SHOWN) if rates else ""
