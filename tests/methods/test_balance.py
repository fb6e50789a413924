import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from cibp_jax.data.dataset import Dataset, InputSpec, Variable
from cibp_jax.data.scaling import describe_problem, fit_scaling, store
from cibp_jax.engine.rows import FoldRows
from cibp_jax.nets.metadata_norm import batch_slopes
from cibp_jax.protocol import Batch
from cibp_jax.statistics.linear_fit import fit_linear
from cibp_jax.training import input_transforms as input_eraser
from cibp_jax.training.criteria import BalancedLoss
from cibp_jax.training.penalties import dependence
from cibp_jax.training.propensity import balanced_weights

ROWS = 3000


def variable(name, values):
    """Floats are amounts, and integers are codes."""
    levels = None if values.dtype.kind == "f" else tuple(map(str, range(values.max() + 1)))
    return Variable(name, values.astype(float), levels)


def rows_of(y, c, x=None, missing=0.0):
    x = np.zeros((len(y), 1), np.float32) if x is None else x.astype(np.float32)
    confounder, index = variable("c", c), np.arange(len(y))
    confounder.values[: round(missing * len(y))] = np.nan
    dataset = Dataset(x, InputSpec("array", x.shape[1:], "float32"), None, variable("y", y), (confounder,), (), index)
    problem = describe_problem(dataset, index)
    stored = store(x, dataset.label, dataset.confounders, problem)
    return FoldRows(dataset, stored, fit_scaling(stored, index, problem), index), problem


def confounded(label_amounts, confounder_amounts, association=0.8, rows=ROWS):
    rng = np.random.default_rng(0)
    y = rng.normal(size=rows) if label_amounts else rng.integers(3, size=rows)
    c = association * y + rng.normal(size=rows)
    return y, c if confounder_amounts else np.digitize(c, np.quantile(c, np.arange(1, 8) / 8))


def correlation(a, b, weights=None):
    covariance = np.cov(a, b, aweights=weights)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@pytest.mark.parametrize("label_amounts", [False, True])
@pytest.mark.parametrize("confounder_amounts", [False, True])
def test_weights_undo_the_association(label_amounts, confounder_amounts):
    y, c = confounded(label_amounts, confounder_amounts)
    weights, known = balanced_weights(*rows_of(y, c, missing=0.2)), slice(ROWS // 5, None)
    assert correlation(y, c) > 0.5 and abs(correlation(y[known], c[known], weights[known])) < 0.12
    assert weights.mean() == pytest.approx(1) and np.average(y, weights=weights) == pytest.approx(y.mean(), abs=0.03)


def test_in_a_two_by_two_table_they_are_the_inverse_shares():
    y, c = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [900, 100, 100, 900], axis=1)
    np.testing.assert_allclose(balanced_weights(*rows_of(y, c)), np.where(y == c, 5 / 9, 5), rtol=0.05)


def test_many_levels_that_say_nothing_nearly_always_get_even_weights():
    rng = np.random.default_rng(0)
    spreads = [balanced_weights(*rows_of(*rng.integers([[2], [40]], size=(2, 400)))).std() for _ in range(10)]
    assert np.sum(np.array(spreads) > 0.01) <= 1


def test_the_criterion_prefers_the_scores_that_ignore_the_confounder():
    y, c = confounded(True, True)
    rows, problem = rows_of(y, c)
    signal = rows.y + np.random.default_rng(1).normal(size=ROWS)
    honest, shortcut = signal / 2, (signal + 0.8 * c) / 2.64  # The best linear scores, without c and with it.
    assert np.mean((shortcut - rows.y) ** 2) < np.mean((honest - rows.y) ** 2)
    found = [BalancedLoss.of(rows, problem)(scores[:, None]) for scores in (honest, shortcut)]
    assert found[0]["criterion"] < found[1]["criterion"] and found[0]["reliance"] < 0.1 * found[1]["reliance"]


@pytest.mark.parametrize(("association", "erased"), [(0.8, True), (0.0, False)])
def test_inputs_lose_only_a_confounder_that_goes_with_the_label(association, erased):
    y, c = confounded(False, True, association)
    rows, problem = rows_of(y, c, np.random.default_rng(1).normal(size=(ROWS, 6)) + np.outer(c, 3 * np.eye(6)[2]))
    after = input_eraser.apply(input_eraser.fit(rows, problem), rows.inputs())
    assert (after[:, 2].std() < 0.1) == erased


def test_the_linear_fits_are_scikit_learns():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(200, 4)) + 3, rng.random(200)
    y = x[:, 0] + rng.normal(size=200)
    classes = np.digitize(y, [2.5, 3.5])
    kernel, bias = fit_linear(x, y, 1, weights, 4)
    np.testing.assert_allclose((x @ kernel + bias)[:, 0], Ridge(2).fit(x, y, weights).predict(x), atol=1e-6)
    kernel, bias = fit_linear(x, classes, 3, weights, 4)
    expected = LogisticRegression(alpha=4, tol=1e-8).fit(x, classes, weights)
    np.testing.assert_allclose(kernel.T, expected.coef_, atol=5e-3)


def test_the_penalty_averages_zero_in_batches_of_sixteen_unless_there_is_dependence():
    rows, problem = rows_of(*confounded(False, True, rows=16 * 300))
    noise = np.random.default_rng(1).normal(size=(len(rows), 3)) + rows.y[:, None]
    batches = Batch(None, *(each.reshape(300, 16, *each.shape[1:]) for each in (rows.y, rows.c, rows.c_known)))
    penalties = jax.jit(jax.vmap(lambda values, batch: dependence(values, values, batch, problem)))
    free, dependent = (penalties(each.reshape(300, 16, 3), batches) for each in (noise, noise + rows.c * [4, 0, 0]))
    for name in free:
        assert abs(free[name].mean()) < 0.04 and dependent[name].mean() > 0.4


def test_mdns_slopes_on_all_rows_are_those_of_the_full_regression():
    y, c = confounded(True, True, rows=200)
    activations = np.random.default_rng(1).normal(size=(200, 3)) + np.outer(c, [1, 2, 3]) + y[:, None]
    unexplained = (c - np.polyval(np.polyfit(y, c, 1), y))[:, None]
    found = batch_slopes(activations, unexplained, 1 / unexplained.var(keepdims=True), None)
    np.testing.assert_allclose(found, np.linalg.lstsq(np.column_stack([c, y, y**0]), activations)[0][:1], atol=1e-4)


def test_the_penalty_holds_a_continuous_label_fixed_even_where_its_effect_bends():
    rng = np.random.default_rng(0)
    y = rng.normal(size=256)
    rows, problem = rows_of(y, np.abs(y) + 0.2 * rng.normal(size=256), missing=0.1)
    honest = np.cos(y)[:, None] + 0.1 * rng.normal(size=(256, 1))
    penalty = jax.jit(lambda values: dependence(values, values, Batch(None, rows.y, rows.c, rows.c_known), problem))
    assert max(penalty(honest).values()) < 0.03 and min(penalty(honest + rows.c).values()) > 0.5
