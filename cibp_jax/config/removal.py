"""Settings of the methods that remove observed confounders."""

import dataclasses

from cibp_jax.config.options import Options, option


@dataclasses.dataclass(frozen=True)
class RemovalSettings(Options):
    """CF-Net, its baselines and `deconfound`."""

    lam: float | None = option(None, "λ, the strength of the push against the confounders.", low=0, traced=True)
