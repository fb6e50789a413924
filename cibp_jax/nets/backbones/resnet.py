"""ResNet (He et al., 2016), with basic or bottleneck blocks, from checkpoints of timm or transformers."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from cibp_jax.nets.backbones.architecture import Layer

_NORM_EPSILON = 1e-5
# The names of transformers, rewritten as timm's.
_RENAMES = (
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)


@dataclasses.dataclass(frozen=True)
class ResNet:
    """Four stages of residual blocks. Batch normalisation is folded into the convolutions."""

    stages: tuple[int, ...]  # The number of blocks in each.

    @classmethod
    def of(cls, names: Iterable[str]) -> ResNet:
        """The network whose tensors have these names."""
        firsts = [re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", _timm_name(name)) for name in names]
        return cls(tuple(np.bincount([int(found[1]) for found in firsts if found], minlength=5)[1:].tolist()))

    @property
    def depth(self) -> int:
        return sum(self.stages)

    @property
    def taps(self) -> tuple[int, ...]:
        """The last block of each stage."""
        return tuple(end - 1 for end in itertools.accumulate(self.stages))

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, Layer]:
        tensors = {_timm_name(name): tensor for name, tensor in tensors.items()}

        def folded(name: str, convolution: str, norm: str) -> dict[str, np.ndarray]:
            gain = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + _NORM_EPSILON)
            return {
                f"{name}_weight": tensors[f"{convolution}.weight"].transpose(2, 3, 1, 0) * gain,
                f"{name}_bias": tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * gain,
            }

        layers: dict[str, Layer] = {"stem": folded("conv", "conv1", "bn1"), "read_out": {}}
        blocks = [f"layer{stage}.{block}" for stage, count in enumerate(self.stages, 1) for block in range(count)]
        for index, at in enumerate(blocks):
            layer: dict[str, np.ndarray] = {}
            for number in range(1, 4 if f"{at}.conv3.weight" in tensors else 3):
                layer |= folded(f"conv{number}", f"{at}.conv{number}", f"{at}.bn{number}")
            if f"{at}.downsample.0.weight" in tensors:
                layer |= folded("shortcut", f"{at}.downsample.0", f"{at}.downsample.1")
            layers[str(index)] = layer
        return layers

    def stem(self, layer: Layer, pixels: Array, dtype: DTypeLike) -> Array:
        x = jax.nn.relu(_convolve(layer, "conv", pixels, 2, dtype))
        x, side = jnp.pad(x, ((0, 0), (1, 0), (1, 0), (0, 0))), x.shape[1]
        x = jnp.maximum(jnp.maximum(x[:, 0:side:2], x[:, 1::2]), x[:, 2::2])
        return jnp.maximum(jnp.maximum(x[:, :, 0:side:2], x[:, :, 1::2]), x[:, :, 2::2])

    def stride(self, index: int) -> int:
        return 2 if index - 1 in self.taps else 1

    def block(self, layer: Layer, x: Array, stride: int, dtype: DTypeLike) -> Array:
        # The first 3 × 3 convolution has the stride.
        first, *others = (1, stride, 1) if "conv3_weight" in layer else (stride, 1)
        y = _convolve(layer, "conv1", x, first, dtype)
        for number, step in enumerate(others, 2):
            y = _convolve(layer, f"conv{number}", jax.nn.relu(y), step, dtype)
        return jax.nn.relu(y + (_convolve(layer, "shortcut", x, stride, dtype) if "shortcut_weight" in layer else x))

    def read_out(self, layer: Layer, x: Array) -> tuple[Array, Array]:
        return x[:, 0, :0], x


def _convolve(layer: Layer, name: str, x: Array, stride: int, dtype: DTypeLike) -> Array:
    kernel = layer[f"{name}_weight"]
    y = jax.lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        preferred_element_type=jnp.float32,
    )
    return y + layer[f"{name}_bias"]


def _timm_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
