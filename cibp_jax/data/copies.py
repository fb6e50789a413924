"""Finding examples that are copies of each other, so that none is tested on a model that saw its twin."""

import hashlib

import numpy as np
import pandas as pd

from cibp_jax.data.readers.arrays import blocks

_LARGEST_SHARE = 0.25  # Of the rows. A larger group could not be dealt into a balanced split.
_SMALL_SHARE, _MANY_PATTERNS = 0.02, 100
_UNLIKELY = 0.01
_SKETCH, _NEIGHBOURS, _NEAR = 8, 8, 0.1


def example_keys(inputs: np.ndarray, stored_as: str = "float32") -> np.ndarray:
    """A 64-bit hash of each example, as the float32 values that a model sees, or as bytes if it is `stored_as` those.

    >>> first, second, third = example_keys(np.array([[1, 2], [1.0, 2.0], [2, 1]]))
    >>> bool(first == second != third)
    True
    """
    digests = bytearray()
    for block in blocks(inputs):
        if stored_as == "uint8" and block.ndim > 2:
            values = np.ascontiguousarray(block, np.uint8)
        else:
            values = np.add(block, 0, dtype=np.float32, order="C", casting="unsafe")  # Turns -0 into 0.
            values[np.isnan(values)] = np.inf  # NaN has many bit patterns.
        for example in values.reshape(len(values), -1):
            digests += hashlib.sha256(example).digest()[:8]
    return np.frombuffer(digests, "<u8")


def join_copies(inputs: np.ndarray, keys: np.ndarray, groups: np.ndarray, drawn: bool) -> np.ndarray:
    """`groups`, merged wherever they share an example.

    In a table of a few discrete columns, different people have equal rows by chance, and a model must see the common
    ones to learn anything. So equal rows count as copies if chance cannot explain them or, when the split is `drawn`,
    if they are so few that keeping them together costs nothing. In a drawn split, so do rows that differ by rounding.
    """
    _, first, pattern, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    repeated = (sizes > 1) & (sizes <= max(2, _LARGEST_SHARE * len(keys)))
    if drawn and inputs.ndim == 2 and inputs.shape[1] >= _SKETCH and len(first) > 2 * _NEIGHBOURS:
        twins = _rounded_twins(inputs, first)[pattern]
        merged = _merge(groups, twins, np.isin(twins, twins[twins != pattern]))
        if np.bincount(merged).max() <= max(_LARGEST_SHARE * len(keys), np.bincount(groups).max()):
            groups = merged
    if not repeated.any():
        return groups
    unlikely = repeated.copy()
    if inputs.ndim == 2:
        unlikely[repeated] = _expected_by_chance(inputs, first[repeated]) < _UNLIKELY
    cheap = repeated & (sizes <= _SMALL_SHARE * len(keys)) & drawn & (len(sizes) >= _MANY_PATTERNS)
    limit = max(_LARGEST_SHARE * len(keys), 2 * np.bincount(groups).max())
    for copied in (unlikely | cheap, unlikely, unlikely & (sizes == 2)):
        merged = _merge(groups, pattern, copied[pattern])
        if np.bincount(merged).max() <= limit:
            return merged
    return groups


def _rounded_twins(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of the distinct `rows`, the position among them of the first that it all but equals, or its own.

    Such a twin is far nearer than a row's other neighbours are, in a random sketch of the standardised columns.
    """
    from scipy.spatial import KDTree

    rng, sketch = np.random.default_rng(0), np.zeros((len(rows), _SKETCH))
    for start in range(0, features.shape[1], 256):
        block = pd.DataFrame(features[rows, start : start + 256], dtype=np.float64)
        sketch += ((block - block.mean()) / block.std()).fillna(0).to_numpy() @ rng.normal(
            size=(block.shape[1], _SKETCH)
        )
    distances, nearest = KDTree(sketch).query(sketch, _NEIGHBOURS + 1, eps=2)
    return np.where(distances <= _NEAR * distances[:, -1:], nearest, len(rows)).min(1)


def _expected_by_chance(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How many rows would equal each of `rows`, if the columns were independent."""
    expected = np.full(len(rows), float(len(features)))
    for column in features.T:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= np.bincount(codes)[codes[rows]] / len(codes)
        if expected.max() < _UNLIKELY:
            break
    return expected


def _merge(groups: np.ndarray, pattern: np.ndarray, copied: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = groups.max() + 1
    links = coo_array(
        (np.ones(copied.sum()), (groups[copied], offset + pattern[copied])), shape=(offset + len(pattern),) * 2
    )
    return pd.factorize(connected_components(links, directed=False)[1][groups])[0]
