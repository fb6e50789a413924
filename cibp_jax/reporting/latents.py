"""The report's sections about a VAE's codes, drawn from saved results."""

from typing import Any

import numpy as np

from cibp_jax.reporting.latents_gates import switch_blocks, switch_lines, trigger_blocks, trigger_lines
from cibp_jax.reporting.latents_parts import Path, Results, percent
from cibp_jax.reporting.page import SEQUENTIAL, Block, Figure, Section, Text, new_figure

_CODE_NAMES = {"task_code": "Task code", "confounder_code": "Confounder code"}
_MAX_GATE_GROUPS = 24
_FAIR_JUDGE = 0.9  # The summary has no room for caveats, so it gives only swaps that a judge this good has read.
_BOUND_NAMES = {
    "reconstruction": "Reconstruction cost",
    "kl_gates": "KL of the gates",
    "kl_slab": "KL of the slab",
    "kl_sticks": "KL of the sticks",
    "elbo": "ELBO",
    "importance_bound": "Importance-weighted bound",
}


def sections(name: str, data: dict[str, Any], metrics: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[Section]:
    """`metrics` and `arrays` are those of the method's latent analysis, and `data` describes the dataset."""
    results = Results(data["spec"], metrics, arrays)
    parts = {
        "switches": switch_blocks(results),
        "triggering units": trigger_blocks(results),
        "reconstructions and swaps": _swap_blocks(results),
        "what the codes hold": _probe_blocks(results) + _feature_blocks(results) + _bound_blocks(results),
    }
    return [Section(f"{name}: {title}", blocks) for title, blocks in parts.items() if blocks]


def summary_lines(name: str, metrics: dict[str, Any]) -> list[str]:
    """The main findings of the method's latent analysis, in a few lines."""
    results = Results({}, metrics, {})
    lines = [*trigger_lines(results), *switch_lines(results)]
    swaps = {
        column: kept
        for column, kept in results.median("swaps").items()
        if column not in metrics["continuous"] and (results.median("judges", column) or 0) >= _FAIR_JUDGE
    }
    if swaps:
        lines.append("swaps keep " + ", ".join(f"{column} in {percent(kept)}" for column, kept in swaps.items()))
    lines.append(_features_in_use(results) + (f". {_full_warning(results)}" if _full_runs(results) else ""))
    return [f"{name}: {line}" for line in lines]


def _swap_blocks(results: Results) -> list[Block]:
    arrays, rows = results.arrays, results.best["rows"]
    blocks: list[Block] = [
        Text(
            "The decoder rebuilds an example from two codes. The task code should carry the label, and the confounder "
            f"code everything else. Examples are the first held-out rows that fit, in run {results.best['index']}."
        ),
        results.figure("Inputs and their reconstructions.", arrays["reconstructions"], ["Input", "Reconstruction"]),
    ]
    if results.tiled:
        top = np.concatenate([np.full_like(arrays["swap_donors"][:1], np.nan), arrays["reconstructions"][:1]], axis=1)
        grid = np.concatenate([top, np.concatenate([arrays["swap_donors"], arrays["swap_grid"]], axis=1)])
        caption = (
            "Swaps. The top row and the left column are real. Every other example is decoded from the task code of "
            "the one at the top of its column and the confounder code of the one at the left of its row."
        )
        blocks.append(results.figure(caption, grid, ["Task code from"], ["Confounder\ncode from"]))
    else:
        labels = ["Its own codes", "With the other's confounder code"]
        caption = "Two examples exchange their confounder codes."
        blocks.append(results.figure(caption, arrays["swap_pair"], labels, ["First example", "Second example"]))
    if swaps := results.median("swaps"):
        caption = (
            f"How often a swap of {rows['test']:,} random pairs shows the label of the task code's donor, and the "
            "other columns of the confounder code's donor (last columns). The judges are independent models fitted to "
            f"{rows['judge']:,} real training inputs. A swap can hardly score above the judge's own two scores."
        )
        header = ["Column", "Chance", "Judge on real inputs", "Judge on reconstructions"]
        references = ("chance",), ("judges",), ("reconstruction", "keeps")
        body: list[tuple[list[Any], Path]] = [
            ([results.column_name(column), *(results.median(*path, column) for path in references)], ("swaps", column))
            for column in swaps
        ]
        blocks.append(results.run_table(caption, header, body))
    return blocks


def _probe_blocks(results: Results) -> list[Block]:
    best = results.best
    body: list[tuple[list[Any], Path]] = [
        ([results.column_name(column), code_name, chance], ("probes", code, column))
        for column, chance in results.median("chance").items()
        for code, code_name in _CODE_NAMES.items()
    ]
    caption = (
        f"Accuracy of a linear SVM that reads each column from each code, on {best['rows']['test']:,} held-out rows. "
        "If the codes are disentangled, only the task code tells the label, and it tells nothing else that the label "
        "does not. Chance is always guessing the commonest level."
    )
    if results.median("group_probes"):
        chance = results.median("group_chance")
        body += [(["group ID", code_name, chance], ("group_probes", code)) for code, code_name in _CODE_NAMES.items()]
        caption += " No group is in two splits, so its probe uses two halves of the largest training groups."
    blocks: list[Block] = [results.run_table(caption, ["Column", "Read from", "Chance"], body)]
    if best["scored_on"] == "val":
        blocks.insert(
            0, Text("There are no test rows. These figures use validation rows and are optimistic.", "warning")
        )
    if left_out := results.metrics["left_out"]:
        blocks.append(Text(f"Left out, for too many columns or levels: {', '.join(left_out)}.", "note"))
    return blocks


def _features_in_use(results: Results) -> str:
    return f"{results.median('features', 'in_use'):g} of {results.median('features', 'units'):g} features are in use"


def _full_runs(results: Results) -> int:
    return sum(run["features"]["nearly_full"] for run in results.metrics["runs"])


def _full_warning(results: Results) -> str:
    return (
        f"The code is nearly full in {_full_runs(results)} of {len(results.metrics['runs'])} runs, so its size may be "
        "what limits it. Try a larger --units"
    )


def _feature_blocks(results: Results) -> list[Block]:
    blocks: list[Block] = [Text(f"{_full_warning(results)}.", "warning")] if _full_runs(results) else []
    if "gate_rates" not in results.arrays:
        caption = f"{_features_in_use(results)}: their means have a variance above 0.01 between rows."
        return [*blocks, results.run_table(caption, ["Features"], [(["In use"], ("features", "in_use"))])]
    counts = {"in_use": "In use", "varying": "Open in some rows only", "active_per_row": "Open in a row, on average"}
    caption = f"{_features_in_use(results)}: their codes have a variance above 0.01 between rows."
    blocks.append(
        results.run_table(caption, ["Features"], [([text], ("features", key)) for key, text in counts.items()])
    )
    if by_level := results.median("active_by_level"):
        body: list[tuple[list[Any], Path]] = [
            ([column, level], ("active_by_level", column, level)) for column in by_level for level in by_level[column]
        ]
        blocks.append(results.run_table("Open gates in a row, by group.", ["Column", "Level"], body, folded=True))
    return [*blocks, _gate_rates(results)]


def _gate_rates(results: Results) -> Figure:
    rates, groups = (results.arrays[name][:_MAX_GATE_GROUPS] for name in ("gate_rates", "gate_rate_groups"))
    units = np.flatnonzero(rates.max(0) > 0) if rates.any() else np.arange(rates.shape[1])
    figure, (grid, bars) = new_figure(1, 2, size=(9.0, 1.0 + 0.2 * len(rates)), sharey=True, width_ratios=(4, 1))
    image = grid.imshow(rates[:, units], cmap=SEQUENTIAL, vmin=0, vmax=1, aspect="auto", interpolation="none")
    ticks = np.arange(0, len(units), -(-len(units) // 30))
    grid.set_xticks(ticks, units[ticks].tolist(), fontsize=7)
    grid.set_yticks(range(len(groups)), [group[:40] for group in groups])
    grid.set_xlabel("Gate")
    figure.colorbar(image, ax=grid, label="Share open", pad=0.01)
    bars.bar_label(bars.barh(range(len(rates)), rates.sum(1)), fmt="%.1f", fontsize=7, padding=2)
    bars.set(xlabel="Open gates in a row", xlim=(0, 1.25 * max(rates.sum(1).max(), 1)))
    bars.tick_params(axis="y", length=0)
    caption = f"How often each gate is open in each group, in run {results.best['index']}. Unused gates are left out."
    return Figure(caption, figure)


def _bound_blocks(results: Results) -> list[Block]:
    body: list[tuple[list[Any], Path]] = [
        ([text], ("bounds", term)) for term, text in _BOUND_NAMES.items() if term in results.median("bounds")
    ]
    body.append((["Root mean squared error, in the inputs' units"], ("reconstruction", "rms_error")))
    caption = (
        f"Fit, in nats for each row, over {results.best['rows']['bounds']:,} held-out rows. The ELBO is minus the sum "
        "of the costs. It and the importance-weighted bound lie below the log-likelihood; higher is better."
    )
    return [results.run_table(caption, ["Term"], body)]
