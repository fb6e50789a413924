"""Settings of `deconfound` and its rivals."""

import dataclasses

from cibp_jax.config.options import Options, option


@dataclasses.dataclass(frozen=True)
class DeconfoundSettings(Options):
    """`deconfound`, `debias`, `reweight` and `mdn`."""

    erase: bool | None = option(None, "Erase the confounders' patterns from the inputs of deconfound's network.")
    color_swap: bool | None = option(
        None, "Let deconfound and debias swap colours between pictures, where held-out rows show colour to mislead."
    )
    instance_norm: bool | None = option(
        None, "In deconfound and debias, normalise half of the first convolution's channels within each example."
    )
    augment: bool | None = option(None, "In deconfound and debias, shift and turn each training picture a little.")
    batch_share: float | None = option(
        None, "The weight that mdn gives each batch's own fit, against its running mean.", low=0, high=1, traced=True
    )
