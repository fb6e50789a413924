"""From a record to single beats or windows, and from a beat to its QRS integral."""

from fractions import Fraction
from typing import Any

import numpy as np

from cibp_jax.errors import UserError

BEAT_SECONDS = 1.0
QRS_SECONDS = 0.12
_LONGEST_PREFIX_SECONDS = 0.25
_QRS_BAND_HZ = (8.0, 25.0)
_REFRACTORY_SECONDS = 0.28
_MOST_MISSING = 0.05


def cut_beats(
    signal: np.ndarray,
    sampling_rate: float,
    target_rate: float = 100.0,
    beats: int = 5,
    marked: np.ndarray | None = None,
) -> np.ndarray:
    """Cuts a (time, leads) record in mV into (beats, time, leads): 1 s windows with the QRS peak in the middle.

    The record is resampled to `target_rate` and high-passed at 0.5 Hz. The beats are spread evenly over it, avoid its
    missing samples, and repeat if it has fewer than `beats` whole ones. `marked` gives their times in seconds, where
    they are annotated; otherwise they are detected.
    """
    if min(sampling_rate, target_rate) <= 2 * _QRS_BAND_HZ[1]:
        raise UserError(f"Finding beats needs more than 50 Hz, not {min(sampling_rate, target_rate):g} Hz.")
    signal, missing = _filter(signal, sampling_rate, target_rate, BEAT_SECONDS)
    near = _qrs_bursts(signal, target_rate, missing) if marked is None else np.rint(marked * target_rate).astype(int)
    length = round(BEAT_SECONDS * target_rate)
    starts = _nearest_peaks(signal, target_rate, near) - length // 2
    starts = starts[(starts >= 0) & (starts + length <= len(signal))]
    if not len(starts) and not missing.any():
        raise UserError("No whole heartbeat was found in the ECG record.")
    return _take(signal, missing, starts, length, beats)


def cut_windows(signal: np.ndarray, sampling_rate: float, target_rate: float, length: int, count: int) -> np.ndarray:
    """Cuts a (time, leads) record into (count, length, leads), filtered and spread as `cut_beats` does."""
    signal, missing = _filter(signal, sampling_rate, target_rate, length / target_rate)
    return _take(signal, missing, np.arange(len(signal) - length + 1), length, count)


def resample(signal: np.ndarray, rate: float, target_rate: float) -> np.ndarray:
    """A signal, with time first, at another rate."""
    from scipy.signal import resample_poly

    if rate == target_rate:
        return signal
    ratio = Fraction(target_rate / rate).limit_denominator(1000)
    return resample_poly(signal, ratio.numerator, ratio.denominator, padtype="line")


def _filter(signal: np.ndarray, rate: float, target_rate: float, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The resampled and high-passed record with its gaps bridged, and which of its samples lie in a gap."""
    from scipy.signal import butter, sosfiltfilt

    signal = np.array(signal, np.float64)
    if signal.ndim != 2:
        raise UserError(f"A record must have the shape (time, leads), not {signal.shape}.")
    if len(signal) < seconds * rate:
        raise UserError(f"The record lasts {len(signal) / rate:g} s, less than one window of {seconds:g} s.")
    invalid = ~np.isfinite(signal)
    for lead, gaps in zip(signal.T, invalid.T, strict=True):
        if gaps.any():
            lead[gaps] = 0 if gaps.all() else np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), lead[~gaps])
    signal = resample(signal, rate, target_rate)
    edges = (np.arange(len(signal) + 1) * rate / target_rate).astype(int).clip(max=len(invalid) - 1)
    missing = np.logical_or.reduceat(invalid.any(axis=1), edges[:-1])
    return sosfiltfilt(butter(2, 0.5, "highpass", fs=target_rate, output="sos"), signal, axis=0), missing


def _take(signal: np.ndarray, missing: np.ndarray, starts: np.ndarray, length: int, count: int) -> np.ndarray:
    """Evenly spread windows among those with no gap, or else among those with little."""
    so_far = np.concatenate([[0], np.cumsum(missing)])
    gaps = so_far[starts + length] - so_far[starts]
    starts = starts[gaps <= (0 if (gaps == 0).any() else _MOST_MISSING * length)]
    if not len(starts):
        raise UserError("The record has missing samples in every beat. Leave out the lead that is off with --leads.")
    chosen = starts[np.linspace(0, len(starts) - 1, count).round().astype(int)]
    return signal[chosen[:, None] + np.arange(length)].astype(np.float32)


def _qrs_bursts(signal: np.ndarray, rate: float, missing: np.ndarray) -> np.ndarray:
    """Bursts of energy in the QRS band over all leads."""
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import butter, find_peaks, sosfiltfilt

    band = sosfiltfilt(butter(2, _QRS_BAND_HZ, "bandpass", fs=rate, output="sos"), signal, axis=0)
    energy = uniform_filter1d((band**2).sum(axis=1), round(0.1 * rate))
    # A percentile, so that one ectopic beat does not hide the others. The floor (mV²) keeps a flat line beatless.
    height = max(0.2 * np.percentile(energy if missing.all() else energy[~missing], 97), 1e-6)
    return find_peaks(energy, height=height, distance=round(_REFRACTORY_SECONDS * rate))[0]


def _nearest_peaks(signal: np.ndarray, rate: float, near: np.ndarray) -> np.ndarray:
    """The peak of the leads' magnitude within half a QRS of each position."""
    reach = round(QRS_SECONDS / 2 * rate)
    nearby = np.clip(near[:, None] + np.arange(-reach, reach + 1), 0, len(signal) - 1)
    magnitude = (signal**2).sum(axis=1)
    return nearby[np.arange(len(near)), magnitude[nearby].argmax(axis=1)]


def qrs_integral(beats: Any, sampling_rate: float) -> Any:
    """Each lead's integral over the 120 ms about the QRS peak, in mV·ms: (rows, time, leads) to (rows, leads).

    Takes NumPy or JAX arrays. The peak is in the middle of the window, except that up to 0.25 s beyond a 1 s beat
    counts as a prefix, such as the pacing stimulus.
    """
    time = beats.shape[-2]
    prefix = time - round(BEAT_SECONDS * sampling_rate)
    if not 0 < prefix <= _LONGEST_PREFIX_SECONDS * sampling_rate:
        prefix = 0
    peak = prefix + (time - prefix) // 2
    # The trapezoid rule: a sample counts for the share of its interval that lies inside the window.
    share = np.clip(QRS_SECONDS * sampling_rate / 2 + 0.5 - np.abs(np.arange(time) - peak), 0, 1)
    milliseconds = (share * 1000 / sampling_rate).astype(np.float32)
    return (beats * milliseconds[:, None]).sum(axis=-2)
