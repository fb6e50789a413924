"""CF-Net with the cross-entropy of Xie et al. (2017) as the adversary's loss.

Its adversary classifies, so it sees a continuous confounder as above or below the mean.
"""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.adversarial import adversarial


def build(settings: Settings, problem: Problem) -> Method:
    return adversarial(settings, problem, "xie", "cross_entropy")
