import jax
import numpy as np
import pytest

from cibp_jax.core.distance import distance_correlation, distances
from cibp_jax.evaluation.dependence import dcor2


@jax.jit
def penalty(a, b, strata, known):
    return distance_correlation(distances(a), distances(b), strata, known)


def pair():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(32, 3))
    return a, a[:, :1] ** 2 + 0.3 * rng.normal(size=(32, 1))


def test_it_is_the_unbiased_estimate_on_the_known_rows():
    (a, b), known = pair(), np.arange(32) % 4 > 0
    assert penalty(a, b, np.zeros(32, int), known * 1.0) == pytest.approx(dcor2(a[known], b[known]), abs=1e-4)


def test_strata_are_not_compared_with_each_other():
    a, b = (np.vstack([side[:15], side[:15] + 9, side[:2] - 9]) for side in pair())
    strata = np.repeat([0, 1, 2], [15, 15, 2])
    assert penalty(a, b, strata, np.ones(32)) == pytest.approx(dcor2(a[:15], b[:15]), abs=1e-3)


@pytest.mark.parametrize("constant", [0, 1])
def test_a_constant_side_gives_zero_and_a_finite_gradient(constant):
    sides = [side * (index != constant) + 1 for index, side in enumerate(pair())]
    value, gradient = jax.jit(jax.value_and_grad(penalty))(*sides, np.zeros(32, int), np.ones(32))
    assert abs(value) < 1e-3 and np.isfinite(gradient).all()
