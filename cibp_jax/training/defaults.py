"""The settings of a supervised network that the user has left unset."""

import numpy as np

from cibp_jax.config.settings import Settings
from cibp_jax.nets.features import default_network, paper_network
from cibp_jax.protocol import Problem
from cibp_jax.training.criteria import VALIDATION_ROWS

_PAPER: dict[str, dict] = {
    "blob": {"head_widths": (16,), "batch_size": 96, "learning_rate": 1e-4, "max_steps": 15_000},
    "mri": {"head_widths": (64, 32), "batch_size": 64, "learning_rate": 2e-4, "max_steps": 1000},
    "ecg": {"head_widths": (), "batch_size": 64, "learning_rate": 1e-4, "max_steps": 15_000, "keep": "best"},
}


def with_supervised_defaults(settings: Settings, problem: Problem) -> Settings:
    """Fills in what is still unset. A method puts its own defaults in first."""
    paper = settings.recipe == "paper"
    settings = settings.with_defaults(network=(paper_network if paper else default_network)(problem.spec))
    preset = _PAPER.get(settings.network) if isinstance(settings.network, str) else None
    if paper:
        settings = settings.with_defaults(**(preset or _PAPER["blob"])).with_defaults(keep="last")
        return settings.with_defaults(validate_every=max(1, settings.total_steps // 30))
    small = problem.train_rows < 500
    settings = settings.with_defaults(
        head_widths=preset["head_widths"] if preset else (),
        batch_size=32 if small else 64,
        learning_rate=2e-3,
        max_steps=int(np.clip(round(problem.train_rows / 10, -2), 600, 6000)),
        keep="best",
        patience=12,
    )
    # In a short job, still train on about as many rows between validations as one of them reads.
    fewest = max(1, min(problem.train_rows // 5, VALIDATION_ROWS) // 64)
    every = min(int(np.clip(settings.total_steps // 30, fewest, 200)), settings.total_steps)
    return settings.with_defaults(validate_every=every)
