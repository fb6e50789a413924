import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from cibp_jax.config.data import DataOptions
from cibp_jax.data.dataset import InputSpec
from cibp_jax.data.load import fingerprint, load_dataset, load_new_rows
from cibp_jax.data.readers import arrays
from cibp_jax.errors import UserError


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "record_id": [11, 12, 13, 14],
            "patient": [1, 1, 2, 3],
            "y": [0, 1, 0, 1],
            "age": [30, 41, np.nan, 25],
            "f1": [0.5, 1.5, 2.5, 3.5],
            "f2": [4.0, 2.0, 3.0, 1.5],
        }
    )


def load(table, inputs, **options):
    return load_dataset(DataOptions(table=table, inputs=inputs, label="y", **{"group": "none"} | options))


@pytest.mark.parametrize(
    ("stored", "options", "shape"),
    [
        ((), {}, (1,)),
        ((7,), {}, (7,)),
        ((7,), {"sampling_rate": 100}, (7, 1)),
        ((8, 8), {}, (8, 8, 1)),
        ((100, 12), {}, (100, 12)),
        ((12, 100), {}, (100, 12)),
        ((12, 100), {"channel_axis": "none"}, (12, 100, 1)),
        ((20, 30), {"channel_axis": "first"}, (30, 20)),
        ((20, 30), {"channel_axis": "last"}, (20, 30)),
        ((8, 9, 3), {}, (8, 9, 3)),
        ((3, 8, 9), {}, (8, 9, 3)),
        ((6, 7, 8), {}, (6, 7, 8, 1)),
        ((1, 6, 7, 8), {}, (6, 7, 8, 1)),
    ],
)
def test_axes_are_read_the_same_way_in_training_and_prediction(table, stored, options, shape):
    array = np.random.default_rng(0).integers(0, 255, (4, *stored), dtype=np.uint8)
    data = load(table, array, **options)
    assert data.inputs.shape == (4, *shape) and data.inputs.dtype == np.uint8
    spec = InputSpec(**json.loads(json.dumps(dataclasses.asdict(data.spec))))
    new = load_new_rows(None, array[:2], spec)
    np.testing.assert_array_equal(new.inputs, data.inputs[:2])
    assert spec == data.spec and new.table.shape == (2, 0)


def test_channels_first_is_transposed_even_when_square(table):
    array = np.arange(4 * 5 * 5).reshape(4, 5, 5)
    spec = load(table, array, channel_axis="first").spec
    np.testing.assert_array_equal(load_new_rows(None, array, spec).inputs, array.transpose(0, 2, 1))


def test_array_files(table, tmp_path):
    array = np.arange(8.0).reshape(4, 2)
    np.save(tmp_path / "x.npy", array)
    np.savez(tmp_path / "one.npz", array)
    np.savez_compressed(tmp_path / "two.npz", x=array, other=array + 1)
    for source in (tmp_path / "x.npy", tmp_path / "one.npz", f"{tmp_path}/two.npz:x"):
        np.testing.assert_array_equal(load(table, source).inputs, array)
    np.save(tmp_path / "objects.npy", np.array([{}] * 4))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-5])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "one.npz").read_bytes()[:-5])
    refusals = {
        "two.npz": "holds 'x', 'other'",
        "two.npz:othr": "Did you mean 'other'",
        "objects.npy": "never unpickled",
        "cut.npy": "cut short",
        "cut.npz": "cut short",
        "absent.npy": "No such file",
    }
    for name, message in refusals.items():
        with pytest.raises(UserError, match=message):
            load(table, f"{tmp_path}/{name}")


