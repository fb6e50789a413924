"""Settings of the methods that remove observed confounders."""

import dataclasses

from cibp_jax.config.options import Options, option


@dataclasses.dataclass(frozen=True)
class RemovalSettings(Options):
    """CF-Net, its baselines and `deconfound`."""

    lam: float | None = option(None, "λ, the strength of the push against the confounders.", low=0, traced=True)
    cohort: str | None = option(
        None,
        "The rows in which CF-Net and its baselines measure dependence: a class; each (within every class, or every "
        "band of a continuous label); low:high, an interval of a continuous label; or none (all rows together).",
    )
    cohort_batch_size: int | None = option(None, "Rows in a batch from the cohort.", low=4, high=2**16)
    adversary_learning_rate: float | None = option(
        None, "The adversary's step size. In the paper recipe, λ times it moves the features.", low=0, traced=True
    )
