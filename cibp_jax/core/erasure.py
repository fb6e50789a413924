"""Linear erasure of confounders, with the label held fixed."""

import numpy as np

_LABEL_KNOTS = (0.2, 0.4, 0.6, 0.8)


def label_design(y: np.ndarray) -> np.ndarray:
    """Columns that hold the label fixed in a regression: one for each class, or a linear spline of an amount."""
    if np.issubdtype(y.dtype, np.integer):
        return (y[:, None] == np.unique(y)).astype(np.float64)
    y = (y.astype(np.float64) - y.mean()) / (y.std() or 1)
    knots = np.quantile(y, _LABEL_KNOTS) if len(y) >= 50 else np.zeros(0)
    return np.column_stack([np.ones(len(y)), y, np.maximum(y[:, None] - knots, 0)])


def residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """What a regression on `design` leaves of each column. A NaN is left out of the fit, and its residual is 0."""
    known = ~np.isnan(values)
    if known.all():
        return values - design.astype(values.dtype) @ (np.linalg.pinv(design, 1e-8).astype(values.dtype) @ values)
    left = np.zeros(values.shape)
    patterns, pattern_of = np.unique(known, axis=1, return_inverse=True)
    for index, rows in enumerate(patterns.T):
        if rows.any():
            cells = np.ix_(rows, pattern_of.ravel() == index)
            left[cells] = residuals(values[cells], design[rows])
    return left
