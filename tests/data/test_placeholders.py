import numpy as np
import pandas as pd
import pytest

from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset, load_new_rows
from cibp_jax.data.placeholders import feature_ranges, find_placeholders
from cibp_jax.data.scaling import describe_problem, fit_scaling, store
from cibp_jax.errors import UserError

RNG = np.random.default_rng(0)
AGES, NORMAL = RNG.integers(18, 90, 400).astype(float), RNG.normal(size=400)


@pytest.mark.parametrize(
    ("name", "values", "codes"),
    [
        ("age", AGES, [300]),
        ("AgeAtScan", AGES, [200]),
        ("age", AGES, [-1, -1]),
        ("years", AGES, [300] * 5),
        ("x", NORMAL, [-9999]),
        ("x", NORMAL, [888, 999, 999, -8888, -9999]),
        ("x", NORMAL, [99] * 4),
        ("x", NORMAL, [999.9]),
        ("x", NORMAL, [1e30]),
        ("volume", 1e6 + 1e5 * NORMAL, [-999]),
        ("volume", 4000 + 400 * NORMAL, [-1] * 4),
        ("income", np.exp(10 + NORMAL), [-9999]),
        ("sex", AGES % 2, [-9999]),
        ("sex", AGES % 2, [-9] * 9),
        ("rating", AGES % 5, [99] * 9),
        ("rating", AGES % 5, [-9]),
        ("mmse", 30 - AGES % 9, [-1, -4]),
        ("rating", AGES % 5, [1e20]),
        ("thickness", 2.5 + NORMAL / 5, [-1]),
        ("thickness", 2.5 + NORMAL / 5, [99]),
        ("x", NORMAL, [65535]),
        ("x", NORMAL, [255] * 4),
    ],
)
def test_codes_are_found(name, values, codes):
    found = find_placeholders(np.append(values, codes).astype(np.float32), name)
    assert found == sorted(set(np.float32(codes).tolist()))


ORDINARY = {
    "zero-inflated": lambda r: (r.random(300) < 0.2) * r.normal(500, 20, 300),
    "sparse counts": lambda r: (r.random(300) < 0.1) * r.lognormal(3, 2, 300).round(),
    "counts": lambda r: r.negative_binomial(0.3, 0.002, 300),
    "top-coded": lambda r: np.minimum(r.lognormal(5, 1, 300).round(), 999),
    "top-coded ages": lambda r: np.minimum(r.integers(20, 105, 300), 99),
    "saturated": lambda r: np.clip(r.normal(0, 15000, 300).round(), -32768, 32767),
    "floored": lambda r: np.maximum(r.normal(-900, 80, 300).round(), -1000),
    "outliers": lambda r: np.append(r.normal(size=300), r.normal(0, 500, 3)),
    "heavy tails": lambda r: r.standard_cauchy(300).round(),
    "signs": lambda r: r.integers(-1, 2, 300),
    "a scale from -1": lambda r: r.integers(-1, 20, 300),
    "doses": lambda r: r.choice([0, 5, 10, 20, 500], 300),
    "percentages": lambda r: r.choice([0, 1, 2, 97, 98, 99, 100], 300),
    "oxygen": lambda r: r.choice([88, 95, 96, 97, 98, 99], 300),
    "a pile at 100%": lambda r: np.where(r.random(300) < 0.05, 100, (100 * r.beta(1, 20, 300)).round()),
    "a scale with no zero": lambda r: r.choice([-2, -1, 1, 2], 300),
    "changes": lambda r: r.normal(6, 3, 3000).round(),
    "copy numbers": lambda r: r.choice([-2, 0, 1], 300),
    "few rows": lambda r: r.integers(50, 110, 4),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_columns_hold_no_codes(kind):
    assert not any(find_placeholders(ORDINARY[kind](np.random.default_rng(seed)) * 1.0) for seed in range(50))


def test_only_ages_in_years_have_a_range():
    assert not find_placeholders(np.append(AGES, 221), "age_mo") + find_placeholders(np.append(AGES, -2), "age_diff")


def study(**changes):
    table = pd.DataFrame({"y": AGES % 2, "age": AGES, "f1": NORMAL, "f2": AGES + 280})
    for name, code in changes.items():
        table[name] = table[name].astype(type(code) if isinstance(code, str) else float).mask(table.index < 3, code)
    return table


def load(table, inputs="f*", **options):
    return load_dataset(DataOptions(table=table, inputs=inputs, label="y", confounders="age", **options))


@pytest.mark.parametrize("column", ["y", "age", "f1"])
def test_a_code_is_refused_until_it_is_named_or_called_real(column):
    with pytest.raises(UserError, match=f"'{column}' is -9999 in rows 1, 2, 3.*--missing=-9999"):
        load(study(**{column: -9999}))
    with pytest.raises(UserError, match="-9999"):
        load(study(**{column: -9999}), missing=888)
    assert len(load(study(**{column: -9999}), missing="none")) == 400


def test_named_codes_are_missing_in_columns_and_arrays_and_leave_the_callers_data_alone():
    table = study(age=300, f1="refused")
    data = load(table, missing="age=300,refused")
    assert np.isnan(data.confounders[0].values).sum() == 3 and data.missing.sum(0).tolist() == [3, 0]
    array = study(f1=-9999)[["f1", "f2"]].to_numpy(np.float32)
    assert load(study(), array, missing=-9999).missing.sum() == 3 and array.min() == -9999


def test_gaps_get_the_mean_of_the_training_rows_and_a_new_rows_code_is_refused():
    data, train = load(study(f1=np.nan).assign(f3=np.where(np.arange(400) < 100, np.nan, NORMAL))), np.arange(100)
    problem = describe_problem(data, train)
    scaling = fit_scaling(store(data.inputs, data.label, data.confounders, problem), train, problem)
    scaled = scaling.inputs(data.inputs)
    np.testing.assert_allclose(scaling.raw_inputs(scaled)[:3, 0], NORMAL[3:100].mean(), rtol=1e-5)
    assert not scaled[:, 2].any()  # Training never saw a value of it.
    row = study(f1=-9999).assign(f3=0.0)[:1]
    with pytest.raises(UserError, match="-9999"):
        load_new_rows(row, None, data.spec, usual=np.array(feature_ranges(data.inputs)))
    assert np.isnan(load_new_rows(row, None, data.spec, missing=["-9999"]).inputs[0, 0])
