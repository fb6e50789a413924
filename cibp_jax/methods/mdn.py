"""Metadata Normalization (Lu et al., 2021) after every layer. It needs each row's confounders to predict."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.metadata_norm import metadata_norm
from cibp_jax.training.supervised import supervised


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "mdn")
    return supervised(
        settings.with_defaults(batch_share=1.0),
        problem,
        transforms=[metadata_norm(problem, own_network=not isinstance(settings.network, str | None))],
        criterion="balanced",
        average=True,
        reads=["batch_share"],
        sweep={"batch_share": (1.0, 0.3, 0.1)},
        needs_confounders=True,
    )
