"""Settings that shape the networks."""

import dataclasses
from typing import Any

from cibp_jax.config.options import Options, option
from cibp_jax.errors import UserError, unknown_name

NETWORKS = ("mlp", "conv", "blob", "mri", "ecg")


@dataclasses.dataclass(frozen=True)
class NetworkSettings(Options):
    """The network that reads the inputs."""

    network: Any = option(None, "mlp, conv, or a paper's network: blob, mri or ecg. In Python, also a Flax module.")
    widths: tuple[int, ...] | None = option(
        None, "The hidden layers of an MLP, or the dense layers after the convolutions.", low=1, high=2**16
    )
    channels: tuple[int, ...] | None = option(None, "The channels of each convolution block.", low=1, high=4096)
    kernel: int | None = option(None, "The width of the convolutions along each axis.", low=1, high=31)
    activation: str | None = option(None, "The nonlinearity of the feature network.", choices=("relu", "tanh", "gelu"))
    batch_norm: bool | None = option(None, "Batch normalisation in each convolution block.")
    dropout: float | None = option(None, "The share of features dropped in training.", low=0, high=0.95)
    head_widths: tuple[int, ...] | None = option(
        None, "The hidden layers of the predictor and of the adversary.", low=1, high=2**16
    )
    flip: tuple[int, ...] = option((), "Spatial axes, from 0, to mirror at random in training.", low=0, high=2)
    shift: float = option(0.0, "Move training inputs at random by up to this many samples or pixels.", low=0, high=1024)
    rotate: float = option(0.0, "Turn training images and volumes at random by up to these degrees.", low=0, high=180)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.network, str) and self.network not in NETWORKS:
            raise unknown_name("--network", self.network, NETWORKS)
        if self.channels == ():
            raise UserError("--channels needs at least one number. For no convolutions, use --network=mlp.")
