"""Confound regression, fitted within the training fold, and then ridge regression. It needs confounders to predict."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.adjustments import confound_regression
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.closed_form import Stack, closed_form
from cibp_jax.training.ridge_heads import COVARIATE


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "regress_out")
    # On residuals the covariates change no weight. They keep the held-out scores true to how the residuals were made.
    return closed_form(Stack(problem, [COVARIATE], curved=False, adjuster=confound_regression(problem)))
