"""c-VAE, the baseline of cIBP-VAE: the same model with a Gaussian confounder code of fixed size."""

from cibp_jax.config.settings import Settings
from cibp_jax.methods.parts.vae import Vae, with_vae_defaults
from cibp_jax.protocol import Method, Problem


def build(settings: Settings, problem: Problem) -> Method:
    return Vae(with_vae_defaults(settings, problem, gated=False), problem, gated=False).method()
