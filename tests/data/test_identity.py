import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.config.data import DataOptions
from cibp_jax.data.identity import join
from cibp_jax.data.load import load_dataset, load_new_rows
from cibp_jax.data.readers.archive_ids import in_table_order
from cibp_jax.data.readers.arrays import read_array
from cibp_jax.data.table import read_table
from cibp_jax.errors import UserError

ROWS = 12
TABLE = pd.DataFrame(
    {"subject_id": [f"S{i}" for i in range(ROWS)], "y": np.arange(ROWS) % 2, "truth": np.arange(ROWS) / 8}
)
FEATURES = pd.DataFrame({"subject_id": TABLE.subject_id, "a": TABLE.truth, "b": -TABLE.truth})


def joined(table, other, id_column=None):
    return join(read_table(table), table, other, id_column, "--inputs").rows


FORMS = {
    "shared column": lambda t, f: (t.reset_index(drop=True), f.reset_index(drop=True)),
    "another header": lambda t, f: (t, f.rename(columns={"subject_id": "Measure:volume"}).reset_index(drop=True)),
    "inside a path": lambda t, f: (
        t,
        f.assign(subject_id="mri/" + f.subject_id + "_T1.nii")
        .rename(columns={"subject_id": "Image"})
        .reset_index(drop=True),
    ),
    "paths in the table": lambda t, f: (
        t.assign(image="mri/" + t.subject_id + ".png").drop(columns="subject_id").reset_index(drop=True),
        f.reset_index(drop=True),
    ),
    "another folder": lambda t, f: (
        each.assign(**{name: f"/{name}/" + each.subject_id + ".png"}).drop(columns="subject_id").reset_index(drop=True)
        for each, name in ((t, "image"), (f, "path"))
    ),
    "numbers inside a path": lambda t, f: (
        t.assign(subject_id=t.index + 7000),
        f.assign(path=f.index.map("/7{:03}/t1.nii".format)).drop(columns="subject_id").reset_index(drop=True),
    ),
    "another case": lambda t, f: (
        t,
        f.assign(Subject=f.subject_id.str.lower()).drop(columns="subject_id").reset_index(drop=True),
    ),
    "named index": lambda t, f: (t.reset_index(drop=True), f.set_index("subject_id")),
    "unnamed index of IDs": lambda t, f: (t, f.set_index("subject_id").rename_axis(None)),
    "series by ID": lambda t, f: (t, f.set_index("subject_id").a),
    "both indexed": lambda t, f: (t.set_axis(t.index + 50), f.set_axis(f.index + 50)[["a", "b"]]),
    "lost zeros": lambda t, f: (t.assign(subject_id=t.index.map("{:04}".format)), f.assign(subject_id=f.index)),
    "patient and visit": lambda t, f: (
        each.assign(subject_id=each.index // 3, visit=each.index % 3).reset_index(drop=True) for each in (t, f)
    ),
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.permutations(range(ROWS)), st.permutations(range(ROWS)), st.permutations(list(FEATURES)))
def test_a_join_does_not_depend_on_the_order_of_rows_or_columns(form, ours, theirs, columns):
    table, other = FORMS[form](TABLE.iloc[ours], FEATURES.iloc[theirs][columns])
    rows = joined(table, other)
    assert rows.a.tolist() == table.truth.tolist() and set(rows) <= {"a", "b", "visit"}


def test_a_saved_index_is_an_index(tmp_path):
    FEATURES[["a"]].iloc[::-1].to_csv(tmp_path / "f.csv")
    assert joined(TABLE, tmp_path / "f.csv").to_dict("list") == {"a": TABLE.truth.tolist()}


def test_a_shared_measurement_shows_another_order():
    other = pd.DataFrame({"truth": TABLE.truth, "a": TABLE.truth})[::-1].reset_index(drop=True)
    assert joined(TABLE, other).a.tolist() == TABLE.truth.tolist()


def test_rows_with_nothing_in_common_pair_by_position():
    assert joined(TABLE[4:], pd.Series(range(8), name="a")).a.tolist() == list(range(8))
    assert joined(TABLE, pd.Series(range(ROWS), index=range(99, 99 + ROWS), name="a")).a.tolist() == list(range(ROWS))


@pytest.mark.parametrize(
    ("table", "other", "id_column", "message"),
    [
        (TABLE, FEATURES[1:], None, r"no row for the 'subject_id' 'S0' \(row 1"),
        (TABLE, FEATURES.replace("S3", "S 3"), "subject_id", "It has 'S 3', which the table lacks"),
        (TABLE, pd.concat([FEATURES, FEATURES[:1]]), None, "repeats 'S0' in --inputs"),
        (TABLE.replace("S1", "S0"), FEATURES, "subject_id", "--id column 'subject_id' repeats 'S0'"),
        (TABLE, FEATURES[["a"]].assign(scan_id=range(50, 62)), "subject_id", "no column 'subject_id'"),
        (TABLE, FEATURES.assign(subject_id=TABLE.index + 50), None, "with --id"),
        (TABLE.assign(scan=TABLE.index), FEATURES[["a"]].assign(scan=TABLE.index + 50), None, "'scan', so .* --id"),
        (TABLE, pd.DataFrame({"Measure:volume": list("abcdefghijkl"), "a": 0.5}), None, "'a', 'b'.* as --id"),
        (TABLE[::-1], FEATURES.a, None, "default index"),
        (TABLE[2:], FEATURES.a[1:-1], None, "no row for the index '11'"),
        (TABLE, FEATURES.a[1:], None, "11 rows but the table has 12"),
        (TABLE, pd.DataFrame({"a": TABLE.truth, "y": sorted(TABLE.y)}), None, "'y' in another order"),
    ],
)
def test_rows_that_cannot_be_paired_are_named(table, other, id_column, message):
    with pytest.raises(UserError, match=message):
        joined(table, other, id_column)


def test_freesurfer_and_pyradiomics_tables(tmp_path):
    ids, truth = TABLE.subject_id, TABLE.truth
    tables = {
        "lh.tsv": {"lh.aparc.thickness": ids, "lh_cuneus": truth, "eTIV": truth + 1e6, "Mean": truth + 1},
        "aseg.txt": {"Measure:volume": ids, "Left-Amygdala": 2 * truth, "eTIV": truth + 1e6, "Mean": truth + 2},
        "radiomics.csv": {
            "Image": ids + ".nii",
            "Case": ids,
            "diagnostics_Versions_Numpy": "1.26.4",
            "diagnostics_Mask-original_VoxelNum": 7 * truth,
            "Reader": "N-A",
            "original_shape_Sphericity": 3 * truth,
        },
    }
    for seed, (name, columns) in enumerate(tables.items()):
        frame = pd.DataFrame(columns).sample(frac=1, random_state=seed)
        frame.to_csv(tmp_path / name, index=False, sep="," if name.endswith("csv") else "\t")
    paths = [str(tmp_path / name) for name in tables]
    data = load_dataset(DataOptions(table=TABLE, inputs=",".join(paths), label="y", id="subject_id"))
    expected = {"lh_cuneus": truth, "eTIV": truth + 1e6, "lh/Mean": truth + 1, "aseg/Mean": truth + 2}
    expected |= {"Left-Amygdala": 2 * truth, "original_shape_Sphericity": 3 * truth}
    assert data.spec.channels == tuple(expected)
    np.testing.assert_array_equal(data.inputs, pd.DataFrame(expected))
    new = load_new_rows(TABLE[[True, False] * 6], paths[::-1], data.spec, id_column="subject_id")
    np.testing.assert_array_equal(new.inputs, data.inputs[::2])
    alone = load_new_rows(None, paths, data.spec, id_column="subject_id")
    np.testing.assert_array_equal(alone.inputs, data.inputs[pd.Index(ids).get_indexer(alone.table[alone.id_column])])


@pytest.mark.parametrize("key", ["subject_id", "ids"])
def test_an_archive_is_joined_on_the_ids_beside_its_array(tmp_path, key):
    order, path = np.random.default_rng(0).permutation(ROWS), tmp_path / "f.npz"
    ids = TABLE.subject_id.to_numpy(str)
    np.savez(path, x=FEATURES[["a", "b"]].to_numpy()[order], y=TABLE.y[order], **{key: ids[order]})
    assert in_table_order(read_array(f"{path}:x"), f"{path}:x", TABLE, None)[:, 0].tolist() == TABLE.truth.tolist()
