import numpy as np
import pandas as pd
import pytest

from cibp_jax.config.data import ColumnOptions
from cibp_jax.data.columns import read_as_trained, read_roles, read_variable
from cibp_jax.data.dataset import Variable
from cibp_jax.data.overlap import inseparable, overlap_warnings
from cibp_jax.data.table import read_table
from cibp_jax.errors import UserError


def variable(cells, **options):
    return read_variable(read_table(pd.DataFrame({"z": cells})), "z", ColumnOptions(**options))


def roles(columns, **options):
    return read_roles(read_table(pd.DataFrame(columns)), ColumnOptions(label="y", **options))


def test_case_and_spaces_do_not_make_categories():
    read = roles({"y": [0, 1] * 3, "z": ["Male", " male ", "Male\u200b", "F", None, "n/a"]}, confounders="z")
    assert read.confounders[0].levels == ("F", "Male")
    np.testing.assert_array_equal(read.confounders[0].values, [1, 1, 1, 0, np.nan, np.nan])
    notes = " ".join(read.notes)
    assert "'male'" in notes and "missing in rows 5, 6" in notes and "only one row of 'F'" in notes


@pytest.mark.parametrize(
    ("cells", "options", "levels"),
    [
        ([10, 2, 1] * 4, {}, ("1", "2", "10")),
        ([10.0, 2.0, np.nan] * 4, {}, ("2", "10")),
        ([1.5, 3.0] * 4, {}, ("1.5", "3")),
        ([10, 2, 1] * 4, {"continuous": "z"}, None),
        ([45, 61, 38], {}, None),
        (list(range(50)) * 2, {}, None),
        (list(range(50)) * 2, {"categorical": "z"}, tuple(map(str, range(50)))),
        ([f"{site:02d}" for site in range(50)] * 2, {}, tuple(f"{site:02d}" for site in range(50))),
        ([True, False], {}, ("False", "True")),
        (pd.array([1, None, 2], dtype="Int64"), {}, ("1", "2")),
        (pd.Categorical([5, 7, 9]), {}, ("5", "7", "9")),
        (["None", "low", "None"], {}, ("low", "None")),
    ],
)
def test_which_columns_are_categories(cells, options, levels):
    assert variable(cells, **options).levels == levels


def test_dates_count_in_years():
    dates = pd.date_range("2000-01-01", periods=12, freq="YS")
    for cells in (dates, dates.strftime("%Y-%m-%d"), dates.strftime("%Y/%m/%d")):
        np.testing.assert_allclose(variable(cells).values, np.arange(2000, 2012), atol=0.005)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([*range(20, 50), ">89"], {}, "'>89' in row 31"),
        ([20, 30, 41, 52, 63, ">89"], {}, "'>89' in row 6"),
        ([f"{age} years" for age in range(20, 50)] * 2, {}, "'20 years' in rows 1, 31"),
        ([f"2020-{month}-01" for month in range(10, 22)], {}, "'2020-13-01' in row 4"),
        ([f"{day:02d}/02/2024" for day in range(1, 13)], {}, "'01/02/2024' in row 1, which may have its day"),
        (["a", "b"], {"continuous": "z"}, "'a' in row 1"),
        ([1.5, 2.5, np.inf], {}, "infinite in row 3"),
        ([np.nan, np.nan], {}, "is empty"),
        ([f"subject-{row}" for row in range(30)], {}, "like an ID"),
        (range(1001), {"categorical": "z"}, "The limit is 1,000"),
        ([1, 2], {"categorical": "z", "continuous": "z"}, "in both"),
        ([1, 2], {"categorical": "zz"}, "--categorical column 'zz'. Did you mean 'z'"),
    ],
)
def test_unreadable_columns_are_refused(cells, options, message):
    with pytest.raises(UserError, match=message):
        variable(cells, **options)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": ["a", "", "b", None]}, {}, "'y' is missing in rows 2, 4"),
        ({"y": ["a", "A"]}, {}, "same in every row"),
        ({"y": [0, 1]}, {"confounders": "y"}, "cannot be separated"),
        ({"y": [0, 1], "z": [0, 1]}, {"confounders": "z,Z"}, "more than once"),
        ({"y": [0, 1], "id": ["a", None]}, {"group": "id"}, "'id' is missing in row 2"),
    ],
)
def test_unusable_roles_are_refused(columns, options, message):
    with pytest.raises(UserError, match=message):
        roles(columns, **options)


def test_ids_that_differ_in_leading_zeros_are_different_groups():
    assert roles({"y": [0, 1, 0, 1], "id": ["007", "7", "07", "007 "]}, group="id").groups.tolist() == [0, 1, 2, 0]


def test_new_rows_get_the_codes_of_training():
    read, notes = read_as_trained(
        read_table(pd.DataFrame({"z": ["oslo", "Rome", "1", None]})), "z", ("01", "B", "Oslo")
    )
    np.testing.assert_array_equal(read.values, [2, np.nan, 0, np.nan])
    assert "never saw 'Rome' in 'z' (row 2)" in notes[0] and "missing in row 4" in notes[1]


def codes(values):
    return Variable("codes", np.array(values, float), tuple("abcd"))


def amounts(values):
    return Variable("amounts", np.array(values, float))


@pytest.mark.parametrize(
    ("label", "confounder", "reason"),
    [
        (codes([0, 0, 1, 1]), codes([1, 1, 0, np.nan]), "equals the label"),
        (amounts([1, 2, 3, 4]), amounts([-1, -4, -9, -16]), "equals the label"),
        (codes([0, 0, 1, 1]), codes([0, 1, 2, 3]), "do not overlap"),
        (codes([0, 0, 1, 1]), amounts([20, 30, 31, 70]), "do not overlap"),
        (amounts([20, 30, 31, 70]), codes([0, 0, 1, 1]), "do not overlap"),
        (codes([0, 1, 2, 3]), codes([0, 0, 1, 1]), "never varies within a class"),
        (codes([0, 0, 1, 1]), codes([0, 1, 0, 1]), None),
        (codes([0, 0, 1, 1]), amounts([20, 35, 31, 70]), None),
        (codes([0, 0, 1, 1]), amounts([5, 5, 5, 5]), None),
        (codes([0, 0, 1, 1]), amounts([np.nan] * 4), None),
        (amounts([1, 2, 3, 4]), amounts([1, 3, 2, 4]), None),
    ],
)
def test_inseparable_confounders(label, confounder, reason):
    statement = inseparable(label, confounder)
    assert statement is None if reason is None else ("cannot be separated" in statement and reason in statement)


def test_little_overlap_and_redundant_confounders_are_warned_of():
    label, age = codes([0] * 50 + [1] * 50), np.r_[0:50, 48:98]
    warnings = overlap_warnings(label, [amounts(age), amounts(12 * age)])
    assert "Only 4.0% of the rows" in warnings[0] and "redundant" in warnings[-1]
