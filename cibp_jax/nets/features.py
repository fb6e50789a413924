"""The network that turns inputs into features, chosen from the settings and the inputs' shape."""

import inspect
import math
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from cibp_jax.config.settings import Settings
from cibp_jax.data.dataset import InputSpec
from cibp_jax.errors import UserError
from cibp_jax.nets import presets
from cibp_jax.nets.augment import Augmentation
from cibp_jax.nets.conv import Block, ConvStack
from cibp_jax.nets.layers import Dropout, batch_norm
from cibp_jax.nets.mlp import MLP

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": nn.relu, "tanh": nn.tanh, "gelu": nn.gelu}
MAX_DENSE_WEIGHTS = 2**28  # In one layer: 1 GB, and four times that with gradients and Adam's moments.
# The blob network was made for images of this standard deviation. Standardised ones would saturate its tanh.
_BLOB_SCALE = 0.028

_DEFAULTS: dict[str, dict] = {
    "mlp": {"widths": (128, 32)},
    "conv": {"widths": (32,)},
    "blob": {"widths": (), "channels": (2, 4, 8), "kernel": 3, "activation": "tanh"},
    "mri": {"widths": (), "channels": (16, 32, 64, 32), "kernel": 3, "batch_norm": True},
    "ecg": {"widths": (200,), "batch_norm": True, "dropout": 0.5},
}


class Features(nn.Module):
    """Augmentation, a body, and dense layers: inputs to (rows, width) in float32.

    Training needs the "dropout" rng, and a mutable "batch_stats" collection.
    """

    body: nn.Module | None
    widths: tuple[int, ...] = ()
    activation: Callable[[Array], Array] = nn.relu
    dropout: float = 0.0
    dense_norm: bool = False
    augmentation: Augmentation = Augmentation()
    gain: float = 1.0  # A factor on the inputs.
    as_picture: bool = False  # Reads (time, leads) as a picture of leads × time.
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, train: bool = False, axis_name: str | None = None) -> Array:
        if train and self.augmentation:
            x = self.augmentation(x, self.make_rng("dropout"), axis_name)
        x = x * self.gain
        if self.as_picture:
            x = x.swapaxes(1, 2)[..., None]
        if self.body is not None:
            # A user's module is given only the arguments that it names.
            accepted = inspect.signature(self.body.__call__).parameters
            x = self.body(x, **{k: v for k, v in {"train": train, "axis_name": axis_name}.items() if k in accepted})
        x = x.reshape(len(x), -1)
        for index, width in enumerate(self.widths):
            if index > 0 or self.body is not None:
                x = Dropout(self.dropout)(x, train, axis_name)
            if self.dense_norm:
                x = self.activation(batch_norm(nn.Dense(width, dtype=self.dtype)(x), train, axis_name))
            else:
                x = MLP((width,), self.activation, self.dtype)(x)
        return Dropout(self.dropout)(x, train, axis_name).astype(jnp.float32)


def default_network(spec: InputSpec) -> str:
    return "conv" if 2 <= len(spec.shape) <= 4 else "mlp"


def paper_network(spec: InputSpec) -> str:
    """The papers' network for inputs of this kind, if they are large enough for it."""
    name = {2: "ecg", 3: "blob", 4: "mri"}.get(len(spec.shape))
    if name is None or presets.output_shape(*_blocks(_filled(Settings(network=name)), spec)) is None:
        return default_network(spec)
    return name


def feature_network(settings: Settings, spec: InputSpec) -> nn.Module:
    """A module with `__call__(x, train=False, axis_name=None) -> (rows, width)`."""
    if settings.network is None:
        settings = settings.with_defaults(network=default_network(spec))
    settings = _filled(settings)
    name = settings.network if isinstance(settings.network, str) else None
    activation, dtype = ACTIVATIONS[settings.activation or "relu"], jnp.dtype(settings.precision)
    body = None if name else settings.network
    flat = math.prod(spec.shape) if name else 1
    if name not in (None, "mlp"):
        blocks, shape = _blocks(settings, spec)
        if (left := presets.output_shape(blocks, shape)) is None:
            raise UserError(
                f"Inputs of shape {spec.shape} are too small for --network={name}. "
                "Use --network=conv, fewer --channels or a smaller --kernel."
            )
        flat = math.prod(left)
        body = ConvStack(
            blocks, activation, ("after" if name == "mri" else "before") if settings.batch_norm else None, dtype
        )
    widths = settings.widths or ()
    if max(map(math.prod, zip((flat, *widths), widths, strict=False)), default=0) > MAX_DENSE_WEIGHTS:
        raise UserError(
            f"A dense layer of this network would have over {MAX_DENSE_WEIGHTS:,} weights. "
            "Use smaller --widths, or --network=conv with more --channels blocks."
        )
    dense_norm = name in ("mlp", "ecg") and bool(settings.batch_norm)
    augmentation, dropout = _augmentation(settings, spec), settings.dropout or 0.0
    gain = _BLOB_SCALE if name == "blob" and spec.dtype != "uint8" else 1.0
    return Features(body, widths, activation, dropout, dense_norm, augmentation, gain, name == "ecg", dtype)


def network_settings(settings: Settings) -> set[str]:
    """The settings that `feature_network` reads for this network."""
    reads = {"network", "widths", "activation", "dropout", "flip", "shift", "rotate"}
    if not isinstance(settings.network, str):
        return reads
    return reads | ({"batch_norm"} if settings.network == "mlp" else {"batch_norm", "channels", "kernel"})


def _filled(settings: Settings) -> Settings:
    if isinstance(settings.network, str):
        return settings.with_defaults(**_DEFAULTS[settings.network])
    if not isinstance(settings.network, nn.Module):
        raise UserError(f"network must be a name or an instance of a Flax Linen module, not {settings.network!r}.")
    return settings


def _blocks(settings: Settings, spec: InputSpec) -> tuple[tuple[Block, ...], tuple[int, ...]]:
    """The named network's blocks, and the shape that they are given."""
    name, axes = settings.network, len(spec.shape) - 1
    if not 1 <= axes <= (1 if name == "ecg" else 3):
        needs = "signals of (time, leads)" if name == "ecg" else "inputs with one, two or three spatial axes"
        raise UserError(f"--network={name} needs {needs}, but these have shape {spec.shape}. Use --network=mlp.")
    if name == "ecg":
        return presets.ecg_blocks(settings.channels, settings.kernel, settings.dropout or 0.0), (*spec.shape[::-1], 1)
    if name == "conv":
        return presets.sized_blocks(spec.shape, settings.channels, settings.kernel), spec.shape
    assert settings.channels and settings.kernel
    return presets.pooled_blocks(axes, settings.channels, settings.kernel, padded=name == "mri"), spec.shape


def _augmentation(settings: Settings, spec: InputSpec) -> Augmentation:
    axes = len(spec.shape) - 1
    needs = {
        "flip": max(settings.flip, default=-1) + 1,
        "shift": settings.shift > 0,
        "rotate": 2 * (settings.rotate > 0),
    }
    for flag, needed in needs.items():
        if needed > axes:
            raise UserError(f"--{flag} needs {needed:d} or more spatial axes, but inputs of {spec.shape} have {axes}.")
    return Augmentation(settings.flip, settings.shift, settings.rotate)
