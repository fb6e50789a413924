"""`dfr` and `group_dro`."""

import jax
import numpy as np
import pandas as pd
import pytest

from cibp_jax.config.settings import Settings
from cibp_jax.methods import build_method
from cibp_jax.protocol import Held
from cibp_jax.training.worst_cells import Cells, cell_count, cell_sampler
from tests.engine import tiny
from tests.methods.test_balance import confounded, rows_of


def table(seed, rows, agreement):
    """Blind to the site, accuracy is at most 0.84. The best rule for 95% agreement gets 0.34 where they disagree."""
    rng = np.random.default_rng(seed)
    y = rng.choice([-1, 1], rows)
    site = np.where(rng.random(rows) < agreement, y, -y)
    return pd.DataFrame(
        {"y": y, "site": site, "x0": y + rng.normal(size=rows), "x1": site + 0.2 * rng.normal(size=rows)}
    )


@pytest.mark.parametrize("method", ["dfr", "group_dro"])
def test_it_holds_up_where_the_site_disagrees_with_the_label(method):
    keywords = {"inputs": "x0,x1", "confounders": "site", "widths": 16, "learning_rate": 0.01, "batch_size": 32}
    model = tiny.train(table=table(0, 6000, 0.95), method=method, steps=200, validate_every=100, **keywords)
    fresh = table(1, 2000, 0)
    assert np.mean(model.predict(fresh)["prediction"].astype(int) == fresh["y"]) > 0.68


@pytest.mark.parametrize("label_amounts", [False, True])
@pytest.mark.parametrize("confounder_amounts", [False, True])
def test_the_cells_are_those_of_pandas_and_are_drawn_equally(label_amounts, confounder_amounts):
    rows, problem = rows_of(*confounded(label_amounts, confounder_amounts), missing=0.1)
    table = pd.DataFrame({"y": rows.label.values, "c": rows.confounders[0].values})
    for name, amounts in (("y", label_amounts), ("c", confounder_amounts)):
        table[name] = pd.qcut(table[name], 3, labels=False) if amounts else table[name]
    expected, found = table.groupby(["y", "c"], dropna=False).ngroup(), Cells.of(rows).numbers(rows, problem)
    assert len(set(zip(expected, found, strict=True))) == len(set(expected)) == len(set(found))
    assert found.max() < cell_count(problem)
    chances = cell_sampler(problem).prepare(Held(rows, rows, 0, {})).weights["task"]
    np.testing.assert_allclose(np.bincount(expected, chances), 1 / len(set(expected)))


def test_dfr_is_not_validated_on_the_rows_that_it_was_refitted_to():
    """With more features than rows, the refitted layer knows pure noise by heart."""
    rng = np.random.default_rng(0)
    rows, problem = rows_of(*rng.integers(2, size=(2, 60)), rng.normal(size=(60, 80)))
    method, held = build_method("dfr", Settings(widths=128), problem), Held(rows, rows, 0, {})
    model = jax.jit(method.init)(jax.random.key(0), {}).model
    refitted = rows.map(method.apply, method.finalize(model, held, {"lam": 0.1}))["scores"].argmax(1)
    assert np.mean(refitted == rows.y) > 0.95 and method.validate(model, held, {"lam": 0.1})["accuracy"] < 0.7
