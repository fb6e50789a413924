"""WFDB records, in millivolts, with their leads in one order, cut into beats."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from cibp_jax.config.data import DataOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.ecg import cut_beats
from cibp_jax.data.naming import name_some
from cibp_jax.errors import Caution, UserError, import_extra

DEFAULT_RATE = 100.0
MAX_SAMPLES = 2**27
_MILLIVOLTS = {"mv": 1.0, "uv": 1e-3, "μv": 1e-3, "v": 1e3, "nv": 1e-6}


class Header(NamedTuple):
    leads: tuple[str, ...]  # Only the signals that are voltages.


def parts(path: Path) -> list[Path]:
    header = import_extra("wfdb", "wfdb").rdheader(_record_name(path))
    return [path, *(path.with_name(name) for name in dict.fromkeys(getattr(header, "file_name", None) or ()))]


def inspect(path: Path) -> Header:
    header = import_extra("wfdb", "wfdb").rdheader(_record_name(path))
    if not getattr(header, "units", None) or None in header.sig_name:
        raise ValueError("it must be a record of one segment whose signals have names")
    if (header.sig_len or 0) * header.n_sig > MAX_SAMPLES:
        raise ValueError(f"it is over the limit of {MAX_SAMPLES:,} samples. Cut it into shorter records")
    leads = tuple(name for name, unit in zip(header.sig_name, header.units, strict=True) if fold(unit) in _MILLIVOLTS)
    if not leads:
        raise ValueError(f"its signals are in {name_some(set(header.units))}, and none is in V, mV or uV")
    return Header(leads)


def plan(headers: list[Header], options: DataOptions) -> tuple[InputSpec, list[str]]:
    if options.input_shape:
        raise UserError("--input_shape does not apply to WFDB records. --sampling_rate sets the samples of a beat.")
    leads, rate = options.leads or headers[0].leads, options.sampling_rate or DEFAULT_RATE
    note = (
        f"Inputs are up to {options.beats} beats of each record, 1 s at {rate:g} Hz, in mV, in the leads "
        f"{', '.join(leads)}. A record's beats share its row's label and stay in one split."
    )
    return InputSpec("wfdb", (round(rate), len(leads)), "float32", leads, rate, beats=options.beats), [note]


def prepare(headers: list[Header], spec: InputSpec) -> tuple[str, list[str]]:
    if not spec.channels or spec.sampling_rate is None or spec.shape != (round(spec.sampling_rate), len(spec.channels)):
        raise UserError("The model was not trained on beats of 1 s with named leads, so it cannot read WFDB records.")
    notes = [Caution("the model was trained on an array. These records match it only if that was in mV.")]
    return "float32", notes if spec.source == "array" else []


def decode(path: Path, spec: InputSpec) -> np.ndarray:
    record = import_extra("wfdb", "wfdb").read_record(_record_name(path), layout="uniform")
    names = [signal.name for signal in record.metadata.signals]
    scales = [_MILLIVOLTS.get(fold(signal.units)) for signal in record.metadata.signals]
    found = {fold(name): index for index, name in enumerate(names) if scales[index]}
    if absent := [lead for lead in spec.channels if fold(lead) not in found]:
        raise ValueError(
            f"it has no lead {name_some(absent)}, only {', '.join(names)}. "
            "In training, --leads chooses those that all records have"
        )
    order = [found[fold(lead)] for lead in spec.channels]
    signal = record.signals.values[:, order] * [scales[index] for index in order]
    if len(gaps := np.flatnonzero(np.isnan(signal).any(axis=0))):
        raise ValueError(f"it has missing samples in the lead {name_some(spec.channels[index] for index in gaps)}")
    beats = cut_beats(signal, float(record.metadata.fs), spec.sampling_rate or DEFAULT_RATE, spec.beats)
    if len(beats) == 0:
        raise ValueError("no whole heartbeat was found in it")
    return beats


def _record_name(path: Path) -> str:
    return str(path.absolute().with_suffix(""))
