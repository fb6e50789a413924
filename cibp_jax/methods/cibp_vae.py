"""cIBP-VAE (Gyawali et al.): an Indian Buffet Process prior lets the confounder code grow with the data."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.vae import Vae
from cibp_jax.training.vae_defaults import with_vae_defaults


def build(settings: Settings, problem: Problem) -> Method:
    return Vae(with_vae_defaults(settings, problem, gated=True), problem, gated=True).method()
