import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.statistics.erasure import Eraser, fit_leace
from cibp_jax.statistics.erasure_search import Search


def planted(seed, rows=600, width=40):
    """Noise with the label along axis 0, and a binary confounder that agrees with the label in 85% of rows."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    x = rng.normal(size=(rows, width))
    x[:, 0] += 2 * y
    return rng, x, y, (y ^ (rng.random(rows) < 0.15)).astype(float)[:, None]


def search(x, c, y, groups=None):
    return Search(x, c, y, np.arange(len(x)) if groups is None else groups)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000), st.integers(4, 60), st.integers(1, 3), st.booleans())
def test_no_regression_finds_the_confounder_afterwards(seed, width, columns, amounts):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=40) if amounts else rng.integers(3, size=40)
    c = rng.normal(size=(40, columns)) + y[:, None]
    x = rng.normal(size=(40, width)) + c @ rng.normal(size=(columns, width))
    eraser = fit_leace(x, c, y)
    label = np.column_stack([np.ones(40), y]) if amounts else np.eye(3)[y]
    slopes = np.linalg.lstsq(np.hstack([c, label]), eraser(x))[0][:columns]
    np.testing.assert_allclose(slopes, 0, atol=1e-8)
    np.testing.assert_allclose(eraser(eraser(x)), eraser(x), atol=1e-7)


def test_without_a_label_it_is_the_closed_form_of_the_paper():
    rng = np.random.default_rng(0)
    c = rng.normal(size=(200, 2))
    x = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5)) + c @ rng.normal(size=(2, 5))
    covariance = np.cov(np.hstack([x, c]).T)
    values, vectors = np.linalg.eigh(covariance[:5, :5])
    whiten = vectors / np.sqrt(values) @ vectors.T
    crossed = whiten @ covariance[:5, 5:]
    expected = x - (x - x.mean(0)) @ (np.linalg.inv(whiten) @ crossed @ np.linalg.pinv(crossed) @ whiten).T
    np.testing.assert_allclose(fit_leace(x, c)(x), expected, atol=1e-8)


def test_holding_the_label_fixed_keeps_its_signal():
    _, x, y, c = planted(0, rows=4000, width=4)
    x[:, 1] += 3 * c[:, 0]

    def separation(erased):
        return erased[y == 1, 0].mean() - erased[y == 0, 0].mean()

    assert separation(fit_leace(x, c, y)(x)) == pytest.approx(2, abs=0.15)
    assert separation(fit_leace(x, c)(x)) < 1.2


def test_rows_with_a_missing_confounder_do_not_hide_it():
    rng, x, y, c = planted(1, rows=3000, width=4)
    x[:, 1] += 3 * c[:, 0]
    erased = fit_leace(x, np.where(rng.random(c.shape) < 0.4, np.nan, c), y)(x)
    assert np.abs(np.linalg.lstsq(np.column_stack([c, np.eye(2)[y]]), erased)[0][0]).max() < 0.15


def test_a_confounder_that_is_constant_or_the_label_erases_nothing():
    _, x, y, _ = planted(2)
    assert len(fit_leace(x, np.column_stack([np.full(len(y), 0.1), y]), y).patterns) == 0


def test_padding_keeps_the_map():
    _, x, y, c = planted(3)
    eraser = fit_leace(x, c, y)
    np.testing.assert_allclose(eraser.padded(5)(x), eraser(x), atol=1e-4)
    np.testing.assert_array_equal(Eraser.identity(40, 3)(x), x)


def test_under_jit_it_asks_for_full_precision():
    products = jax.make_jaxpr(Eraser.identity(4, 2))(np.zeros((3, 4), np.float32)).eqns
    precisions = [each.params["precision"] for each in products if each.primitive.name == "dot_general"]
    assert precisions == [(jax.lax.Precision.HIGHEST,) * 2] * 2


def test_sites_that_fill_every_direction_leave_half_of_them():
    rng, x, y, _ = planted(7, rows=2000, width=10)
    site = rng.integers(30, size=2000)
    x, c = x + rng.normal(size=(30, 10))[site], np.eye(30)[site]
    found = search(x, c, y)
    for eraser in (fit_leace(x, c, y), found.eraser(found.shifts())):
        assert np.linalg.matrix_rank(eraser(x) - x.mean(0), 1e-6) == 5


def test_shrinking_leaves_less_of_the_confounder_on_the_signal():
    exact, shrunk = [], []
    for seed in range(8):
        _, x, y, c = planted(seed)
        x[:, 1:] *= 0.1
        x[:, 1] += 2 * c[:, 0]
        found = search(x, c, y)
        for leaks, eraser in ((exact, fit_leace(x, c, y)), (shrunk, found.eraser(found.shifts()))):
            leaks.append(abs((eraser(2 * np.eye(40)[1]) - eraser(np.zeros(40)))[0]))
    assert np.mean(shrunk) < np.mean(exact) / 4


@pytest.mark.parametrize("repeats", [1, 5])
def test_a_confounder_that_leaves_no_trace_rarely_gives_a_pattern(repeats):
    found = 0
    for seed in range(20):
        _, x, y, c = planted(seed, rows=300, width=10)
        nothing = search(*(np.repeat(each, repeats, 0) for each in (x, c, y, np.arange(300))))
        found += len(nothing.shifts())
    assert found <= 3


@pytest.mark.parametrize(("axis", "kept"), [(0, 0), (1, 1)])
def test_a_pattern_that_is_the_labels_own_is_not_affordable(axis, kept):
    _, x, y, c = planted(5)
    x[:, axis] += 2 * c[:, 0]
    found = search(x, c, y)
    assert len(found.shifts()) == 1
    assert len(found.affordable(found.shifts(), 0.25)) == kept
