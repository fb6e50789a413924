"""Statistics written straight from their definitions, with whole matrices, to test the package's against."""

import numpy as np
from scipy.spatial.distance import pdist, squareform


def distance_correlation_squared(x, y, unbiased=True):
    """Székely, Rizzo and Bakirov (2007), or with U-centring Székely and Rizzo (2014)."""
    a, b = (_centred(squareform(pdist(np.reshape(each, (len(each), -1)))), unbiased) for each in (x, y))
    return np.vdot(a, b) / np.sqrt(np.vdot(a, a) * np.vdot(b, b))


def _centred(distances, unbiased):
    n, sums = len(distances), distances.sum(0)
    if not unbiased:
        return distances - sums / n - sums[:, None] / n + sums.sum() / n**2
    return (distances - (sums + sums[:, None]) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))) * (1 - np.eye(n))
