"""Runs a function of a model over any number of rows, in blocks of one shape."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np

from cibp_jax.core.backend import full_precision, outer_jit
from cibp_jax.data.dataset import Dataset, Variable
from cibp_jax.data.scaling import Scaling, Stored
from cibp_jax.protocol import Batch, Outputs, Rows, Tree

_BLOCK_VALUES = 2**20
_HOST_BLOCK_VALUES = 2**17  # Their temporary copies stay in the cache.
_KEPT_BYTES = 2**27


def padded_blocks(arrays: Tree, example_size: int, rows: np.ndarray | None = None) -> Iterator[Tree]:
    """`rows` of `arrays` in equal blocks. The last is padded with its final row, so that one compilation serves."""
    rows = np.arange(len(jax.tree.leaves(arrays)[0])) if rows is None else rows
    size = 2 ** int(np.clip(math.log2(_BLOCK_VALUES / example_size), 0, 9))
    for start in range(0, len(rows), size):
        taken = rows[np.minimum(np.arange(start, start + size), len(rows) - 1)]
        yield jax.tree.map(lambda array, taken=taken: array[taken], arrays)


def collect(outputs: Iterable[Tree], rows: int) -> Tree:
    """Joins the blocks' outputs on the host and drops the padding."""
    joined, start = None, 0
    for block in map(jax.device_get, outputs):
        if joined is None:
            joined = jax.tree.map(lambda array: np.empty((rows, *array.shape[1:]), array.dtype), block)
        for whole, part in zip(jax.tree.leaves(joined), jax.tree.leaves(block), strict=True):
            whole[start : start + len(part)] = part[: rows - start]
        start += len(part)
    return joined


@functools.lru_cache(maxsize=32)
def on_stored(function: Callable[[Tree, Batch], Outputs]) -> Callable[[Tree, Scaling, Stored], Outputs]:
    """`function` of unscaled rows, compiled. In full precision, so that a model predicts alike on every backend."""
    return outer_jit(full_precision(lambda model, scaling, stored: function(model, scaling.batch(stored))))


@dataclasses.dataclass(eq=False)
class FoldRows:
    """The protocol's `Rows`."""

    dataset: Dataset
    stored: Stored
    scaling: Scaling
    rows: np.ndarray
    _samples: dict[int, FoldRows] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def y(self) -> np.ndarray:
        return self.scaling.labels(self.stored.y[self.rows])

    @functools.cached_property
    def c(self) -> np.ndarray:
        return self.scaling.confounders(self.stored.c[self.rows])[0]

    @functools.cached_property
    def c_known(self) -> np.ndarray:
        return self.scaling.confounders(self.stored.c[self.rows])[1]

    @functools.cached_property
    def label(self) -> Variable:
        return self.dataset.label.take(self.rows)

    @functools.cached_property
    def confounders(self) -> tuple[Variable, ...]:
        return tuple(variable.take(self.rows) for variable in self.dataset.confounders)

    @functools.cached_property
    def groups(self) -> np.ndarray:
        return self.dataset.groups[self.rows]

    @functools.cached_property
    def tiled_scaling(self) -> Scaling:
        return self.scaling.tiled(self.stored.x.shape[1:])

    def sample(self, limit: int) -> FoldRows:
        if limit >= len(self):
            return self
        if limit not in self._samples:
            rows = np.sort(np.random.default_rng(0).choice(self.rows, limit, replace=False))
            self._samples[limit] = FoldRows(self.dataset, self.stored, self.scaling, rows)
        return self._samples[limit]

    def joined(self, other: Rows) -> FoldRows:
        assert isinstance(other, FoldRows)
        return FoldRows(self.dataset, self.stored, self.scaling, np.concatenate([self.rows, other.rows]))

    def inputs(self, through: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        parts = np.array_split(self.rows, min(len(self), 1 + len(self) * self.stored.x[0].size // _HOST_BLOCK_VALUES))
        return collect((through(self.tiled_scaling.inputs(self.stored.x[rows])) for rows in parts), len(self))

    def map(self, function: Callable[[Tree, Batch], Outputs], model: Tree) -> Outputs:
        compiled, (model, scaling) = on_stored(function), jax.device_put((model, self.tiled_scaling))
        small = len(self) * self.stored.x[0].nbytes <= _KEPT_BYTES
        source = self._kept_blocks if small else self._blocks()
        return collect((compiled(model, scaling, block) for block in source), len(self))

    def _blocks(self) -> Iterator[Stored]:
        return padded_blocks(self.stored, self.stored.x[0].size, self.rows)

    @functools.cached_property
    def _kept_blocks(self) -> list[Stored]:
        return jax.device_put(list(self._blocks()))
