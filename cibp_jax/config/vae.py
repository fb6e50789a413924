"""Settings of cIBP-VAE and c-VAE."""

import dataclasses

from cibp_jax.config.options import Options, option


@dataclasses.dataclass(frozen=True)
class VaeSettings(Options):
    """cIBP-VAE and c-VAE."""

    units: int | None = option(None, "K, the most features that the confounder code can use.", low=1, high=4096)
    switches: int | None = option(None, "How many of the first units are bare gates, with no slab.", low=0, high=64)
    likelihood: str | None = option(None, "How reconstructions are scored.", choices=("bernoulli", "gaussian"))
    alpha: float | None = option(None, "α of the IBP: the expected features per row.", low=1e-3, traced=True)
    beta: float | None = option(None, "β of the sticks' Beta(α, β) prior.", low=1e-3, traced=True)
    zeta: float | None = option(None, "ζ, the weight of the task loss.", low=0, traced=True)
    kl_weight: float | None = option(None, "The weight of the confounder code's KL terms.", low=0, traced=True)
    temperature: float | None = option(None, "τ of the relaxed gates.", low=1e-3, traced=True)
    anchor: float | None = option(
        None, "How firmly switches keep to the two-valued factors found in the inputs.", low=0, traced=True
    )
