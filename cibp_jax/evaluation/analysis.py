"""What an analysis leaves for the report to draw."""

from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]  # Numbers or fixed-width text, never objects.


class Analysis[T](NamedTuple):
    metrics: T  # Goes into metrics.json.
    arrays: Arrays  # Goes into analysis/METHOD.KIND.npz.
