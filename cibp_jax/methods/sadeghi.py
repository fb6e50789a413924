"""CF-Net with the squared error of Sadeghi, Yu and Boddeti (2019) as the adversary's loss."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.adversarial import adversarial


def build(settings: Settings, problem: Problem) -> Method:
    return adversarial(settings, problem, "sadeghi", "squared_error")
