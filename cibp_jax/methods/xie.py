"""CF-Net with the cross-entropy of Xie et al. (2017) as the adversary's loss.

Its adversary classifies, so it sees a continuous confounder as above or below the mean.
"""

from cibp_jax.config.settings import Settings
from cibp_jax.methods.parts.adversarial import adversarial_method
from cibp_jax.protocol import Method, Problem


def build(settings: Settings, problem: Problem) -> Method:
    return adversarial_method(settings, problem, "xie", "cross_entropy")
