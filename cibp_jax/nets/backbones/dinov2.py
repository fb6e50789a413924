"""DINOv2 (Oquab et al., 2023), with or without registers, from checkpoints in the layout of transformers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from cibp_jax.nets.backbones.architecture import SIDE, Layer


@dataclasses.dataclass(frozen=True)
class Dinov2:
    """A vision transformer. Its tokens are the class token, any registers, and the patches row by row."""

    depth: int
    heads: int
    patch: int
    registers: int
    epsilon: float
    gated: bool  # The giant model's feed-forward layers are SwiGLU.

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Dinov2:
        return cls(
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            patch=config["patch_size"],
            registers=config.get("num_register_tokens", 0),
            epsilon=config["layer_norm_eps"],
            gated=config["use_swiglu_ffn"],
        )

    @property
    def taps(self) -> tuple[int, ...]:
        """The blocks at a third, a half and two thirds of the depth, and the last."""
        return tuple(sorted({max(self.depth * sixths // 6 - 1, 0) for sixths in (2, 3, 4, 6)}))

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, Layer]:
        # A model saved with a classifier has its type before every name.
        prefix = "dinov2_with_registers." if self.registers else "dinov2."
        tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}

        def affine(name: str, source: str, gain: Any = 1.0) -> dict[str, np.ndarray]:
            return {
                f"{name}_weight": tensors[f"{source}.weight"].T * gain,
                f"{name}_bias": tensors[f"{source}.bias"] * gain,
            }

        kernel = tensors["embeddings.patch_embeddings.projection.weight"]
        positions = tensors["embeddings.position_embeddings"][0]
        leading = [tensors["embeddings.cls_token"][0] + positions[:1]]
        if self.registers:
            leading.append(tensors["embeddings.register_tokens"][0])
        layers: dict[str, Layer] = {
            "stem": {
                "patch_weight": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)),
                "patch_bias": self._resized(positions[1:]) + tensors["embeddings.patch_embeddings.projection.bias"],
                "leading": np.concatenate(leading),
            },
            "read_out": affine("norm", "layernorm"),
        }
        up, down = ("weights_in", "weights_out") if self.gated else ("fc1", "fc2")
        for index in range(self.depth):
            at = f"encoder.layer.{index}"
            # Layer scales and attention's own scale are folded into the weights before them.
            layers[str(index)] = {
                **affine("norm1", f"{at}.norm1"),
                **affine("query", f"{at}.attention.attention.query", (len(kernel) // self.heads) ** -0.5),
                **affine("key", f"{at}.attention.attention.key"),
                **affine("value", f"{at}.attention.attention.value"),
                **affine("out", f"{at}.attention.output.dense", tensors[f"{at}.layer_scale1.lambda1"]),
                **affine("norm2", f"{at}.norm2"),
                **affine("up", f"{at}.mlp.{up}"),
                **affine("down", f"{at}.mlp.{down}", tensors[f"{at}.layer_scale2.lambda1"]),
            }
        return layers

    def stem(self, layer: Layer, pixels: Array, dtype: DTypeLike) -> Array:
        rows, side = len(pixels), SIDE // self.patch
        patches = pixels.reshape(rows, side, self.patch, side, -1).swapaxes(2, 3).reshape(rows, side * side, -1)
        leading = jnp.broadcast_to(layer["leading"], (rows, *layer["leading"].shape))
        return jnp.concatenate([leading, _dense(layer, "patch", patches, dtype)], axis=1)

    def stride(self, index: int) -> int:
        return 1

    def block(self, layer: Layer, x: Array, stride: int, dtype: DTypeLike) -> Array:
        normed = self._norm(layer, "norm1", x)
        query, key, value = (
            _dense(layer, name, normed, dtype).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        attention = jax.nn.softmax(_product(query, key.mT, dtype))
        x = x + _dense(layer, "out", _product(attention, value, dtype).swapaxes(1, 2).reshape(x.shape), dtype)
        hidden = _dense(layer, "up", self._norm(layer, "norm2", x), dtype)
        if self.gated:
            gate, hidden = jnp.split(hidden, 2, axis=-1)
            hidden = jax.nn.silu(gate) * hidden
        else:
            hidden = hidden * (0.5 + 0.5 * jax.lax.erf(hidden * 0.5**0.5))  # jax.nn.gelu's erfc is slower.
        return x + _dense(layer, "down", hidden, dtype)

    def read_out(self, layer: Layer, x: Array) -> tuple[Array, Array]:
        """The class token and the patches, after the model's last normalisation."""
        x, side = self._norm(layer, "norm", x), SIDE // self.patch
        return x[:, :1], x[:, 1 + self.registers :].reshape(len(x), side, side, -1)

    def _norm(self, layer: Layer, name: str, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        return centred * scale * layer[f"{name}_weight"] + layer[f"{name}_bias"]

    def _resized(self, positions: np.ndarray) -> np.ndarray:
        """The square table of position embeddings, on the grid of our pictures."""
        side = round(len(positions) ** 0.5)
        matrix = _bicubic_matrix(side, SIDE // self.patch, antialias=self.registers > 0)
        resized = np.einsum("ai,bj,ijc->abc", matrix, matrix, positions.reshape(side, side, -1), optimize=True)
        return resized.reshape(-1, positions.shape[1])


def _product(left: Array, right: Array, dtype: DTypeLike) -> Array:
    return jnp.matmul(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def _dense(layer: Layer, name: str, x: Array, dtype: DTypeLike) -> Array:
    return _product(x, layer[f"{name}_weight"], dtype) + layer[f"{name}_bias"]


def _bicubic_matrix(old: int, new: int, antialias: bool) -> np.ndarray:
    """(new, old) weights of PyTorch's bicubic resizing, whose two modes differ in their kernel and at the edges."""
    a, stretch = (-0.5, max(old / new, 1)) if antialias else (-0.75, 1)
    sources = np.arange(old) if antialias else np.arange(-2, old + 2)
    d = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - sources) / stretch
    weights = np.select([d < 1, d < 2], [((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)])
    return weights / weights.sum(1, keepdims=True) @ np.eye(old)[sources.clip(0, old - 1)]
