"""CF-Net with the squared error of Sadeghi, Yu and Boddeti (2019) as the adversary's loss."""

from cibp_jax.config.settings import Settings
from cibp_jax.methods.parts.adversarial import adversarial_method
from cibp_jax.protocol import Method, Problem


def build(settings: Settings, problem: Problem) -> Method:
    return adversarial_method(settings, problem, "sadeghi", "squared_error")
