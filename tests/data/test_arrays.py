import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.load import load_new_rows
from cibp_jax.data.readers.arrays import arrange, read_array, read_new_array
from cibp_jax.errors import UserError


@pytest.mark.parametrize(
    ("stored", "leads", "shape"), [((32, 100), 0, (100, 32)), ((40, 12), 0, (40, 12)), ((64, 50), 64, (50, 64))]
)
def test_a_sampling_rate_makes_three_axes_signals(stored, leads, shape):
    options = DataOptions(sampling_rate=100, leads=tuple(f"e{lead}" for lead in range(leads)))
    assert arrange(np.zeros((3, *stored)), options)[1].shape == shape
    with pytest.raises(UserError, match="--sampling_rate is for signals"):
        arrange(np.zeros((3, 2, *stored)), options)


def test_the_leads_and_rate_that_an_npz_states_count(tmp_path):
    beats, spec = np.arange(12.0).reshape(2, 3, 2), InputSpec("array", (3, 2), "float64", ("I", "aVR"), 100)
    np.savez(tmp_path / "a.npz", x=beats[..., ::-1], leads=["AVR", "I"], fs=100)
    np.testing.assert_array_equal(read_new_array(f"{tmp_path}/a.npz:x", spec), beats)
    for stated, message in (({"fs": 250}, "250 Hz"), ({"leads": ["I", "II"]}, "no lead 'aVR'")):
        np.savez(tmp_path / "a.npz", x=beats, **stated)
        with pytest.raises(UserError, match=message):
            read_new_array(f"{tmp_path}/a.npz:x", spec)


def test_pictures_on_another_scale_are_refused():
    pixels = np.arange(0, 256, 4, dtype=np.uint8).reshape(1, 8, 8, 1)
    np.testing.assert_array_equal(read_new_array(pixels * 1.0, InputSpec("array", (8, 8, 1), "uint8")), pixels)
    for new, trained in ((pixels / 255, "uint8"), (pixels, "float32")):
        with pytest.raises(UserError, match=f"trained on {trained}"):
            read_new_array(new, InputSpec("array", (8, 8, 1), trained))


def test_only_features_may_have_gaps():
    assert np.isnan(read_array([[1, np.nan]], gaps=True)[0, 1])
    for array in ([[1, np.inf]], [[[1, np.nan]]]):
        with pytest.raises(UserError, match="row 1"):
            read_array(array, gaps=True)


def test_columns_stand_for_an_array_only_in_an_order_that_is_stated():
    frame = pd.DataFrame({"b": [1.5, 2.5], "a": [3.5, 4.5]})
    unnamed, named = (InputSpec("array", (2,), "float32", names) for names in ((), ("a", "b")))
    numbered = frame[["a", "b"]].set_axis(["f0", "f1"], axis="columns")
    for table, inputs, spec in ((frame, "a,b", unnamed), (frame, "*", named), (numbered, "f*", unnamed)):
        np.testing.assert_array_equal(load_new_rows(table, inputs, spec).inputs, frame[["a", "b"]])
    with pytest.raises(UserError, match="order of these columns"):
        load_new_rows(frame, "*", unnamed)


def test_masked_values_are_missing_and_a_sparse_matrix_is_filled_in():
    values = np.array([[1, -9999], [0, 4]])
    np.testing.assert_array_equal(read_array(np.ma.masked_less(values, 0), gaps=True), [[1, np.nan], [0, 4]])
    np.testing.assert_array_equal(read_array(csr_array(values)), values)