def test_a_large_npy_is_mapped_and_checked_in_blocks(table, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAP_ABOVE_BYTES", 0)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 16)
    np.save(tmp_path / "x.npy", np.ones((4, 2)))
    assert isinstance(load(table, tmp_path / "x.npy").inputs, np.memmap)
    np.save(tmp_path / "bad.npy", [[1, 1], [1, 1e300], [1, 1], [np.inf, 1]])
    with pytest.raises(UserError, match="rows 2, 4"):
        load(table, tmp_path / "bad.npy")


def test_a_glob_leaves_out_the_label_ids_and_confounders(table):
    data = load(table, "*", confounders="age", group="patient")
    assert data.spec.channels == ("f1", "f2")
    assert all(f"'{name}'" in data.notes[1] for name in ("record_id", "patient", "y", "age"))
    assert len(data) == 4 and np.isnan(data.confounders[0].values[2])


def test_features_are_matched_by_name_at_prediction(table):
    data = load(table, ["f2", "f1"])
    shuffled = table[["f1", "age", "f2"]].rename(columns={"f1": "F1"})
    for source, inputs in ((shuffled, None), (shuffled, "f*"), (shuffled, "f1,f2"), (None, shuffled)):
        np.testing.assert_array_equal(load_new_rows(source, inputs, data.spec).inputs, table[["f2", "f1"]])
    with pytest.raises(UserError, match="feature column 'f2'"):
        load_new_rows(table.drop(columns="f2"), None, data.spec)
    with pytest.raises(UserError, match="lacks 'f2'"):
        load_new_rows(table, "f1,age", data.spec)


def test_a_dataframe_of_inputs(table):
    assert load(table, table[["f1", "y", "f2"]]).spec.channels == ("f1", "f2")
    np.testing.assert_array_equal(load(table, table[["f1"]].iloc[::-1]).inputs, table[["f1"]])


def test_constant_repeated_and_leaking_features_are_named(table):
    notes = " ".join(load(table.assign(f3=1.0, f4=table["f1"], f5=3 - 2 * table["y"]), "f*").notes)
    assert "constant: 'f3'" in notes and "repeat another column: 'f4'" in notes and "label 'y': 'f5'" in notes


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (None, {}, "Pass --inputs"),
        ("f1,y", {}, "'y' is in --inputs and is also --label"),
        ("age", {}, "Every input is missing in row 3"),
        ("f1,f22", {}, "Did you mean 'f2'"),
        ("g*", {}, "matches no column"),
        ("f*", {"confounders": "aeg"}, "--confounders column 'aeg'. Did you mean 'age'"),
        ("f*", {"split": "patient", "folds": 2}, "either --split or --folds"),
        (np.ones((3, 2)), {}, "3 rows but --table has 4"),
        ([[1], [1, 2], [1], [1]], {}, "differ in shape"),
        (np.ones((4, 2), complex), {}, "real numbers"),
        (np.ones((4, 50, 2)), {"leads": "I"}, "--leads has 1 names"),
        (np.broadcast_to(0, (4, 5000, 5000)), {}, "over the limit"),
    ],
)
def test_mistakes_in_inputs_are_named(table, inputs, options, message):
    with pytest.raises(UserError, match=message):
        load(table, inputs, **options)


def test_new_arrays_of_another_shape_or_scale(table):
    spec = load(table, np.zeros((4, 8, 8), np.uint8)).spec
    with pytest.raises(UserError, match=r"needs \(rows, 8, 8, 1\)"):
        load_new_rows(None, np.zeros((2, 64)), spec)
    with pytest.raises(UserError, match=r"--table with 'age'"):
        load_new_rows(None, np.zeros((2, 8, 8)), spec, {"age": None})
    with pytest.raises(UserError, match="from 0 to 255"):
        load_new_rows(None, np.full((2, 8, 8), 0.5), spec)


def test_the_fingerprint_follows_content_and_not_paths(table, tmp_path):
    def hashes(source):
        return fingerprint(load(source, "f*", confounders="age", group="patient"))

    table.to_csv(tmp_path / "t.csv", index=False)
    original = hashes(table)
    assert hashes(tmp_path / "t.csv") == original
    for column, part in {"f1": "inputs", "y": "label", "age": "confounders", "patient": "groups"}.items():
        changed = hashes(table.assign(**{column: table[column].to_numpy()[::-1]}))
        assert [name for name in original if changed[name] != original[name]] == [part]
