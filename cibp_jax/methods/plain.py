"""The network trained on the label alone, with no regard for confounders: the baseline of every comparison."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.supervised import supervised


def build(settings: Settings, problem: Problem) -> Method:
    return supervised(settings, problem)
