"""Removal with no adversary and nothing to tune. It predicts without the confounders."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.defaults import require_confounders
from cibp_jax.training.robust import robust_network


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "deconfound")
    return robust_network(settings, problem)
