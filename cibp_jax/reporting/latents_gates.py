"""The report's blocks about gates: the triggering unit of each known factor."""

from cibp_jax.evaluation.latents.findings import CodeFigures, Latents
from cibp_jax.reporting.latents_parts import Results
from cibp_jax.reporting.page import Block, Text, number

_FOUND = 0.9  # The balanced accuracy at which the summary says that a gate tells a factor.
_SUMMARISED = 4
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
        if results.drawable and (grid := results.arrays.get(f"trigger_{index}")) is not None:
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
