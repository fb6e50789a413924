"""Fixed representations: what a closed-form head reads in place of a trained network's features."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cibp_jax.nets import random_features
from cibp_jax.protocol import Batch, Outputs, Problem, Rows, Tree

_FOURIER_FEATURES = 1024
_WIDEST_CURVED_TABLE = 2000  # Among more columns, distances are all alike and a Gaussian kernel is nearly linear.
_MOST_RAW_VALUES = 2**28  # Of all training rows. Beyond this, the random convolutions stand alone.
_LARGEST_RAW_EXAMPLE = 2**16


class Representation(NamedTuple):
    """A map from scaled inputs to (rows, width) features, which is drawn at random or fixed, and never trained."""

    name: str  # In plain words.
    apply: Callable[[Tree, Tree], Tree]  # arrays, inputs -> features, inside `jit`.
    draw: Callable[[Rows], Tree] = lambda rows: {}  # The arrays.
    by_column: bool = True  # Whether to standardise each column. Pixels are not, or empty ones would count as much.
    compiled: Callable[[Tree, Batch], Outputs] | None = None  # For `Rows.map`, where NumPy would be slow.

    def of(self, rows: Rows, arrays: Tree) -> np.ndarray:
        if self.compiled:
            return rows.map(self.compiled, arrays)["features"]
        return rows.inputs(lambda x: self.apply(arrays, x))


def representations(problem: Problem, curved: bool) -> dict[str, Representation]:
    """Those that suit these inputs, by the keys under which a model holds them. `curved` adds a table's kernel."""
    shape, blocks = problem.spec.shape, problem.spec.blocks
    if blocks:
        end = sum(blocks)
        return {
            "backbone": Representation("the backbone's features", lambda _, x: x[:, :end]),
            "last_block": Representation("the backbone's last block", lambda _, x: x[:, end - blocks[-1] : end]),
        }
    found = {"inputs": Representation("the inputs", lambda _, x: x.reshape(len(x), -1), by_column=len(shape) == 1)}
    if curved and len(shape) == 1 and shape[0] <= _WIDEST_CURVED_TABLE:
        names = problem.spec.channels or tuple(map(str, range(shape[0])))
        found["fourier"] = Representation("a Gaussian kernel", _fourier, lambda _: _frequencies(names), False)
    if random_features.supports(shape):
        found["convolutions"] = Representation(
            "random convolutions", random_features.apply, _filters, compiled=_convolutions
        )
        if math.prod(shape) > min(_LARGEST_RAW_EXAMPLE, _MOST_RAW_VALUES / problem.train_rows):
            del found["inputs"]
    return found


def _frequencies(names: tuple[str, ...]) -> Tree:
    """Random Fourier features (Rahimi and Recht, 2007), at length scales around the distance between two rows.

    Each column's are drawn from its name, so that the order of the columns changes nothing.
    """
    scales = np.geomspace(0.4, 2, _FOURIER_FEATURES // 2) / math.sqrt(len(names))
    drawn = [np.random.default_rng(list(name.encode())).normal(size=len(scales)) for name in names]
    return {"frequencies": (drawn * scales).astype(np.float32)}


def _fourier(arrays: Tree, x: Tree) -> Tree:
    phases = x @ arrays["frequencies"]
    xp = phases.__array_namespace__()
    return xp.concat([xp.cos(phases), xp.sin(phases)], axis=1)


def _filters(rows: Rows) -> Tree:
    return random_features.fit(rows.sample(random_features.FIT_ROWS).inputs(), seed=0)


def _convolutions(arrays: Tree, batch: Batch) -> Outputs:
    return {"features": random_features.apply(arrays, batch.x)}
