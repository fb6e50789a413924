"""A voxel-wise comparison of two groups of volumes, by permutation."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cibp_jax.errors import import_extra

_FWHM_IN_SIGMAS = 2.355
_INSIDE = 0.1  # Voxels whose mean is below this share of the brightest are background.


class GroupMap(NamedTuple):
    t: np.ndarray  # Positive where the second group is brighter. 0 outside the mask.
    significant: np.ndarray  # At a family-wise error rate of 5%, two-sided.
    mask: np.ndarray


def group_map(
    volumes: np.ndarray, second: np.ndarray, covariates: np.ndarray, fwhm_voxels: float, permutations: int
) -> GroupMap:
    """Fits a linear model to each voxel of (rows, x, y, z) smoothed `volumes`, and corrects by the largest t."""
    permuted_ols = import_extra("nilearn.mass_univariate", "neuro").permuted_ols
    smooth = ndimage.gaussian_filter(volumes.astype(np.float32), fwhm_voxels / _FWHM_IN_SIGMAS, axes=(1, 2, 3))
    mean = smooth.mean(axis=0)
    mask = mean > _INSIDE * mean.max()
    fitted = permuted_ols(
        second[:, None].astype(float),
        smooth[:, mask].astype(float),
        covariates,
        n_perm=permutations,
        random_state=0,
        output_type="dict",
    )
    t, significant = np.zeros(mask.shape), np.zeros(mask.shape, bool)
    t[mask], significant[mask] = fitted["t"][0], fitted["logp_max_t"][0] > -np.log10(0.05)
    return GroupMap(t, significant, mask)
