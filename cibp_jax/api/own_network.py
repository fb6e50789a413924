"""Recognising the user's Flax module again. It is code, which a workdir never holds."""

import dataclasses
import inspect
import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from cibp_jax.protocol import Tree

if TYPE_CHECKING:
    import flax.linen as nn

_PROBE_ROWS, _PROBE_NUMBERS = 2, 16
_TOLERANCE = 0.01  # Of the outputs' length: far above the rounding of any backend.


@dataclasses.dataclass(frozen=True)
class Signature:
    """What a module holds and computes."""

    shapes: tuple[tuple[int, ...], ...]  # Of its variables, in the order of their names.
    outputs: tuple[float, ...]  # Projections of its output, for fixed inputs and weights.

    def matches(self, other: Signature) -> bool:
        difference = math.dist(self.outputs, other.outputs)
        return self.shapes == other.shapes and difference <= _TOLERANCE * math.hypot(*self.outputs)


def signature_of(module: nn.Module, shape: tuple[int, ...]) -> Signature | None:
    """None if the module cannot read examples of `shape`."""
    random = np.random.RandomState(0)  # Unlike other generators, its stream never changes between releases.
    x = random.standard_normal((_PROBE_ROWS, *shape)).astype(np.float32)
    accepted = inspect.signature(module.__call__).parameters
    keywords: dict[str, Any] = {k: v for k, v in {"train": False, "axis_name": None}.items() if k in accepted}

    def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        values = random.standard_normal(leaf.shape) / math.sqrt(math.prod(leaf.shape[:-1]) or 1)
        return np.asarray(values if path[0].key == "params" else 1 + abs(values), leaf.dtype)  # Variances are positive.

    try:
        layout = jax.eval_shape(lambda: module.init(jax.random.key(0), x, **keywords))
        with jax.default_matmul_precision("highest"):
            output = jax.jit(lambda variables: module.apply(variables, x, **keywords))(
                jax.tree.map_with_path(draw, layout)
            )
        values = np.nan_to_num(np.asarray(output, np.float64), posinf=0, neginf=0).ravel()
    except Exception:  # The user's code may raise anything. Training reports it in full.
        return None
    outputs = [float(random.standard_normal(len(values)) @ values) for _ in range(_PROBE_NUMBERS)]
    return Signature(tuple(leaf.shape for leaf in jax.tree.leaves(layout)), tuple(outputs))


def saved_shapes(model: Tree) -> set[tuple[int, ...]]:
    """The shapes of the user's module's variables in a trained model."""
    leaves = jax.tree.leaves_with_path(model)
    return {leaf.shape for path, leaf in leaves if "'body'" in jax.tree_util.keystr(path)}
