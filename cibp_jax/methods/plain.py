"""The network trained on the label alone, with no regard for confounders: the baseline of every comparison."""

from cibp_jax.config.settings import Settings
from cibp_jax.methods.parts.supervised import Supervised, with_supervised_defaults
from cibp_jax.protocol import Method, Problem


def build(settings: Settings, problem: Problem) -> Method:
    return Supervised(with_supervised_defaults(settings, problem), problem).method()
