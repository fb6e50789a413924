"""Time and memory of the blocked dcor², beside the same sums on SciPy's distance matrices.

python benchmarks/dependence.py [--large]
"""

import argparse
import time
import tracemalloc

import numpy as np
from scipy.spatial.distance import pdist, squareform

from cibp_jax.evaluation.dependence import dcor2


def scipy_dcor2(x, y):
    """The unbiased dcor² from whole matrices, each pair's distance computed once."""
    rows = len(x)
    a, b = pdist(x), pdist(y)
    sums_a, sums_b = squareform(a).sum(axis=1), squareform(b).sum(axis=1)

    def covariance(u, v, sums_u, sums_v):
        return 2 * (u @ v) - 2 * sums_u @ sums_v / (rows - 2) + sums_u.sum() * sums_v.sum() / ((rows - 1) * (rows - 2))

    return covariance(a, b, sums_a, sums_b) / np.sqrt(
        covariance(a, a, sums_a, sums_a) * covariance(b, b, sums_b, sums_b)
    )


def measure(name, function, rows, repeats):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 32))
    y = x[:, :1] + rng.normal(size=(rows, 1))
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = function(x, y)
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    function(x, y)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(f"{name:8} n = {rows:,}, d = 32: dcor² {value:.10f}, {min(seconds):.2f} s, {peak:,.0f} MiB allocated")
    return min(seconds), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="Also run the blocked form on 50,000 rows.")
    flags = parser.parse_args()
    ours, theirs = measure("blocked", dcor2, 8000, 3), measure("SciPy", scipy_dcor2, 8000, 3)
    print(f"{theirs[0] / ours[0]:.1f} times as fast, in 1/{theirs[1] / ours[1]:.0f} of the memory")
    if flags.large:
        measure("blocked", dcor2, 50_000, 1)


if __name__ == "__main__":
    main()
