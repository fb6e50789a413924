"""Tells whole numbers that are codes, such as sites, from amounts, such as years of age, by their effect on features.

The features follow an amount smoothly. From one code to the next they jump.
"""

import numpy as np
from scipy.special import chdtrc, fdtrc

from cibp_jax.statistics.erasure import contrasts, given_label, label_design, label_freedom, reduced_svd

_SIGNIFICANCE = 1e-4
_MOST_AXES = 256


def act_as_codes(values: np.ndarray, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the means of `x` at each of `values` depart from a smooth curve: a test of lack of fit.

    Args:
        values: (rows,) whole numbers, NaN where missing.
        x: (rows, width) standardised features.
        y: (rows,) integer classes or float amounts, which are held fixed.
        groups: (rows,) integers. The rows of a group that share a value and a label count once.

    >>> rng = np.random.default_rng(0)
    >>> values, noise = rng.integers(20, size=500), rng.normal(size=(500, 4))
    >>> rest = np.zeros(500, int), np.arange(500)
    >>> act_as_codes(values, noise + rng.normal(size=(20, 4))[values], *rest)
    True
    >>> act_as_codes(values, noise + np.sqrt(values)[:, None], *rest)
    False
    """
    known = ~np.isnan(values)
    keys = np.column_stack([groups, values, y])[known]
    _, first, unit, sizes = np.unique(keys, axis=0, return_index=True, return_inverse=True, return_counts=True)
    means = np.zeros((len(first), x.shape[1]))
    np.add.at(means, unit, x[known] / sizes[unit, None])
    values, y = values[known][first].astype(np.float64), y[known][first]

    trend, curve = contrasts(values[:, None], y), contrasts(label_design(values), y)
    levels = contrasts(values[:, None] == np.unique(values), y)
    jumps, spare = levels.shape[1] - curve.shape[1], len(values) - label_freedom(y) - levels.shape[1]
    if jumps < 1 or spare < 2:
        return False
    left = given_label(means, y)
    # Principal axes show an effect on many features, and single features an effect on few.
    axes = reduced_svd(left, np.linalg.norm(means))[0][:, : min(_MOST_AXES, len(values) // 2)]
    if not axes.size:
        return False
    lengths = np.linalg.norm(left, axis=0)
    columns = np.column_stack([axes, left[:, lengths > 1e-9] / lengths[lengths > 1e-9]])
    straight, smooth, between = (((basis.T @ columns) ** 2).sum(0) for basis in (trend, curve, levels))
    rough = np.maximum(between - smooth, 1e-12) / jumps
    p_values = fdtrc(jumps, spare, rough / (np.maximum(1 - between, 1e-9) / spare))
    pooled = chdtrc(2 * axes.shape[1], -2 * np.log(p_values[: axes.shape[1]] + 1e-300).sum())  # Fisher's method.
    if min(pooled, p_values.min() * len(p_values)) > _SIGNIFICANCE:
        return False
    # Patients with several rows each, and no `groups`, make jumps too. A trend far above those marks an amount,
    # unless the values count up from 0 or 1, as sites listed by maker would.
    return bool(values.min() <= 1 or fdtrc(1, jumps, straight / rough).min() * len(rough) > _SIGNIFICANCE)
