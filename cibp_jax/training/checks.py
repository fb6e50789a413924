"""What a method asks of a problem before it builds anything. Closed-form methods use it, so it imports no network."""

from cibp_jax.errors import UserError
from cibp_jax.protocol import Problem

MANY_ROWS = 10_000
_SMALL_SIDES = range(16, 96)


def require_confounders(problem: Problem, method: str) -> None:
    if not problem.confounders:
        raise UserError(f"--method={method} removes confounders, so it needs --confounders: the columns to remove.")


def many_small_pictures(problem: Problem) -> bool:
    sides = problem.spec.shape[:-1]
    return problem.train_rows >= MANY_ROWS and len(sides) == 2 and all(side in _SMALL_SIDES for side in sides)
