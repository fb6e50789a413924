"""Batches drawn so that the label is independent of the confounders. λ is the power of the weights: 1 balances."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.losses import weighted_loss
from cibp_jax.training.samplers import balanced_sampler
from cibp_jax.training.supervised import supervised


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "reweight")
    return supervised(
        settings.with_defaults(lam=1.0),
        problem,
        samplers=[balanced_sampler(problem)],
        loss=weighted_loss(problem, lambda step: step.tuning["lam"] - 1),  # The draw has applied the weights once.
        criterion="balanced",
        average=True,
        reads=["lam"],
        sweep={"lam": (1.0, 1.5, 2.0)},
    )
