"""cIBP-VAE (Gyawali et al.): an Indian Buffet Process prior lets the confounder code grow with the data."""

from cibp_jax.config.settings import Settings
from cibp_jax.methods.parts.vae import Vae, with_vae_defaults
from cibp_jax.protocol import Method, Problem


def build(settings: Settings, problem: Problem) -> Method:
    return Vae(with_vae_defaults(settings, problem, gated=True), problem, gated=True).method()
