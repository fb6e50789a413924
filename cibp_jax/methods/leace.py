"""A plain network, then LEACE (Belrose et al., 2023) on its features and a refitted last layer.

The eraser is fitted within the label, which makes it a far stronger rival. `--cohort=none` gives the published form.
"""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.heads import feature_eraser, leace_head
from cibp_jax.training.supervised import supervised


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "leace")
    return supervised(
        settings,
        problem,
        transforms=[feature_eraser(problem)],
        head=leace_head(problem, within_label=settings.cohort != "none"),
        criterion="balanced",
        average=True,
        reads=["cohort"] if settings.cohort in (None, "each", "none") else [],
    )
