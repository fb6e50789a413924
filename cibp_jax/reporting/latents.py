"""The report's sections about a VAE's codes, drawn from saved results."""

import numpy as np
from msgspec.structs import asdict

from cibp_jax.data.dataset import InputSpec
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.latents.findings import CodeFigures, Latents
from cibp_jax.reporting.latents_factors import axis_blocks, switch_blocks, switch_lines
from cibp_jax.reporting.latents_gates import trigger_blocks, trigger_lines
from cibp_jax.reporting.latents_parts import Results, flattened, percent
from cibp_jax.reporting.page import SEQUENTIAL, Block, Figure, Section, Text, new_figure

_CODE_NAMES = {"task_code": "Task code", "confounder_code": "Confounder code"}
_MAX_GATE_GROUPS = 24
_GOOD_REFERENCE = 0.9  # The summary has no room for caveats, so it gives only swaps read by a model this good.
_BOUND_NAMES = {
    "reconstruction": "Reconstruction cost",
    "kl_gates": "KL of the gates",
    "kl_slab": "KL of the slab",
    "kl_sticks": "KL of the sticks",
    "elbo": "ELBO",
    "importance_bound": "Importance-weighted bound",
}


def sections(name: str, spec: InputSpec, metrics: Latents, arrays: Arrays) -> list[Section]:
    results = Results(spec, metrics, arrays)
    parts = {
        "switches": switch_blocks(results),
        "axes": axis_blocks(results),
        "triggering units": trigger_blocks(results),
        "reconstructions and swaps": _swap_blocks(results),
        "what the codes hold": _probe_blocks(results) + _feature_blocks(results) + _bound_blocks(results),
    }
    return [Section(f"{name}: {title}", blocks) for title, blocks in parts.items() if blocks]


def summary_lines(name: str, latents: Latents) -> list[str]:
    """The main findings of the method's latent analysis, in a few lines."""
    lines = [*trigger_lines(latents), *switch_lines(latents)]
    swaps = {
        column: kept
        for column, kept in latents.median.swaps.items()
        if column not in latents.continuous and (latents.median.references.get(column) or 0) >= _GOOD_REFERENCE
    }
    if swaps:
        lines.append("swaps keep " + ", ".join(f"{column} in {percent(kept)}" for column, kept in swaps.items()))
    lines.append(". ".join([_features_in_use(latents), *_full_warning(latents)]))
    return [f"{name}: {line}" for line in lines]


def _swap_blocks(results: Results) -> list[Block]:
    arrays, median, rows = results.arrays, results.metrics.median, results.metrics.best_run.rows
    blocks: list[Block] = [
        Text(
            "The decoder rebuilds an example from two codes. The task code should carry the label, and the confounder "
            f"code everything else. Examples are the first held-out rows that fit, in run {results.metrics.best}."
        ),
    ]
    if results.drawable:
        caption = "Inputs and their reconstructions."
        blocks.append(results.figure(caption, arrays["reconstructions"], ["Input", "Reconstruction"]))
    if results.tiled:
        top = np.concatenate([np.full_like(arrays["swap_donors"][:1], np.nan), arrays["reconstructions"][:1]], axis=1)
        grid = np.concatenate([top, np.concatenate([arrays["swap_donors"], arrays["swap_grid"]], axis=1)])
        caption = (
            "Swaps. The top row and the left column are real. Every other example is decoded from the task code of "
            "the one at the top of its column and the confounder code of the one at the left of its row."
        )
        blocks.append(results.figure(caption, grid, ["Task code from"], ["Confounder\ncode from"]))
    elif results.drawable:
        labels = ["Its own codes", "With the other's confounder code"]
        caption = "Two examples exchange their confounder codes."
        blocks.append(results.figure(caption, arrays["swap_pair"], labels, ["First example", "Second example"]))
    if median.swaps:
        caption = (
            f"How often a swap of {rows.test:,} random pairs shows the label of the task code's donor, and the other "
            "columns of the confounder code's donor (last columns). Swaps are read by reference models fitted to "
            f"{rows.reference:,} real training inputs, and can hardly score above those models' own two scores."
        )
        header = ["Column", "Chance", "Reference on real inputs", "Reference on reconstructions"]
        references = median.chance, median.references, median.reconstruction.keeps
        leading = {name: [results.column_name(name), *(one.get(name) for one in references)] for name in median.swaps}
        blocks.append(results.run_table(caption, header, leading, lambda run: run.swaps))
    return blocks


