"""c-VAE, the baseline of cIBP-VAE: the same model with a Gaussian confounder code of fixed size."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.vae import Vae
from cibp_jax.training.vae_defaults import with_vae_defaults


def build(settings: Settings, problem: Problem) -> Method:
    return Vae(with_vae_defaults(settings, problem, gated=False), problem, gated=False).method()
