"""The settings of cIBP-VAE and c-VAE that the user has left unset."""

import math

import numpy as np

from cibp_jax.config.settings import Settings
from cibp_jax.errors import UserError
from cibp_jax.protocol import Problem

FEW_ROWS = 20_000  # Below this, the encoder learns the training labels by heart unless it is restrained.
_MNIST_VALUES = 28 * 28 * 3
_WIDE_VALUES = 512
_LARGE_VALUES = 2**16  # Larger inputs get convolutions, and batches of a quarter the size.


def with_vae_defaults(settings: Settings, problem: Problem, gated: bool) -> Settings:
    """The default weights grow with the inputs' size, as the reconstruction term does."""
    if problem.spec.shape[0] > sum(problem.spec.blocks) > 0:
        raise UserError(
            "A VAE reconstructs its inputs, so they must stay fixed. Leave out --finetune, or change --method."
        )
    values, rows = math.prod(problem.spec.shape), problem.train_rows
    settings = settings.with_defaults(
        network="mlp" if values <= _LARGE_VALUES or len(problem.spec.shape) not in (2, 3, 4) else "conv",
        likelihood="bernoulli" if problem.unit_range else "gaussian",
        temperature=0.5 if gated else None,
        beta=1.0 if gated else None,
        keep="best",
    )
    if settings.recipe == "paper":
        signal = len(problem.spec.shape) == 2
        defaults: dict = {
            "widths": (500, 500),
            "units": 50 if signal else 100,
            "alpha": 20.0 if signal else 30.0,
            "learning_rate": 1e-3 if signal else 1e-4,
            "switches": 0,
            "zeta": 1.0,
            "kl_weight": 1.0,
            "batch_size": 128,
            "max_steps": int(np.clip(round(30 * rows / 128, -2), 1000, 30_000)),
        }
    else:
        size, small = values / _MNIST_VALUES, values < 512
        defaults = {
            "widths": (256, 256) if small or rows < FEW_ROWS else (384, 256),
            "units": 32 if small else 64,
            "alpha": 5.0 if small else 10.0,
            "learning_rate": 2e-3,
            "switches": min(8, (settings.units or 32) // 2),
            "zeta": round(200 * size**0.65, 1),
            "kl_weight": round(max(1, 5 * size**0.37), 1),
            "anchor": 1.0,
            "batch_size": (128 if rows >= 2000 else 64) // (4 if values > _LARGE_VALUES else 1),
            "max_steps": int(np.clip(round(rows / 14, -2), 1500, 20_000)),
        }
        if len(problem.spec.shape) == 1 and values > max(_WIDE_VALUES, rows):  # As from a backbone, for a small study.
            defaults |= {"widths": (128, 128), "max_steps": int(np.clip(round(rows / 2, -2), 400, 1500))}
    if not gated:
        defaults |= {"alpha": None, "anchor": None, "switches": 0}
    if settings.network != "mlp":
        defaults["widths"] = defaults["widths"][-1:]
    settings = settings.with_defaults(**defaults)
    return settings.with_defaults(validate_every=min(max(1, settings.total_steps // 10), 500))
