import numpy as np
import pytest

from cibp_jax.data.dataset import InputSpec
from cibp_jax.reporting.examples import MAX_FEATURES, draw_examples

LEADS = ("V6", "V5", "V4", "V3", "V2", "V1", "AVF", "AVL", "AVR", "III", "II", "I")


def test_an_ecg_lead_is_drawn_under_its_own_name_in_millivolts_and_milliseconds():
    beat = np.zeros((1, 1, 100, 12))
    beat[0, 0, 30, LEADS.index("AVL")] = 0.7
    (axes,) = draw_examples(beat, InputSpec("wfdb", (100, 12), "float32", LEADS, 100.0), ["Beat"]).axes
    x, y = (np.reshape(values, (12, 101)) for values in axes.lines[-1].get_data())
    lead = np.nanargmax(y - y[:, :1]) // 101
    assert y[lead, 30] - y[lead, 0] == pytest.approx(0.7)
    assert x[lead, 30] - x[lead, 0] == pytest.approx(300)
    assert axes.get_aspect() == pytest.approx(400)  # 25 mm/s against 10 mm/mV.

    def distance(text):
        return np.hypot((text.get_position()[0] - x[lead, 30]) / 400, text.get_position()[1] - y[lead, 30])

    assert min(axes.texts, key=distance).get_text() == "aVL"


@pytest.mark.parametrize(("size", "rate", "unit"), [(900, 100.0, ""), (1, None, ""), (1, 100.0, "gradient")])
def test_values_that_may_not_be_millivolts_get_no_ecg_paper(size, rate, unit):
    spec = InputSpec("array", (100, 12), "float32", LEADS, rate)
    (axes,) = draw_examples(np.full((1, 1, 100, 12), size), spec, [""], unit=unit).axes
    assert "mV" not in axes.get_ylabel()
    assert [label.get_text() for label in axes.get_yticklabels()] == list(LEADS)


def test_pictures_are_tiled_in_order_and_in_their_own_colours():
    grid = np.zeros((2, 3, 4, 4, 3))
    grid[1, 2, :, :, 0], grid[0, 0] = 255, np.nan
    (axes,) = draw_examples(grid, InputSpec("image", (4, 4, 3), "uint8"), ["a", "b"]).axes
    sheet = axes.images[0].get_array()
    assert [sheet[at].tolist() for at in ((-1, -1), (-1, 0), (0, 0))] == [[1, 0, 0], [0, 0, 0], [1, 1, 1]]


def test_a_volume_shows_three_slices_through_its_middle():
    volume = np.zeros((1, 1, 5, 7, 9, 1))
    volume[0, 0, 2, 3, 4] = volume[0, 0, 0, 0, 0] = 1
    figure = draw_examples(volume, InputSpec("nifti", (5, 7, 9, 1), "float32"), [""], signed=True)
    assert np.nansum(figure.axes[0].images[0].get_array()) == 3


def test_a_wide_table_shows_the_features_that_differ():
    names = tuple(f"f{index}" for index in range(100))
    rows = np.zeros((2, 1, 100))
    rows[1, 0, 77] = 1
    (axes,) = draw_examples(rows, InputSpec("features", (100,), "float32", names), ["a", "b"]).axes
    shown = [label.get_text() for label in axes.get_yticklabels()]
    assert len(shown) == MAX_FEATURES
    assert "f77" in shown
