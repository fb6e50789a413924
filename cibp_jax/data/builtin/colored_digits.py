"""The 1,797 handwritten 8×8 digits that come with scikit-learn, coloured."""

import numpy as np

from cibp_jax.config.data import DataOptions
from cibp_jax.data.builtin.coloring import Parameters, color_digits
from cibp_jax.data.builtin.source import Source


def load(options: DataOptions, parameters: Parameters) -> Source:
    from sklearn.datasets import load_digits

    bunch = load_digits()
    grey = np.round(bunch.images * 255 / 16).astype(np.uint8)
    # Dealing the shuffled rows of each digit in turn gives a stratified split of 70, 15 and 15%.
    order = np.lexsort((np.random.default_rng(options.data_seed).random(len(grey)), bunch.target))
    split = np.empty(len(grey), "U5")
    split[order] = np.resize(np.repeat(["train", "val", "test"], [14, 3, 3]), len(grey))
    return color_digits(grey, bunch.target, split, parameters, options.data_seed)
