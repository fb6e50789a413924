import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.data.builtin.artefacts import add_artefact
from cibp_jax.data.ecg import cut_beats, qrs_integral
from cibp_jax.errors import UserError


def record(rate, seconds=10.0, interval=0.8):
    """Three leads of QRS spikes and T waves on a drifting baseline."""
    time = np.arange(round(rate * seconds))[:, None] / rate
    peaks = np.arange(0.6, seconds, interval)
    wave = np.exp(-0.5 * ((time - peaks) / 0.012) ** 2) + 0.4 * np.exp(-0.5 * ((time - peaks - 0.25) / 0.05) ** 2)
    return wave.sum(axis=1, keepdims=True) * [1.0, -0.7, 0.3] + 2 + 0.5 * np.sin(0.6 * time)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(rate=st.sampled_from([100, 128, 250, 257, 360, 500, 1000]), interval=st.floats(0.4, 1.5))
def test_beats_are_centred_on_the_qrs_peak_at_any_rate(rate, interval):
    beats = cut_beats(record(rate, interval=interval), rate)
    assert beats.shape == (5, 100, 3) and beats.dtype == np.float32
    assert (beats[:, 35:65, 0].argmax(axis=1) == 15).all()
    assert np.abs(beats.mean(axis=1)).max() < 0.2


def test_a_short_record_repeats_its_beats():
    beats = cut_beats(record(500, seconds=1.3), 500, target_rate=250, beats=3)
    assert beats.shape == (3, 250, 3)
    np.testing.assert_array_equal(beats[0], beats[2])


@pytest.mark.parametrize(
    ("signal", "rate", "message"),
    [
        (np.ones((1000, 2)), 100, "No whole heartbeat"),
        (np.ones((50, 2)), 100, "0.5 s"),
        (np.full((1000, 2), np.nan), 100, "missing samples"),
        (np.ones(1000), 100, "shape"),
        (np.ones((1000, 2)), 40, "40 Hz"),
    ],
)
def test_unusable_records_are_refused(signal, rate, message):
    with pytest.raises(UserError, match=message):
        cut_beats(signal, rate)


@pytest.mark.parametrize("rate", [100, 500])
def test_qrs_integral_is_the_trapezoid_rule_over_120_ms(rate):
    beats = np.random.default_rng(0).normal(size=(4, rate, 12)).astype(np.float32)
    reach = round(0.06 * rate)
    expected = np.trapezoid(beats[:, rate // 2 - reach : rate // 2 + reach + 1], dx=1000 / rate, axis=1)
    paced = add_artefact(beats, "pacing", np.ones(4, bool), rate, strength=1, seed=0)
    np.testing.assert_allclose(qrs_integral(beats, rate), expected, atol=1e-3)
    np.testing.assert_allclose(qrs_integral(paced, rate), expected, atol=1e-3)
    np.testing.assert_allclose(jax.jit(lambda x: qrs_integral(x, rate))(jnp.asarray(paced)), expected, atol=1e-3)


def test_qrs_integral_spans_120_ms_when_that_is_no_whole_number_of_samples():
    np.testing.assert_allclose(qrs_integral(np.ones((1, 257, 1), np.float32), 257), 120, rtol=1e-5)
