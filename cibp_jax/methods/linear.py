"""Ridge regression on fixed features, with no regard for confounders: the cheapest baseline."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.closed_form import Stack, closed_form
from cibp_jax.training.ridge_heads import PLAIN


def build(settings: Settings, problem: Problem) -> Method:
    return closed_form(Stack(problem, [PLAIN], balanced=False, curved=False))
