"""CF-Net: features from which no adversary's guess correlates with the confounders, in a y-conditioned cohort.

Zhao, Adeli and Pohl, Training confounder-free deep learning models for medical applications (2020).
"""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.adversarial import adversarial


def build(settings: Settings, problem: Problem) -> Method:
    return adversarial(settings, problem, "cfnet", "correlation")
