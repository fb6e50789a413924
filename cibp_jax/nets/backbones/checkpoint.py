"""Reading a folder of pretrained weights."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array
from jax.typing import DTypeLike

from cibp_jax.errors import UserError
from cibp_jax.nets.backbones.architecture import SIDE, Architecture, Layer, features
from cibp_jax.nets.backbones.dinov2 import Dinov2
from cibp_jax.nets.backbones.hub import CONFIG, FILES, PREPROCESSOR, WEIGHTS
from cibp_jax.nets.backbones.resnet import ResNet

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_TIMM_RESNETS = re.compile(r"resnet\d+|wide_resnet\d+_2")
# Settings of transformers that change the computation, and the values that are implemented.
_DINOV2 = {"hidden_act": "gelu", "qkv_bias": True, "num_channels": 3}
_RESNET = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "num_channels": 3,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """A pretrained network in host memory."""

    architecture: Architecture
    layers: dict[str, Layer]  # From `Architecture.convert`. The stem also has the pixels' "mean" and "std".
    shapes: tuple[tuple[int, ...], ...]  # Of one picture's activations before each block, and after the last.
    widths: tuple[int, ...]  # The number of features from each tap.


def digest(folder: Path) -> str:
    """A hash of those of a backbone's files that `folder` has."""
    total = hashlib.sha256()
    for path in filter(Path.is_file, (folder / name for name in FILES)):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def read_backbone(folder: Path, name: str) -> Backbone:
    """The network in `folder`. Messages call it `name`."""
    for needed in (CONFIG, WEIGHTS):
        if not (folder / needed).is_file():
            raise UserError(f"--backbone={name} has no {needed}. It needs {CONFIG} and {WEIGHTS}.")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        tensors = safetensors.numpy.load_file(folder / WEIGHTS)
        architecture = _architecture(config, tensors, name)
        layers = architecture.convert({key: np.asarray(value, np.float32) for key, value in tensors.items()})
        layers["stem"] = {**layers["stem"], **_pixel_moments(folder, config)}
        return _measured(architecture, layers)
    except UserError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"The files of --backbone={name} are damaged, or do not match ({cause}): {folder}") from error


def embed(architecture: Architecture, stem: Layer, pictures: Array, dtype: DTypeLike) -> Array:
    """Pictures (rows, SIDE, SIDE, 1 or 3), with black at 0 and white at 1, to the first block's input."""
    return architecture.stem(stem, (pictures - stem["mean"]) / stem["std"], dtype)


def _architecture(config: Mapping[str, Any], tensors: Mapping[str, np.ndarray], name: str) -> Architecture:
    def require(implemented: Mapping[str, Any]) -> None:
        for key, value in implemented.items():
            if config.get(key, value) != value:
                raise UserError(f"--backbone={name} has {key}={config[key]}, but only {value} is supported.")

    kind = config.get("architecture") or config.get("model_type")
    if kind in ("dinov2", "dinov2_with_registers"):
        require(_DINOV2)
        return Dinov2.of(config)
    if kind == "resnet" or _TIMM_RESNETS.fullmatch(str(kind)):
        require(_RESNET)
        return ResNet.of(tensors)
    raise UserError(
        f"--backbone={name} is a model of type {kind}. Use a DINOv2 in the layout of transformers, such as "
        "facebook/dinov2-small, or a plain ResNet, such as timm/resnet18.a1_in1k or microsoft/resnet-50."
    )


def _pixel_moments(folder: Path, config: Mapping[str, Any]) -> dict[str, np.ndarray]:
    stated = json.loads((folder / PREPROCESSOR).read_bytes()) if (folder / PREPROCESSOR).is_file() else {}
    timm, stated = config.get("pretrained_cfg", {}), _IMAGENET | stated
    return {key: np.full(3, timm.get(key, stated[f"image_{key}"]), np.float32) for key in ("mean", "std")}


def _measured(architecture: Architecture, layers: dict[str, Layer]) -> Backbone:
    """Traces the network, which also shows whether its tensors fit together."""
    block = jax.jit(architecture.block, static_argnums=(2, 3))

    def trace(layers: dict[str, Layer]) -> tuple[list[Array], list[Array]]:
        xs = [embed(architecture, layers["stem"], jnp.zeros((1, SIDE, SIDE, 3)), "float32")]
        for index in range(architecture.depth):
            xs.append(block(layers[str(index)], xs[-1], architecture.stride(index), "float32"))
        taps = architecture.taps
        return xs, [features(architecture, layers["read_out"], xs[tap + 1], tap == taps[-1]) for tap in taps]

    xs, pooled = jax.eval_shape(trace, layers)
    return Backbone(architecture, layers, tuple(x.shape[1:] for x in xs), tuple(each.size for each in pooled))
