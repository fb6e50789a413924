"""Running a backbone on pictures."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from jax import Array
from PIL import Image

from cibp_jax.nets.backbones.architecture import SIDE, Architecture, Layer, features, pool
from cibp_jax.nets.backbones.checkpoint import Backbone, embed
from cibp_jax.nets.backbones.dinov2 import Dinov2

VERSION = 2  # Of the cached rows. Saved models depend on them too, so they must not change beyond rounding.

# Compiled one block at a time, so that blocks of one shape share a program.
_embed = jax.jit(embed, static_argnums=(0, 3))
_block = jax.jit(lambda architecture, *arguments: architecture.block(*arguments), static_argnums=(0, 3, 4))
_features = jax.jit(features, static_argnums=(0, 3))


@jax.jit(static_argnums=(0, 4))
def _places(architecture: Architecture, layer: Layer, x: Array, gradients: Array, last: bool) -> Array:
    """Means and standard deviations scale with the grid, so slopes times values add up to them exactly."""
    summary, grid = architecture.read_out(layer, x)
    grid -= grid.mean((0, 1, 2))

    def of_picture(row: Array) -> Array:
        slopes = jax.grad(lambda grid: (pool(summary, grid, last) * gradients[row]).sum())(grid)
        shares = (slopes * grid).sum(-1)
        return shares[row] - shares.mean(0)

    return jax.lax.map(of_picture, np.arange(len(x)))


@dataclasses.dataclass(frozen=True, eq=False)
class Extractor:
    """Turns each picture into a row: every tap's features, and then the input of the first fine-tuned block, if any."""

    backbone: Backbone
    precision: str  # The type of the products' operands.
    black: float
    white: float
    finetune: int = 0  # How many of the last blocks are trained.

    @property
    def frozen(self) -> int:
        return self.backbone.architecture.depth - self.finetune

    @property
    def width(self) -> int:
        return sum(self.backbone.widths) + (math.prod(self.backbone.shapes[self.frozen]) if self.finetune else 0)

    @property
    def batch_size(self) -> int:
        """On a CPU, the activations of a few pictures stay in its cache."""
        return 2 if jax.default_backend() == "cpu" else 32

    def rows(self, pictures: np.ndarray) -> np.ndarray:
        """At most `batch_size` pictures of (rows, height, width, 1 or 3), of any size and type, to (rows, width)."""
        architecture, pooled, kept = self.backbone.architecture, [], []
        for done, x in enumerate(self._activations(pictures)):
            if done - 1 in architecture.taps:
                pooled.append(_features(architecture, self._layers["read_out"], x, done == architecture.depth))
            if self.finetune and done == self.frozen:
                kept.append(x)
        parts = [part.reshape(len(part), -1) for part in jax.device_get(pooled + kept)]
        return np.concatenate(parts, axis=1)[: len(pictures)]

    def evidence(self, pictures: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Where each picture's differences from the others move a score: maps of (rows, SIDE, SIDE).

        `gradients` (rows, width) are the score's, with respect to `rows`. As in Grad-CAM (Selvaraju et al., 2017), each
        place gets its activations times their gradient. The class token has no place, and is left out.
        """
        architecture, size = self.backbone.architecture, self.batch_size
        *by_tap, by_activation = np.split(gradients, np.cumsum(self.backbone.widths), axis=1)
        batches = [self._activations(pictures[start : start + size]) for start in range(0, len(pictures), size)]
        total = np.zeros((len(pictures), SIDE, SIDE), np.float32)
        for done, xs in enumerate(zip(*batches, strict=True)):
            x = np.concatenate(xs)[: len(pictures)]
            if done - 1 in architecture.taps:
                slopes = by_tap[architecture.taps.index(done - 1)]
                total += _spread(_places(architecture, self._layers["read_out"], x, slopes, done == architecture.depth))
            if self.finetune and done == self.frozen:
                places = ((x - x.mean(0)) * by_activation.reshape(x.shape)).sum(-1).reshape(len(x), -1)
                side = math.isqrt(places.shape[1])  # A few tokens that are not patches may come first.
                total += _spread(places[:, -side * side :].reshape(-1, side, side))
        return total

    def shown(self, pictures: np.ndarray) -> np.ndarray:
        """The pictures as the backbone is given them: (rows, SIDE, SIDE, channels), with black at 0 and white at 1."""
        planes = np.moveaxis((np.asarray(pictures, np.float32) - self.black) / (self.white - self.black), -1, 1)
        return np.moveaxis(np.array([[_resized(plane) for plane in picture] for picture in planes]), 1, -1)

    def _activations(self, pictures: np.ndarray) -> Iterator[Array]:
        """Before each block and after the last. The batch is padded, so that a picture's result is always the same."""
        architecture = self.backbone.architecture
        padded = np.resize(self.shown(pictures), (self.batch_size, SIDE, SIDE, pictures.shape[-1]))
        x = _embed(architecture, self._layers["stem"], padded, self.precision)
        yield x
        for index in range(architecture.depth):
            x = _block(architecture, self._layers[str(index)], x, architecture.stride(index), self.precision)
            yield x

    @functools.cached_property
    def _layers(self) -> dict[str, Layer]:
        def narrowed(name: str, array: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(array, self.precision if name.endswith("weight") and array.ndim > 1 else "f4")

        layers = self.backbone.layers
        return jax.device_put({at: {name: narrowed(name, layers[at][name]) for name in layers[at]} for at in layers})


def default_precision(backbone: Backbone) -> str:
    """bfloat16 where it is faster: for a transformer, on a CPU with instructions for it."""
    description = Path("/proc/cpuinfo")
    faster = jax.default_backend() == "cpu" and description.is_file() and b"avx512_bf16" in description.read_bytes()
    return "bfloat16" if faster and isinstance(backbone.architecture, Dinov2) else "float32"


def _resized(plane: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def _spread(maps: np.ndarray | Array) -> np.ndarray:
    """Coarse maps over the whole picture, with the same sums."""
    return np.array([_resized(each) for each in np.asarray(maps, np.float32)]) * (maps.size / len(maps) / SIDE**2)
