"""Group DRO (Sagawa et al., 2020): descends the loss of the worst cells of label × confounders.

λ is the paper's group adjustment: a cell of n rows counts as λ / √n worse than it looks, since it overfits sooner.
"""

from cibp_jax.config.settings import Settings
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.checks import require_confounders
from cibp_jax.training.supervised import supervised
from cibp_jax.training.worst_cells import cell_loss, cell_sampler, worst_cell_game


def build(settings: Settings, problem: Problem) -> Method:
    require_confounders(problem, "group_dro")
    return supervised(
        settings.with_defaults(lam=1.0),
        problem,
        samplers=[cell_sampler(problem)],
        loss=cell_loss(problem),
        game=worst_cell_game(problem),
        criterion="balanced",
        average=True,
        reads=["lam"],
        sweep={"lam": (0.0, 1.0, 3.0)},
    )
