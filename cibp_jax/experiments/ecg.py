"""The ECG study of the cIBP-VAE paper (Tables 1 to 3, Figures 3 to 6), on PTB-XL or on the user's own beats."""

from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from cibp_jax.config.data import DataOptions
from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.builtin.artefacts import PACING_STIMULUS, add_artefact
from cibp_jax.data.builtin.planting import plant, yes_or_no
from cibp_jax.data.ecg import BEAT_SECONDS
from cibp_jax.data.load import load_dataset
from cibp_jax.data.splits import make_folds
from cibp_jax.errors import UserError
from cibp_jax.evaluation.latents.findings import Latents
from cibp_jax.evaluation.latents.study import CODES
from cibp_jax.evaluation.records import Record
from cibp_jax.evaluation.strata import sample_rows
from cibp_jax.experiments.catalog import Reproduction
from cibp_jax.experiments.common.ecg_figures import ecg_sections
from cibp_jax.experiments.common.job import Arm, Job, workdir_of
from cibp_jax.experiments.common.publish import publish
from cibp_jax.experiments.common.significance import against, spread
from cibp_jax.reporting.page import Section, Table
from cibp_jax.reporting.wording import number

_IBP, _GAUSSIAN = "cIBP-VAE", "c-VAE"
_CLEAN, _PACED = "without", "with"
_RECONSTRUCTED_ROWS = 2000
_ERRORS = ("All signal", "Artefact: all", "Artefact: non-stimulus", "Artefact: stimulus")
_STAND_IN = (
    "The paper's pace-mapping cohort is private. This is its protocol on other data and another task, so the numbers "
    "cannot be compared with the paper's."
)
_PAPER = [
    Table(
        "Its Table 1: accuracy (%) in locating the pacing site among 10 segments, in 39 patients.",
        ["Model", "Without artefacts", "With artefacts"],
        [
            ["QRS integral", "47.61", None],
            ["CNN", "53.89", "52.44"],
            [_GAUSSIAN, "55.97", "53.95"],
            [_IBP, "57.53", "56.97"],
        ],
    ),
    Table(
        "Its Table 2: accuracy (%) of reading each label from each code of cIBP-VAE.",
        ["Code", "Segment, without", "Segment, with", "Patient, without", "Patient, with"],
        [
            ["Task code", "57.53", "56.97", "22.06", "23.09"],
            ["Confounder code", "31.24", "30.54", "66.60", "66.48"],
            ["Chance", "10", "10", "4.5", "4.5"],
        ],
    ),
    Table(
        "Its Table 3: reconstruction errors, in units that the paper does not state.",
        ["Model", *_ERRORS],
        [[_GAUSSIAN, "2293.23", "3.20", "3.91", "2.49"], [_IBP, "2273.65", "0.45", "0.19", "0.72"]],
    ),
    Table("Its Figure 5: active features.", ["Without the stimulus", "With the stimulus"], [[25, 24]]),
]


class Readable(Record):
    """The accuracy with which a linear SVM reads each of these."""

    label: float | None
    patient: float | None


class Codes(Record):
    """What cIBP-VAE's codes hold: medians over the seeds."""

    task_code: Readable
    confounder_code: Readable
    chance: Readable
    features_in_use: int | float


class Outcome(Record):
    """A condition is "with" or "without" artefacts. The lists have an entry for each seed."""

    accuracy: dict[str, dict[str, list[float]]]  # By condition and model.
    accuracy_p: dict[str, dict[str, float]]  # The same, against cIBP-VAE.
    codes: dict[str, Codes]  # By condition.
    reconstruction: dict[str, dict[str, list[float]]]  # Errors, by model and part of the signal.
    reconstruction_p: dict[str, float]  # c-VAE against cIBP-VAE, by part.
    gate_accuracy: list[float | None]  # Of the best gate for the stimulus.
    active_features: dict[str, float]  # In beats with and without it.


