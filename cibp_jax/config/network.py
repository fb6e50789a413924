"""Settings that shape the networks."""

import dataclasses
from typing import Any

from cibp_jax.config.options import Options, option


@dataclasses.dataclass(frozen=True)
class NetworkSettings(Options):
    """The network that reads the inputs."""

    network: Any = option(None, "mlp, conv, or a paper's network: blob, mri or ecg. In Python, also a Flax module.")
    widths: tuple[int, ...] | None = option(None, "The hidden layers of an MLP.", low=1, high=2**16)
