"""Whether one method's runs differ from those of the others."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from cibp_jax.evaluation.independence import holm


def against(reference: str, samples: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Welch's two-sided p-value of each other sample against `reference`, corrected by Holm's rule.

    NaN where there is nothing to test: a sample of one, or no spread in either.
    """
    found = {name: _welch(samples[reference], values) for name, values in samples.items() if name != reference}
    tested = [name for name, p in found.items() if np.isfinite(p)]
    return found | dict(zip(tested, map(float, holm([found[name] for name in tested])), strict=True))


def _welch(first: Sequence[float], second: Sequence[float]) -> float:
    if min(len(first), len(second)) < 2 or np.ptp(first) == np.ptp(second) == 0:
        return np.nan
    moments = [value for sample in (first, second) for value in (np.mean(sample), spread(sample), len(sample))]
    return float(stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue)


def spread(sample: Sequence[float]) -> float:
    """The standard deviation, or NaN for a sample of one."""
    return float(np.std(sample, ddof=1)) if len(sample) > 1 else np.nan
