"""Deep feature reweighting (Kirichenko et al., 2023): a plain network, its last layer refitted on balanced rows.

Those are the validation rows, so it is validated by cross-fitting. λ scales the last layer's ridge.
"""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.heads import reweighted_head
from cibp_jax.training.supervised import supervised


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "dfr")
    return supervised(
        settings.with_defaults(lam=1.0),
        problem,
        head=reweighted_head(problem),
        criterion="balanced",
        average=True,
        reads=["lam"],
        sweep={"lam": (0.1, 1.0, 10.0)},
    )