def _probe_blocks(results: Results) -> list[Block]:
    median, best = results.metrics.median, results.metrics.best_run
    leading: dict[tuple[str, str | None], list[object]] = {
        (code, column): [results.column_name(column), code_name, chance]
        for column, chance in median.chance.items()
        for code, code_name in _CODE_NAMES.items()
    }

    def probes(run: CodeFigures) -> dict[tuple[str, str | None], float | None]:
        return flattened(run.probes) | {(code, None): score for code, score in run.group_probes.items()}

    caption = (
        f"Accuracy of a linear SVM that reads each column from each code, on {best.rows.test:,} held-out rows. "
        "If the codes are disentangled, only the task code tells the label, and it tells nothing else that the label "
        "does not. Chance is always guessing the commonest level."
    )
    if median.group_probes:
        leading |= {(code, None): ["group ID", name, median.group_chance] for code, name in _CODE_NAMES.items()}
        caption += " No group is in two splits, so its probe uses two halves of the largest training groups."
    blocks: list[Block] = [results.run_table(caption, ["Column", "Read from", "Chance"], leading, probes)]
    if best.scored_on == "val":
        blocks.insert(
            0, Text("There are no test rows. These figures use validation rows and are optimistic.", "warning")
        )
    if left_out := results.metrics.left_out:
        blocks.append(Text(f"Left out, for too many columns or levels: {', '.join(left_out)}.", "note"))
    return blocks


def _features_in_use(latents: Latents) -> str:
    return f"{latents.median.features.in_use:g} of {latents.median.features.units:g} features are in use"


def _full_warning(latents: Latents) -> list[str]:
    full = sum(bool(run.features.nearly_full) for run in latents.runs)
    where = f"in {full} of {len(latents.runs)} runs"
    return [f"The code is nearly full {where}, so its size may be what limits it. Try a larger --units"] * bool(full)


def _feature_blocks(results: Results) -> list[Block]:
    blocks: list[Block] = [Text(f"{warning}.", "warning") for warning in _full_warning(results.metrics)]
    gated = "gate_rates" in results.arrays
    counts = {"in_use": ["In use"]}
    if gated:
        counts |= {"varying": ["Open in some rows only"], "active_per_row": ["Open in a row, on average"]}
    caption = f"{_features_in_use(results.metrics)}: their codes have a variance above 0.01 between rows."
    blocks.append(results.run_table(caption, ["Features"], counts, lambda run: asdict(run.features)))
    if levels := {key: key for key in flattened(results.metrics.median.active_by_level)}:
        caption, header = "Open gates in a row, by group.", ["Column", "Level"]
        blocks.append(results.run_table(caption, header, levels, lambda run: flattened(run.active_by_level), True))
    return [*blocks, _gate_rates(results)] if gated else blocks


def _gate_rates(results: Results) -> Figure:
    rates, groups = (results.arrays[name][:_MAX_GATE_GROUPS] for name in ("gate_rates", "gate_rate_groups"))
    units = np.flatnonzero(rates.max(0) > 0) if rates.any() else np.arange(rates.shape[1])
    figure, (grid, bars) = new_figure(1, 2, size=(9.0, 1.0 + 0.2 * len(rates)), sharey=True, width_ratios=(4, 1))
    image = grid.imshow(rates[:, units], cmap=SEQUENTIAL, vmin=0, vmax=1, aspect="auto", interpolation="none")
    ticks = np.arange(0, len(units), -(-len(units) // 30))
    grid.set_xticks(ticks, [str(unit) for unit in units[ticks]], fontsize=7)
    grid.set_yticks(range(len(groups)), [group[:40] for group in groups])
    grid.set_xlabel("Gate")
    figure.colorbar(image, ax=grid, label="Share open", pad=0.01)
    bars.bar_label(bars.barh(range(len(rates)), rates.sum(1)), fmt="%.1f", fontsize=7, padding=2)
    bars.set(xlabel="Open gates in a row", xlim=(0, 1.25 * max(rates.sum(1).max(), 1)))
    bars.tick_params(axis="y", length=0)
    caption = f"How often each gate is open in each group, in run {results.metrics.best}. Unused gates are left out."
    return Figure(caption, figure)


def _bound_blocks(results: Results) -> list[Block]:
    terms = {term: [text] for term, text in _BOUND_NAMES.items() if term in results.metrics.median.bounds}
    terms["error"] = ["Root mean squared error, in the inputs' units"]
    caption = (
        f"Fit, in nats for each row, over {results.metrics.best_run.rows.bounds:,} held-out rows. The ELBO is minus "
        "the sum of the costs. It and the importance-weighted bound lie below the log-likelihood; higher is better."
    )
    return [
        results.run_table(caption, ["Term"], terms, lambda run: run.bounds | {"error": run.reconstruction.rms_error})
    ]
