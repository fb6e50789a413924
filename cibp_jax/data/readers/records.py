"""WFDB and EDF records, in millivolts, with their leads in one order, cut into beats or windows."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cibp_jax.config.data import DataOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.ecg import cut_beats, cut_windows
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.readers.signals import Recording, annotated_beats, open_recording
from cibp_jax.errors import UserError

SUFFIXES = (".hea", ".edf", ".bdf")
DEFAULT_RATE = 100.0
WINDOW_SECONDS = 10
_MILLIVOLTS = {"mv": 1.0, "uv": 1e-3, "μv": 1e-3, "v": 1e3, "nv": 1e-6}
_ECG_LEAD = re.compile(r".*e[ck]g.*|(lead[ _]?|ml)?(i{1,3}|av[rlf]|v\d)( \(\d+\))?")


class Header(NamedTuple):
    path: Path
    leads: tuple[str, ...]  # The signals that are voltages or, if none is, those with no unit.
    has_units: bool
    seconds: float | None


def parts(path: Path, spec: InputSpec) -> list[Path]:
    return [*open_recording(path).files, *filter(None, [_annotation_file(path, spec.annotator)])]


def inspect(path: Path) -> Header:
    recording = open_recording(path)
    leads = _leads(recording)
    return Header(path, tuple(leads), any(recording.units[index] for index in leads.values()), recording.seconds)


def plan(headers: list[Header], options: DataOptions) -> tuple[InputSpec, list[str]]:
    """Heartbeats, unless the records are EDF and have leads that are not named as those of an ECG are."""
    leads, rate = _numbered(options.leads) or headers[0].leads, options.sampling_rate or DEFAULT_RATE
    if 0 < len(rows := [row for row, header in enumerate(headers) if not header.has_units]) < len(headers):
        raise UserError(f"The records of {name_rows(rows)} state no unit, so they cannot be set beside the others.")
    annotator = _choose_annotator(headers, options.annotations)
    is_ecg = any(header.path.suffix == ".hea" for header in headers) or all(map(_ECG_LEAD.fullmatch, map(fold, leads)))
    seconds = 1 if is_ecg else min(WINDOW_SECONDS, *(header.seconds or WINDOW_SECONDS for header in headers))
    what = "windows" if not is_ecg else f"beats, placed by the .{annotator} file," if annotator else "beats"
    note = (
        f"Inputs are up to {options.beats} {what} of each record, {seconds:g} s at {rate:g} Hz, "
        f"{'in mV' if headers[0].has_units else 'with no stated unit'}, in the leads {', '.join(leads)}. "
        "They share their row's label and stay in one split."
    )
    shape = (round(rate) if is_ecg else int(seconds * rate), len(leads))
    spec = InputSpec(
        "wfdb" if is_ecg else "windows", shape, "float32", leads, rate, beats=options.beats, annotator=annotator
    )
    return spec, [note]


def prepare(headers: list[Header], spec: InputSpec) -> tuple[str, list[str]]:
    reads_beats = spec.sampling_rate and spec.channels and spec.shape == (round(spec.sampling_rate), len(spec.channels))
    if not reads_beats and spec.source != "windows":
        raise UserError("The model was not trained on beats of 1 s with named leads, so it cannot read records.")
    notes = ["The records are read in mV, as the array of training is taken to have been."]
    return "float32", notes if spec.source == "array" else []


def decode(path: Path, spec: InputSpec) -> np.ndarray:
    recording = open_recording(path)
    leads = _leads(recording)
    found = {_lead_key(name): index for name, index in leads.items()}
    if len(set(spec.channels)) < len(spec.channels):  # A workdir of format 1 read the last lead of a name for each.
        found |= {_lead_key(recording.names[index]): index for index in leads.values()}
    if absent := [lead for lead in spec.channels if _lead_key(lead) not in found]:
        raise ValueError(
            f"it has no lead {name_some(absent)}, only {', '.join(leads)}. "
            "In training, --leads chooses those that all records have"
        )
    values, units, rate = recording.read([found[_lead_key(lead)] for lead in spec.channels])
    signal = values * [_MILLIVOLTS.get(fold(unit), 1.0) for unit in units]
    if len(off := np.flatnonzero(np.isnan(signal).all(axis=0))):
        raise ValueError(f"it has only missing samples in the lead {name_some(spec.channels[index] for index in off)}")
    target_rate = spec.sampling_rate or DEFAULT_RATE
    if spec.source == "windows":
        return cut_windows(signal, rate, target_rate, spec.shape[0], spec.beats)
    annotations = _annotation_file(path, spec.annotator)
    return cut_beats(signal, rate, target_rate, spec.beats, annotated_beats(annotations, rate) if annotations else None)


def _leads(recording: Recording) -> dict[str, int]:
    """The position of each usable signal, by a name of its own."""
    units = [fold(unit) for unit in recording.units]
    usable = [index for index, unit in enumerate(units) if unit in _MILLIVOLTS]
    if not (usable := usable or [index for index, unit in enumerate(units) if not unit]):
        raise ValueError(f"none of its signals is in V, mV or uV. Their units: {name_some(set(recording.units))}")
    return dict(zip(_numbered([recording.names[index] for index in usable]), usable, strict=True))


def _numbered(names: Sequence[str]) -> tuple[str, ...]:
    """Leads of one name become `ECG (1)` and `ECG (2)`, and so are matched in their order."""
    keys = [_lead_key(name) for name in names]
    return tuple(
        f"{name} ({keys[: index + 1].count(key)})" if keys.count(key) > 1 else name
        for index, (name, key) in enumerate(zip(names, keys, strict=True))
    )


def _lead_key(name: str) -> str:
    """EDF puts the type of a signal before its name: `ECG II` is `II`."""
    return re.sub(r"^(e[ck]g|eeg|lead)[ _](?=[a-z])", "", fold(name))


def _annotation_file(path: Path, annotator: str | None) -> Path | None:
    return file if annotator and (file := path.with_suffix(f".{annotator}")).is_file() else None


def _choose_annotator(headers: list[Header], asked: str | None) -> str | None:
    """By default annotations count only if all records have them, so that having them cannot give a class away."""
    annotator = (asked or "atr").lstrip(".")
    if annotator.lower() == "none":
        return None
    if not re.fullmatch(r"[\w-]+", annotator):
        raise UserError(f"--annotations={asked} must be the suffix of the annotation files, such as atr, or none.")
    rows = [row for row, header in enumerate(headers) if not _annotation_file(header.path, annotator)]
    if rows and asked:
        raise UserError(f"--annotations={asked}: the records of {name_rows(rows)} have no .{annotator} file.")
    return None if rows else annotator