def run(options: ReproduceOptions) -> Reproduction:
    seeds = options.seeds or (2 if options.quick else 4)
    sources = _ptbxl(options) if options.table is None else _own_beats(options)
    arms = {condition: _train(options, condition, source, seeds) for condition, source in sources.items()}
    paced = arms[_PACED]
    accuracy = {name: {title: arm.by_seed("accuracy") for title, arm in own.items()} for name, own in arms.items()}
    errors = {title: _reconstruction_errors(paced[title]) for title in (_GAUSSIAN, _IBP)}
    gates = [run.gates.get("artefact") for run in paced[_IBP].latents.runs]
    ours = Outcome(
        accuracy=accuracy,
        accuracy_p={condition: against(_IBP, samples) for condition, samples in accuracy.items()},
        codes={condition: _codes(own[_IBP].latents) for condition, own in arms.items()},
        reconstruction=errors,
        reconstruction_p={
            part: against(_IBP, {title: own[part] for title, own in errors.items()})[_GAUSSIAN] for part in _ERRORS
        },
        gate_accuracy=[gate.balanced_accuracy if gate else None for gate in gates],
        active_features=paced[_IBP].latents.median.active_by_level["artefact"],
    )
    data = paced[_IBP].job.metrics.data
    return publish(
        "ecg",
        options,
        title="cIBP-VAE on ECG beats",
        about=[
            f"The protocol of Gyawali et al. on {data.rows:,} beats of {data.name}, predicting {data.label}, "
            f"in the {options.recipe or 'default'} recipe. The CNN is that of the paper's Table 4.",
            "No patient is in two parts of the split."
            if options.table is None or options.group
            else "No --group was given, so one patient's records may be in two parts of the split.",
            "With artefacts, ten samples are put in front of every lead: a pacing stimulus in half the beats, "
            "independently of the label, and zeros in the rest. Training is never told which.",
            f"Tests are Welch's, over {seeds} seed(s). Seeds share one test set, so p speaks of the luck of training, "
            "and not of other patients.",
        ],
        sections=[
            Section("Paper's Tables 1 to 3", [_table_1(ours), _table_2(ours), _table_3(ours), _growth_table(ours)]),
            *ecg_sections(paced[_IBP], paced[_GAUSSIAN]),
        ],
        ours=ours,
        summary=[
            *(
                f"Mean accuracy {condition} artefacts: "
                + ", ".join(f"{title} {number(np.mean(sample))}" for title, sample in samples.items())
                for condition, samples in ours.accuracy.items()
            ),
            f"Best gate for the stimulus, balanced accuracy by seed: {', '.join(map(number, ours.gate_accuracy))}",
        ],
        paper=_PAPER,
        stand_in=_STAND_IN,
    )


def _ptbxl(options: ReproduceOptions) -> dict[str, dict[str, object]]:
    for flag in ("inputs", "group", "split", "leads", "sampling_rate"):
        if getattr(options, flag) is not None:
            raise UserError(f"--{flag} is for your own beats, and needs --table.")
    source: dict[str, object] = {"dataset": "ptbxl", "data_dir": options.data_dir, "label": options.label}
    size = ["records=100"] * options.quick
    return {
        _CLEAN: source | {"data_option": size, "known": "sex"},
        _PACED: source | {"data_option": [*size, "artefact=pacing"], "known": "artefact"},
    }


def _own_beats(options: ReproduceOptions) -> dict[str, dict[str, object]]:
    """The user's beats as they are and with the stimulus, under one split."""
    dataset = load_dataset(DataOptions.pick(vars(options)), workdir_of(options) / "cache")
    spec, label = dataset.spec, dataset.label
    if len(spec.shape) != 2:
        raise UserError(f"--inputs must be beats of (rows, time, leads), but each row is {spec.shape}.")
    if label.levels is None:
        raise UserError(f"The study classifies beats, but --label={label.name} is an amount.")
    fold = make_folds(dataset, None, seed=0)[0]
    if "test" not in fold.tests:
        raise UserError(f"The --split column {options.split!r} has no test rows.")
    split = np.empty(len(dataset), object)
    for name, rows in {"train": fold.train, "val": fold.val, **fold.tests}.items():
        split[rows] = name
    present = plant(label.values.astype(int), split, 2, seed=0) == 1
    rate = spec.sampling_rate or spec.shape[0] / BEAT_SECONDS
    columns = {"label": np.array(label.levels)[label.values.astype(int)], "patient": dataset.groups, "split": split}
    source = {
        "table": pd.DataFrame(columns | {"artefact": yes_or_no(present)}),
        "label": "label",
        "categorical": "label",
        "group": "patient",
        "split": "split",
        "leads": spec.channels,
        "sampling_rate": rate,
        "channel_axis": "last",
    }
    beats = np.asarray(dataset.inputs, np.float32)
    paced = add_artefact(beats, "pacing", present, rate, strength=1, seed=0)
    return {_CLEAN: source | {"inputs": beats}, _PACED: source | {"inputs": paced, "known": "artefact"}}


