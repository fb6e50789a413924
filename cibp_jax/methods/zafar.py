"""The baseline after Zafar et al. (2017): no adversary, and λ·|corr(score, c)| in the cohort added to the task loss."""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.cohort import COHORT_SETTINGS, Cohort, with_cohort_defaults
from cibp_jax.training.penalties import cohort_correlation
from cibp_jax.training.supervised import supervised


def build(settings: Settings, problem: Problem) -> Method:
    settings = with_cohort_defaults(settings, problem, "zafar")
    cohort = Cohort.parse(settings.cohort, problem)
    return supervised(
        settings,
        problem,
        samplers=[cohort.sampler(settings)],
        penalties=[cohort_correlation(settings, problem, cohort)],
        reads=COHORT_SETTINGS,
    )
