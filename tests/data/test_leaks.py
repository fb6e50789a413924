import numpy as np
import pandas as pd
import pytest

from cibp_jax.config.data import DataOptions
from cibp_jax.data.columns import read_as_trained
from cibp_jax.data.load import load_dataset
from cibp_jax.data.splits import make_folds
from cibp_jax.errors import UserError

RNG, ROWS = np.random.default_rng(0), np.arange(300)
TABLE = pd.DataFrame(RNG.normal(size=(300, 4))).add_prefix("f").assign(y=ROWS // 3 % 2)
SITES = RNG.choice(list("abcde"), 300)


def study(table, inputs="f*", **flags):
    options = DataOptions(table=table, inputs=inputs, label="y", **flags)
    data = load_dataset(options)
    return data, make_folds(data, options.folds, 0)


def overlap(values, fold):
    train, val, test = (set(values[rows]) for rows in (fold.train, fold.val, fold.tests["test"]))
    return train & test | val & test | train & val


@pytest.mark.parametrize(
    "name", ["patient_id", "PatientID", "Subject", "RID", "PTID", "eid", "lesion_id", "case", "who"]
)
def test_a_forgotten_group_is_refused(name):
    table = TABLE.assign(**{name: [f"P{row // 3:03}" for row in ROWS]})
    with pytest.raises(UserError, match=f"--group={name}, or --group=none"):
        study(table)
    if name != "who":
        with pytest.raises(UserError, match=f"'{name}' of --inputs repeats"):
            study(table[["y"]], table.drop(columns="y"))
    assert len(np.unique(study(table, group="none")[0].groups)) == 300


def test_other_repeating_columns_are_no_group():
    ordinary = {"patient_id": ROWS, "site_id": ROWS % 40, "arm_id": ROWS % 3, "patient_age": ROWS % 60, "note": "x"}
    assert len(study(TABLE.assign(**ordinary, icd=[f"I{row % 45:02}" for row in ROWS]))[0]) == 300


@pytest.mark.parametrize(("name", "spelling"), [("user", "{}"), ("proband", "{}"), ("who", "f{:07x}a")])
def test_a_forgotten_group_may_be_numbers_or_hashes(name, spelling):
    with pytest.raises(UserError, match=f"--group={name}"):
        study(TABLE.assign(**{name: [spelling.format(row // 3) for row in ROWS]}))


def test_what_many_people_share_is_no_group_but_a_family_is():
    table = TABLE.assign(patient_id=ROWS, surgeon_id=ROWS % 29, donor=np.array(["living", "DBD", "DCD"])[ROWS % 3])
    assert len(study(table)[0]) == 300
    with pytest.raises(UserError, match="--group=family_id"):
        study(table.assign(family_id=ROWS // 2))


def test_a_glob_skips_counters_with_gaps_repeats_or_leading_zeros():
    counters = {
        "gap": np.where(ROWS == 4, np.nan, ROWS),
        "twice": 1000 + ROWS.clip(1),
        "tens": 10 * ROWS,
        "blocks": ROWS + 5000 * (ROWS > 150),
        "padded": [f"{row:04}" for row in ROWS],
    }
    for values in counters.values():
        assert study(TABLE.assign(n=values).sample(frac=1, random_state=0), "*")[0].spec.shape == (4,)
    assert "age" in study(TABLE.assign(age=ROWS // 5), "*")[0].spec.channels


def test_true_and_false_are_features_when_saved_as_text():
    data, _ = study(TABLE.assign(flag=["TRUE", "FALSE", None] * 100))
    np.testing.assert_array_equal(data.inputs[:3, -1], [1, 0, np.nan])


def test_a_glob_skips_counters_by_any_name_but_not_counts():
    counters = {"RID": 7 * RNG.permutation(300), "n": RNG.permutation(300), "visit": ROWS // 2, "stamp": ROWS**2}
    counts = {"volume": RNG.choice(10**6, 300, replace=False), "years": np.sort(RNG.integers(18, 80, 300))}
    table = TABLE.assign(**counters, **counts)
    assert study(table, "*")[0].spec.channels == ("f0", "f1", "f2", "f3", "volume", "years")
    assert study(table, "f0,n")[0].spec.channels == ("f0", "n")


@pytest.mark.parametrize("flags", [{}, {"folds": 3}, {"folds": "own"}, {"split": "part"}, {"holdout": "site"}], ids=str)
@pytest.mark.parametrize("shape", [(6,), (5, 5, 1)])
def test_copies_stay_on_one_side(flags, shape):
    original = RNG.integers(200, size=300)
    table = TABLE.assign(own=ROWS % 3, part=np.where(ROWS % 4, "train", "test"), site=SITES)
    _, folds = study(table, RNG.normal(size=(200, *shape))[original], **flags)
    assert not any(overlap(original, fold) for fold in folds)


@pytest.mark.parametrize("columns", [1, 3, 9])
@pytest.mark.parametrize("group", [None, "patient"])
def test_equal_rows_of_a_discrete_table_still_give_a_balanced_split(columns, group):
    table = TABLE.assign(patient=ROWS // 3) if group else TABLE
    _, (fold,) = study(table, RNG.integers(2, size=(300, columns)), group=group)
    assert 190 <= len(fold.train) <= 230 and len(fold.tests["test"]) >= 35


@pytest.mark.parametrize("count", [None, 2])
def test_a_held_out_site_and_its_patients_are_never_trained_or_validated_on(count):
    patients = np.where(ROWS < 60, ROWS // 2, ROWS)  # Most of the first 30 were seen at two sites.
    data, folds = study(TABLE.assign(site=SITES, patient=patients), "*", holdout="site", group="patient", folds=count)
    assert len(folds) == (count or 5) and data.spec.channels == ("f0", "f1", "f2", "f3")
    assert sorted(np.concatenate([fold.tests["test"] for fold in folds])) == ROWS.tolist()
    for fold in folds:
        assert set(SITES[fold.tests["test"]]) == set(fold.name.split(" + "))
        assert not set(SITES[fold.tests["test"]]) & set(SITES[np.append(fold.train, fold.val)])
        assert not overlap(patients, fold)


def test_the_users_own_folds():
    table = TABLE.assign(fold=ROWS // 3 % 11, patient=ROWS // 3)
    data, folds = study(table, folds="fold", group="patient")
    assert [fold.name for fold in folds] == [str(index) for index in range(11)] and "fold" not in data.spec.channels
    assert all((table.fold[fold.tests["test"]] == index).all() for index, fold in enumerate(folds))
    with pytest.raises(UserError, match="patient '0' is in 0 and 1 of the --folds column"):
        study(table.assign(fold=ROWS % 2), folds="fold", group="patient")


def test_an_intersection_has_a_level_for_each_pair():
    table = TABLE.assign(sex=[None, *["f", "M", "m"] * 99, "f", "f"], site=ROWS % 2)
    data, _ = study(table, "*", confounders="sex:site")
    (both,) = data.confounders
    assert [level.lower() for level in both.levels] == ["f:0", "f:1", "m:0", "m:1"] and len(data.spec.channels) == 4
    np.testing.assert_array_equal(both.values[:4], [np.nan, 1, 2, 3])
    np.testing.assert_array_equal(read_as_trained(table[2:4], "sex:site", both.levels)[0].values, [2, 3])
    with pytest.raises(UserError, match="'f0' is an amount"):
        study(table, "f1", confounders="sex:f0")


def test_a_glob_skips_the_label_under_another_coding():
    table = TABLE.assign(
        y=np.array(["ad", "cn", "mci"])[ROWS % 3], code=np.array([2, 0, 1])[ROWS % 3], ill=ROWS % 3 != 1
    )
    assert study(table, "*")[0].spec.channels == ("f0", "f1", "f2", "f3")
    assert "code" in study(table, "f*,code")[0].spec.channels


def test_many_site_codes_and_genotypes_are_categories():
    table = TABLE.assign(SiteID=ROWS % 20, hospital_days=ROWS % 21, gene=np.array(["AA", "Aa", "aa"])[ROWS % 3])
    site, days, gene = study(table, confounders="SiteID,hospital_days,gene")[0].confounders
    assert len(site.levels) == 20 and not days.categorical and gene.levels == ("AA", "Aa", "aa")
    assert read_as_trained(table[2:3], "gene", gene.levels)[0].values.tolist() == [2]