def _train(options: ReproduceOptions, condition: str, source: dict[str, object], seeds: int) -> dict[str, Arm]:
    shared = {**source, "recipe": options.recipe, "seeds": seeds, "steps": options.steps}
    small: dict[str, dict[str, object]] = {"cnn": {}, "vae": {}}
    if options.quick:
        shared |= {"steps": options.steps or 10, "batch_size": 16, "validate_every": 5}
        small = {"cnn": {"channels": (2, 2, 2), "widths": (8,)}, "vae": {"widths": (16,), "units": 12}}
    arms = {}
    if condition == _CLEAN:  # As in the paper, which notes that QRS integrals need the stimulus removed.
        arms["QRS integral"] = Job(options, "qrs", method="qrs_linear", **shared).method("qrs_linear")
    cnn = Job(options, f"cnn_{condition}", method="plain", network="ecg", **shared, **small["cnn"])
    vaes = Job(options, f"vae_{condition}", method=["cvae", "cibp_vae"], **shared, **small["vae"])
    return arms | {"CNN": cnn.method("plain"), _GAUSSIAN: vaes.method("cvae"), _IBP: vaes.method("cibp_vae")}


def _codes(latents: Latents) -> Codes:
    median = latents.median
    task, confounder = (Readable(median.probes[code][latents.label], median.group_probes.get(code)) for code in CODES)
    return Codes(task, confounder, Readable(median.chance[latents.label], median.group_chance), median.features.in_use)


def reconstruction_errors(beats: np.ndarray, decoded: np.ndarray, paced: np.ndarray) -> dict[str, float]:
    """Table 3's columns: the squared error summed over a beat, or over its stimulus, and averaged over beats."""
    squares = (decoded - beats) ** 2
    in_prefix = squares[:, : len(PACING_STIMULUS)].sum(axis=(1, 2))
    parts = squares.sum(axis=(1, 2)), in_prefix, in_prefix[~paced], in_prefix[paced]
    return {name: float(part.mean()) for name, part in zip(_ERRORS, parts, strict=True)}


def _reconstruction_errors(arm: Arm) -> dict[str, list[float]]:
    dataset, test = arm.job.dataset, arm.job.folds[0].tests["test"]
    rows = test[sample_rows(len(test), _RECONSTRUCTED_ROWS)]
    paced = dataset.table["artefact"].to_numpy()[rows] == "yes"
    runs = [
        reconstruction_errors(dataset.inputs[rows], arm.reconstruct(run, rows), paced) for run in arm.trained.chosen
    ]
    return {name: [one[name] for one in runs] for name in _ERRORS}


def _table_1(ours: Outcome) -> Table:
    def cells(condition: str, title: str) -> list[Any]:
        sample = ours.accuracy[condition].get(title)
        return [np.mean(sample), spread(sample), ours.accuracy_p[condition].get(title)] if sample else [None] * 3

    return Table(
        "After Table 1. Test accuracy: its mean and SD over seeds, and p against cIBP-VAE (Holm-corrected).",
        ["Model", "Without artefacts", "SD", "p", "With artefacts", "SD", "p"],
        [[title, *cells(_CLEAN, title), *cells(_PACED, title)] for title in ours.accuracy[_CLEAN]],
    )


def _table_2(ours: Outcome) -> Table:
    columns = [(target, condition) for target in ("label", "patient") for condition in (_CLEAN, _PACED)]
    names = {"task_code": "Task code", "confounder_code": "Confounder code", "chance": "Chance"}
    return Table(
        "After Table 2. Accuracy of a linear SVM on each code of cIBP-VAE, median of the seeds. The patient is "
        "read among the training patients with the most beats, from beats that the SVM was not fitted to.",
        ["Code", *(f"{target.capitalize()}, {condition}" for target, condition in columns)],
        [
            [name, *(attrgetter(f"{key}.{target}")(ours.codes[condition]) for target, condition in columns)]
            for key, name in names.items()
        ],
    )


def _table_3(ours: Outcome) -> Table:
    rows = [[title, *map(np.mean, errors.values())] for title, errors in ours.reconstruction.items()]
    return Table(
        "After Table 3. Squared reconstruction error of a test beat (mV², summed over its samples), mean of the seeds.",
        ["Model", *_ERRORS],
        [*rows, ["p", *ours.reconstruction_p.values()]],
    )


def _growth_table(ours: Outcome) -> Table:
    rows = [[f"In use, trained {name} artefacts", found.features_in_use] for name, found in ours.codes.items()]
    rows += [[f"Active in a beat, stimulus: {level}", count] for level, count in ours.active_features.items()]
    return Table("The features of cIBP-VAE, median of the seeds.", ["Features", "Count"], rows)
