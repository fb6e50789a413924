"""ComBat (Johnson et al., 2007; Fortin et al., 2018), and then ridge regression. It needs confounders to predict.

The harmonisation is fitted within the training fold, and never sees the label. A site that training did not see is
left as it is.
"""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.adjustments import combat
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.closed_form import Stack, closed_form
from cibp_jax.training.ridge_heads import COVARIATE


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "combat")
    return closed_form(Stack(problem, [COVARIATE], curved=False, adjuster=combat(problem)))
