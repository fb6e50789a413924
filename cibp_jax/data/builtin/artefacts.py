"""Recording artefacts that can be planted in ECG beats: (rows, time, leads) in mV."""

import numpy as np

KINDS = ("pacing", "wander", "hum", "dropout", "gain", "noise")
# A stimulus and its recharge tail, in mV.
PACING_STIMULUS = np.array([0, 0, 0.3, 1.5, 0.6, -0.6, -0.3, -0.1, 0, 0], np.float32)
_MAINS_HZ = 60


def add_artefact(
    beats: np.ndarray, kind: str, present: np.ndarray, sampling_rate: float, strength: float, seed: int
) -> np.ndarray:
    """A copy of `beats` with the artefact in the rows where `present` is true.

    Pacing lengthens every beat by ten samples in front, which are zero where there is no stimulus.
    """
    rng = np.random.default_rng(seed)
    rows, time, leads = beats.shape
    amount = (strength * present).astype(np.float32)[:, None, None]
    seconds = np.arange(time)[:, None] / sampling_rate
    phase = rng.uniform(0, 2 * np.pi, (rows, 1, 1))
    change: np.ndarray
    match kind:
        case "pacing":
            stimulus = np.broadcast_to(amount * PACING_STIMULUS[:, None], (rows, len(PACING_STIMULUS), leads))
            return np.concatenate([stimulus, beats], axis=1, dtype=np.float32)
        case "wander":  # Breathing and electrode drift.
            change = 0.3 * np.sin(2 * np.pi * rng.uniform(0.3, 0.8, (rows, 1, 1)) * seconds + phase)
        case "hum":  # At 100 Hz this aliases to 40 Hz, as it does in a recorder without a mains filter.
            change = 0.1 * np.sin(2 * np.pi * _MAINS_HZ * seconds + phase)
        case "dropout":  # A loose electrode silences the last lead.
            amount, change = np.minimum(amount, 1), -beats * (np.arange(leads) == leads - 1)
        case "gain":  # A recorder that is calibrated too high.
            change = 0.5 * beats
        case "noise":  # Muscle tremor.
            change = 0.05 * rng.standard_normal(beats.shape, np.float32)
        case _:
            raise ValueError(f"No artefact {kind!r}.")
    return (beats + amount * change).astype(np.float32)
