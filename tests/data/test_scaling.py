import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.data.dataset import Dataset, InputSpec, Variable
from cibp_jax.data.scaling import describe_problem, fit_scaling, range_warnings, store
from cibp_jax.errors import UserError

TRAIN = np.arange(20)


def scaled(inputs, confounders=()):
    rows = len(inputs)
    spec = InputSpec("array", inputs.shape[1:], inputs.dtype.name)
    label = Variable("age", 50 + np.arange(rows, dtype=float))
    dataset = Dataset(inputs, spec, pd.DataFrame(index=range(rows)), label, confounders, (), np.arange(rows))
    problem = describe_problem(dataset, TRAIN)
    stored = store(inputs, label, confounders, problem)
    return fit_scaling(stored, TRAIN, problem).batch(stored), problem


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([(3,), (7, 3), (4, 5, 3)]), st.floats(-100, 100), st.floats(0.1, 1e4))
def test_channels_are_standardised_by_training_rows_alone(seed, shape, offset, spread):
    inputs = (offset + spread * np.random.default_rng(seed).standard_normal((30, *shape))).astype(np.float32)
    inputs[20:] += 1e6
    batch, _ = scaled(inputs)
    train = inputs[TRAIN].reshape(-1, 3).astype(float)
    np.testing.assert_allclose(batch.x[TRAIN], (inputs[TRAIN] - train.mean(0)) / train.std(0), atol=1e-3)
    assert (batch.y[TRAIN].mean(), batch.y[TRAIN].std()) == pytest.approx((0, 1), abs=1e-5)


def test_pictures_scale_alike_as_bytes_and_as_fractions():
    pictures = np.random.default_rng(0).integers(256, size=(30, 4, 4, 1), dtype=np.uint8)
    (from_bytes, problem), (from_fractions, other) = scaled(pictures), scaled(pictures / np.float32(255))
    assert problem.unit_range and other.unit_range
    np.testing.assert_allclose(from_bytes.x, from_fractions.x, atol=1e-6)


def test_missing_confounders_and_constant_inputs_give_no_nan():
    site = Variable("site", np.array([np.nan, *[0, 1, 2] * 8]), ("a", "b", "c"))
    batch, _ = scaled(np.full((25, 2), 7.0), (Variable("never", np.full(25, np.nan)), site))
    assert not batch.x.any()
    np.testing.assert_array_equal(batch.c[:3], [[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]])
    np.testing.assert_array_equal(batch.c_known[:2], [[0, 0, 0, 0], [0, 1, 1, 1]])


def test_ordinary_changes_of_unit_are_refused_but_another_population_is_not():
    rng = np.random.default_rng(0)
    train, new = np.stack([rng.normal(75, 15, (2, 200)), rng.lognormal(4.3, 0.5, (2, 200))], axis=-1)
    label = Variable("y", rng.normal(size=200))
    dataset = Dataset(train, InputSpec("features", (2,), "float32", ("kg", "lab")), None, label, (), (), np.arange(200))
    problem = describe_problem(dataset, np.arange(200))
    scaling = fit_scaling(store(train, label, (), problem), np.arange(200), problem)
    usual = np.column_stack([train.min(0), train.max(0)])
    for converted in (new * [2.2, 1], new / [1, 18], (new - new.mean(0)) / new.std(0)):
        with pytest.raises(UserError, match="units"):
            range_warnings(converted, scaling, problem, False, usual)
    for shifted in (np.add(new, [60, 0]), np.add(new, [-45, 0]), new * [1, 2.5]):
        assert not range_warnings(shifted, scaling, problem, False, usual)
    for value in np.linspace(40, 50, 9):  # A cohort of one sex or one dose is constant, however that rounds.
        assert not range_warnings(np.where([True, False], value, new), scaling, problem, False, usual)
