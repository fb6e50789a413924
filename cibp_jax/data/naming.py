"""How messages name rows, columns and shapes."""

from collections.abc import Iterable

import numpy as np

SHOWN = 5


def name_some(names: Iterable[object]) -> str:
    """`'a', 'b', 'c'`, cut short when there are many."""
    return _shorten([repr(str(name)) for name in names])


def name_rows(rows: Iterable[int] | np.ndarray) -> str:
    """Zero-based positions as people count them: the first row below the header is row 1."""
    numbers = [str(row + 1) for row in rows]
    return f"{'row' if len(numbers) == 1 else 'rows'} {_shorten(numbers)}"


def name_shape(shape: Iterable[object]) -> str:
    return "×".join(map(str, shape))


def _shorten(items: list[str]) -> str:
    rest = f" and {len(items) - SHOWN:,} more" if len(items) > SHOWN else ""
    return ", ".join(items[:SHOWN]) + rest
