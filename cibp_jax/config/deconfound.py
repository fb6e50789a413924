"""Settings of `deconfound` and its rivals."""

import dataclasses

from cibp_jax.config.options import Options, option


@dataclasses.dataclass(frozen=True)
class DeconfoundSettings(Options):
    """`deconfound`, `reweight` and `mdn`."""

    erase: bool | None = option(None, "Let deconfound erase the confounders' patterns from inputs and features.")
    batch_share: float | None = option(
        None, "The weight that mdn gives each batch's own fit, against its running mean.", low=0, high=1, traced=True
    )
