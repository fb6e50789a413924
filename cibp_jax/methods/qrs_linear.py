"""The ECG baseline of Gyawali et al.: a linear model on each lead's integral over the 120 ms of the QRS complex."""

import flax.linen as nn
import optax
from jax import Array

from cibp_jax.config.settings import Settings
from cibp_jax.data.ecg import BEAT_SECONDS, QRS_SECONDS, qrs_integral
from cibp_jax.errors import UserError
from cibp_jax.protocol import Method, Problem
from cibp_jax.training.supervised import supervised


class QrsIntegral(nn.Module):
    sampling_rate: float

    def __call__(self, beats: Array, train: bool = False, axis_name: str | None = None) -> Array:
        # Divided by the window's length, the integrals keep the scale of the standardised leads.
        return qrs_integral(beats, self.sampling_rate) / (1000 * QRS_SECONDS)


def build(settings: Settings, problem: Problem) -> Method:
    if len(problem.spec.shape) != 2:
        raise UserError(f"--method=qrs_linear needs ECG beats of (time, leads), not inputs of {problem.spec.shape}.")
    spec, paper = problem.spec, settings.recipe == "paper"
    return supervised(
        settings.with_defaults(network="mlp", head_widths=(), learning_rate=2e-3 if paper else 2e-2, keep="best"),
        problem,
        body=QrsIntegral(spec.sampling_rate or spec.shape[0] / BEAT_SECONDS),  # A bare array is taken as 1 s beats.
        optimizer=optax.identity() if paper else optax.scale_by_adam(),
    )
