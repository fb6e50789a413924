import numpy as np
import pandas as pd
import pytest

from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset


def load(table):
    return load_dataset(DataOptions(table=table.assign(y=np.arange(len(table)) % 2), inputs="*", label="y"))


@pytest.mark.parametrize("columns", [10, 300])
def test_rows_that_differ_by_rounding_are_one_group_and_no_others_are(columns):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, columns))).add_prefix("f")
    assert len(np.unique(load(rows).groups)) == 200
    groups = load(pd.concat([rows, rows[:50].round(2)], ignore_index=True)).groups
    assert len(np.unique(groups)) == 200 and np.array_equal(groups[:50], groups[200:])


@pytest.mark.parametrize("spell", [lambda dates: dates, lambda dates: dates.strftime("%Y-%m-%d")])
def test_a_glob_leaves_out_dates(spell):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    assert load(table.assign(seen=spell(pd.date_range("2020-01-13", periods=40, freq="9D")))).spec.channels == (
        "a",
        "b",
    )
