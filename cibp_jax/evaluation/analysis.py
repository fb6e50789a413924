"""What an analysis leaves for the report to draw."""

from typing import Any, NamedTuple

import numpy as np


class Analysis(NamedTuple):
    metrics: dict[str, Any]  # Goes into metrics.json.
    arrays: dict[str, np.ndarray]  # Numbers or fixed-width text, never objects.
