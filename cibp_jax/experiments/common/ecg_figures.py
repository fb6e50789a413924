"""Figures 3 to 6 of the cIBP-VAE paper: beats with and without the pacing stimulus, decoded in several ways."""

from collections.abc import Sequence

import numpy as np

from cibp_jax.data.builtin.artefacts import PACING_STIMULUS
from cibp_jax.experiments.common.job import Arm
from cibp_jax.reporting.examples import draw_examples
from cibp_jax.reporting.page import Block, Figure, Section, Text, new_figure
from cibp_jax.reporting.wording import number

_STATES = ("Without the stimulus", "With the stimulus")


def ecg_sections(ibp: Arm, gaussian: Arm) -> list[Section]:
    """Drawn from the runs that are best on validation rows, and from the first test patients that fit."""
    dataset, test = ibp.job.dataset, ibp.job.folds[0].tests["test"]
    paced = dataset.table["artefact"].to_numpy()[test] == "yes"
    without, having = (
        np.sort(rows[np.unique(dataset.groups[rows], return_index=True)[1]]) for rows in (test[~paced], test[paced])
    )

    def compared(caption: str, row: int) -> Figure:
        decoded = [arm.reconstruct(arm.trained.best, np.array([row]))[0] for arm in (ibp, gaussian)]
        return _against_original(ibp, caption, row, decoded, ["cIBP-VAE", "c-VAE"])

    more = [
        compared(f"{state}.", row)
        for state, rows in zip(_STATES, (without[1:], having), strict=True)
        for row in rows[:2]
    ]
    caption = "A beat with no stimulus. The place of the stimulus is left of each dotted line."
    return [
        Section("Paper's Figure 3: reconstructing the absence of the stimulus", [compared(caption, without[0])]),
        Section("Paper's Figure 4: the triggering unit", _trigger_blocks(ibp, without[0])),
        Section("Paper's Figure 5: swapping confounder codes", _swap_blocks(ibp, np.array([without[0], having[0]]))),
        Section("Paper's Figure 6: more reconstructions", more),
    ]


def _trigger_blocks(arm: Arm, row: int) -> list[Block]:
    trigger = arm.latents.best_run.gates.get("artefact")
    if not trigger or not trigger.gate:
        return [Text("The validation rows lack beats with or without the stimulus, so no unit was found.", "warning")]
    codes = arm.apply(arm.trained.best, np.array([row]))
    gates = codes["gates"][0]
    is_trigger = np.arange(len(gates)) == int(trigger.gate.rpartition("_")[2])
    versions = {
        "(b) Its own codes": gates,
        "(c) The triggering unit flipped": np.where(is_trigger, 1 - gates, gates),
        "(d) Every unit off": np.zeros_like(gates),
        "(e) Only the triggering unit on": is_trigger,
    }
    confounder_codes = np.array(list(versions.values())) * codes["slab"]
    decoded = arm.trained.decode(arm.trained.best, codes["task_code"].repeat(len(versions), 0), confounder_codes)
    meaning = "present" if trigger.open_means_present else "absent"
    text = (
        f"The best gate for the stimulus is {trigger.gate}, with a held-out balanced accuracy of "
        f"{number(trigger.balanced_accuracy)}, where chance is 0.5. On means that the stimulus is {meaning}."
    )
    caption, titles = "(a), in black, is a beat with no stimulus.", list(versions)
    return [
        Text(text),
        *(_against_original(arm, caption, row, decoded[at : at + 2], titles[at : at + 2]) for at in (0, 2)),
    ]


def _swap_blocks(arm: Arm, pair: np.ndarray) -> list[Block]:
    run = arm.trained.best
    codes = arm.apply(run, pair)
    swapped = arm.trained.decode(run, codes["task_code"], codes["confounder_code"][::-1])
    grid = np.stack([arm.job.dataset.inputs[pair], swapped])
    caption = "Each beat's task code, decoded with the other's confounder code."
    figure, (axes,) = new_figure(size=(7, 1.3))
    axes.imshow(codes["gates"], cmap="Greys", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.set_yticks([0, 1], [f"{state}: {on:g} on" for state, on in zip(_STATES, codes["gates"].sum(1), strict=True)])
    axes.set_xlabel("Unit")
    return [
        _beats(arm, caption, grid, ["Original", "Swapped"], _STATES),
        Figure("The two beats' gates, Z. Black is on.", figure),
    ]


def _against_original(
    arm: Arm, caption: str, row: int, decoded: Sequence[np.ndarray] | np.ndarray, titles: Sequence[str]
) -> Figure:
    grid = np.stack([arm.job.dataset.inputs[[row] * len(titles)], np.asarray(decoded)])
    return _beats(arm, caption, grid, ["Original", "Decoded"], titles)


def _beats(arm: Arm, caption: str, grid: np.ndarray, traces: Sequence[str], titles: Sequence[str]) -> Figure:
    figure = draw_examples(grid, arm.job.dataset.spec, traces, titles)
    for axes in figure.axes:
        # A trace is one line through all leads, with a gap after each.
        times = np.reshape(axes.lines[-1].get_xdata(), (-1, grid.shape[2] + 1))
        for end_of_stimulus in np.unique(times[:, len(PACING_STIMULUS)]):
            axes.axvline(end_of_stimulus, color="0.35", linestyle=":", linewidth=0.7)
    return Figure(caption, figure)
