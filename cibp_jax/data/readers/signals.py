"""WFDB and EDF files, opened as one kind of recording."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cibp_jax.data.ecg import resample
from cibp_jax.errors import import_extra

MAX_SAMPLES = 2**27
_EDF_RECORD_COUNT = slice(236, 244)  # Bytes of the header.
_EDF_DAMAGED = "it is damaged, cut short or not EDF"


class Signals(NamedTuple):
    values: np.ndarray  # (time, signals), NaN where a sample is invalid
    units: list[str]
    rate: float  # Hz


class Recording(NamedTuple):
    """A recording whose samples are not yet read."""

    names: list[str]
    units: list[str]
    seconds: float | None
    files: list[Path]
    read: Callable[[Sequence[int]], Signals]  # Takes the positions of the signals.


def open_recording(path: Path) -> Recording:
    return _open_wfdb(path) if path.suffix.lower() == ".hea" else _open_edf(path)


def annotated_beats(path: Path, rate: float) -> np.ndarray | None:
    """The seconds at which a WFDB annotation file marks beats, or None if it marks only other things."""
    wfdb = import_extra("wfdb", "wfdb")
    try:
        marks = wfdb.read_annotations(path.absolute(), label_fields="label_store")
    except Exception as error:  # The library raises all kinds of errors for a damaged file.
        raise ValueError(f"{path.name} is damaged. --annotations=none detects the beats instead") from error
    is_beat = np.isin(marks.label_store, np.flatnonzero(wfdb.io.annotation.is_qrs))
    return marks.sample[is_beat] / (marks.fs or rate) if is_beat.any() else None


def _check_samples(count: float) -> None:
    if count > MAX_SAMPLES:
        raise ValueError(f"it is over the limit of {MAX_SAMPLES:,} samples. Cut it into shorter records")


def _open_wfdb(path: Path) -> Recording:
    wfdb = import_extra("wfdb", "wfdb")
    path = path.absolute()
    header = wfdb.read_header(path)
    segments = [path.with_name(f"{each.name}.hea") for each in getattr(header, "segments", ()) if each.name != "~"]
    # The first segment names the signals, whether it is a layout or data.
    parts = [wfdb.read_header(segment) for segment in segments] or [header]
    signals = getattr(parts[0], "signals", ())
    names = {signal.file_name for part in parts for signal in getattr(part, "signals", ())} - {"~"}
    data = [path.with_name(name) for name in sorted(names)]
    frames = header.n_frames or 0
    _check_samples(frames * len(signals) or sum(file.stat().st_size for file in data if file.exists()) / 2)

    def read(positions: Sequence[int]) -> Signals:
        record = wfdb.read_record(path, layout="uniform")
        units = [record.metadata.signals[position].units or "" for position in positions]
        return Signals(record.signals.values[:, positions], units, float(record.metadata.fs))

    names_and_units = [signal.name or "signal" for signal in signals], [signal.units or "" for signal in signals]
    return Recording(*names_and_units, frames / header.fs or None, [path, *segments, *data], read)


def _open_edf(path: Path) -> Recording:
    """The library's messages are not passed on, since they may quote a header that names the patient."""
    edfio = import_extra("edfio", "edf")
    with path.open("rb") as stream:
        start = stream.read(256)
    is_bdf = start.startswith(b"\xff")
    if is_bdf:  # It is read whole at once.
        _check_samples(path.stat().st_size / 3)
    try:
        edf = (edfio.read_bdf if is_bdf else edfio.read_edf)(path, header_encoding="latin-1")
        is_whole = int(start[_EDF_RECORD_COUNT]) in (-1, edf.num_data_records) and edf.duration > 0
        is_continuous = not edf.reserved.endswith("+D") or edf.is_continuous
        samples = sum(signal.sampling_frequency for signal in edf.signals) * edf.duration
    except Exception:
        raise ValueError(_EDF_DAMAGED) from None
    if not is_whole:
        raise ValueError(_EDF_DAMAGED)
    if not is_continuous:
        raise ValueError("it has breaks in time (EDF+D). Save each stretch as a file of its own")
    _check_samples(samples)
    units = [signal.physical_dimension for signal in edf.signals]
    return Recording(list(edf.labels), units, edf.duration, [path], functools.partial(_read_edf, edf))


def _read_edf(edf: Any, positions: Sequence[int]) -> Signals:
    signals = [edf.signals[position] for position in positions]
    rate = max(signal.sampling_frequency for signal in signals)
    _check_samples(rate * edf.duration * len(signals))
    leads = [resample(signal.data, signal.sampling_frequency, rate) for signal in signals]
    length = min(map(len, leads))
    return Signals(
        np.column_stack([lead[:length] for lead in leads]), [each.physical_dimension for each in signals], rate
    )
