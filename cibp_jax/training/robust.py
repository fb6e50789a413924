"""Removal with no adversary and nothing to tune. It predicts without the confounders.

1. The confounders' patterns are erased from the inputs, and a gain that follows them is shuffled between rows.
2. In training, the logits are given what the confounders say of the label, so the network gains nothing by learning
   it (logit adjustment; Menon et al., 2021). A continuous label gets balancing weights instead.
3. A penalty pushes the scores and features towards independence of the confounders, given the label.

λ scales step 3, and up to λ = 1 also step 2. It is swept, and chosen with the stopping point by `balance.Criterion`.
"""

import jax.numpy as jnp

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.heads import feature_eraser
from cibp_jax.training.input_transforms import input_eraser
from cibp_jax.training.losses import adjusted_loss
from cibp_jax.training.penalties import dependence_penalty
from cibp_jax.training.supervised import supervised


def robust_network(settings: Settings, problem: Problem) -> Method:
    settings = settings.with_defaults(lam=1.0, erase=True)
    return supervised(
        settings,
        problem,
        transforms=[feature_eraser(problem), input_eraser(problem, bool(settings.erase))],
        loss=adjusted_loss(problem, lambda step: jnp.minimum(step.tuning["lam"], 1)),
        penalties=[dependence_penalty(problem)],
        criterion="balanced",
        average=True,
        reads=["lam", "erase"],
        sweep={"lam": (0.0, 1.0, 3.0)},
    )
