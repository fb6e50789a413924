"""From an ECG record to single beats, and from a beat to its QRS integral."""

from fractions import Fraction
from typing import Any

import numpy as np

from cibp_jax.errors import UserError

BEAT_SECONDS = 1.0
QRS_SECONDS = 0.12
_LONGEST_PREFIX_SECONDS = 0.25
_QRS_BAND_HZ = (8.0, 25.0)
_REFRACTORY_SECONDS = 0.28


def cut_beats(signal: np.ndarray, sampling_rate: float, target_rate: float = 100.0, beats: int = 5) -> np.ndarray:
    """Cuts a (time, leads) record in mV into (beats, time, leads): 1 s windows with the QRS peak in the middle.

    The record is resampled to `target_rate` and high-passed at 0.5 Hz. The beats are spread evenly over it, and
    repeat if it has fewer than `beats` whole ones.
    """
    from scipy.signal import butter, resample_poly, sosfiltfilt

    signal = np.asarray(signal, np.float64)
    if signal.ndim != 2:
        raise UserError(f"An ECG record must have the shape (time, leads), not {signal.shape}.")
    if not np.isfinite(signal).all():
        raise UserError("The ECG record has missing samples.")
    if min(sampling_rate, target_rate) <= 2 * _QRS_BAND_HZ[1]:
        raise UserError(f"Finding beats needs more than 50 Hz, not {min(sampling_rate, target_rate):g} Hz.")
    if len(signal) < BEAT_SECONDS * sampling_rate:
        raise UserError(f"The ECG record lasts {len(signal) / sampling_rate:g} s, less than one 1 s beat.")
    if sampling_rate != target_rate:
        ratio = Fraction(target_rate / sampling_rate).limit_denominator(1000)
        signal = resample_poly(signal, ratio.numerator, ratio.denominator, padtype="line")
    signal = sosfiltfilt(butter(2, 0.5, "highpass", fs=target_rate, output="sos"), signal, axis=0)

    length = round(BEAT_SECONDS * target_rate)
    starts = _qrs_peaks(signal, target_rate) - length // 2
    starts = starts[(starts >= 0) & (starts + length <= len(signal))]
    if not len(starts):
        raise UserError("No whole heartbeat was found in the ECG record.")
    chosen = starts[np.linspace(0, len(starts) - 1, beats).round().astype(int)]
    return signal[chosen[:, None] + np.arange(length)].astype(np.float32)


def _qrs_peaks(signal: np.ndarray, rate: float) -> np.ndarray:
    """Bursts of energy in the QRS band over all leads, each moved to the nearest peak of the leads' magnitude."""
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import butter, find_peaks, sosfiltfilt

    band = sosfiltfilt(butter(2, _QRS_BAND_HZ, "bandpass", fs=rate, output="sos"), signal, axis=0)
    energy = uniform_filter1d((band**2).sum(axis=1), round(0.1 * rate))
    # A percentile, so that one ectopic beat does not hide the others. The floor (mV²) keeps a flat line beatless.
    height = max(0.2 * np.percentile(energy, 97), 1e-6)
    bursts, _ = find_peaks(energy, height=height, distance=round(_REFRACTORY_SECONDS * rate))
    reach = round(QRS_SECONDS / 2 * rate)
    nearby = np.clip(bursts[:, None] + np.arange(-reach, reach + 1), 0, len(signal) - 1)
    magnitude = (signal**2).sum(axis=1)
    return nearby[np.arange(len(bursts)), magnitude[nearby].argmax(axis=1)]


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
