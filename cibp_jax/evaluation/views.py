"""Pictures of what a model looks at, and of how its features are laid out."""

from typing import Any

import numpy as np

from cibp_jax.evaluation.conditioning import principal_components
from cibp_jax.evaluation.strata import as_matrix


def saliency_map(gradients: np.ndarray) -> np.ndarray:
    """The mean size of (rows, *shape) input gradients, in the shape of one input, as shares that sum to 1 (or all 0).

    Each example's gradient is scaled to the same total first, so that a few steep ones do not drown the rest.
    """
    size = np.abs(np.asarray(gradients, np.float64))
    sums = size.reshape(len(size), -1).sum(axis=1)
    total = np.tensordot(1 / sums[sums > 0], size[sums > 0], 1)
    return total / (total.sum() or 1)


def weighted_by_variation(saliency: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """`saliency` times how much each input varies from row to row, relative to its channel, again as shares.

    A network can be sensitive to pixels that never change, such as background. Those move no prediction.
    """
    inputs = np.asarray(inputs, np.float64)
    of_channel = inputs.reshape(-1, inputs.shape[-1]).std(axis=0)
    weighted = saliency * inputs.std(axis=0) / np.where(of_channel > 0, of_channel, 1)
    return weighted / (weighted.sum() or 1)


def tsne(features: Any, seed: int = 0) -> np.ndarray:
    """(rows, 2) coordinates. Takes about a second for each 400 rows, so pass a sample."""
    from sklearn.manifold import TSNE

    components = principal_components(as_matrix(features), 30)
    if components.shape[1] < 2 or len(components) < 5:  # There is nothing to unfold.
        return np.pad(components[:, :2], ((0, 0), (0, max(0, 2 - components.shape[1]))))
    perplexity = min(30, (len(components) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=seed).fit_transform(components)
