"""What a method is told. A setting left as None takes the method's default, which depends on the recipe and data."""

import dataclasses
from typing import Any, Self

from cibp_jax.config.deconfound import DeconfoundSettings
from cibp_jax.config.network import NetworkSettings
from cibp_jax.config.options import Options, option
from cibp_jax.config.removal import RemovalSettings
from cibp_jax.config.vae import VaeSettings


@dataclasses.dataclass(frozen=True)
class TrainingSettings(Options):
    """Settings of every method that trains a network."""

    recipe: str = option("default", "What works best, or the paper's settings.", choices=("default", "paper"))
    steps: int | None = option(None, "Train exactly this many steps.", low=1, high=10**9)
    max_steps: int | None = option(None, "Without --steps, stop here at the latest.", low=1, high=10**9)
    patience: int | None = option(None, "Without --steps, stop after this many validations with no gain.", low=1)
    validate_every: int | None = option(None, "Steps between validations.", low=1, high=10**6)
    keep: str | None = option(None, "Keep the model best on validation rows, or the last.", choices=("best", "last"))
    batch_size: int | None = option(None, "Rows in a batch, over all devices.", low=2, high=2**16)
    learning_rate: float | None = option(None, "The optimiser's step size.", low=0, traced=True)
    precision: str = option(
        "float32", "The type of the networks' products. Losses stay in float32.", choices=("float32", "bfloat16")
    )


TRAINING_SETTINGS = tuple(TrainingSettings.names())


@dataclasses.dataclass(frozen=True)
class SupervisedSettings(Options):
    """Settings of every network that is not a VAE."""

    average: bool | None = option(None, "Validate and deliver a running mean of the weights.")
    criterion: str | None = option(
        None,
        "What picks the step and the setting: the validation loss, or that loss balanced over the confounders.",
        choices=("plain", "balanced"),
    )


@dataclasses.dataclass(frozen=True)
class CandidateSettings(Options):
    """What `deconfound` chooses among."""

    candidates: str | None = option(
        None,
        "What deconfound fits: closed-form heads, a trained network, or all. Default: all for pictures with no "
        "backbone, for 10,000 training rows of other raw inputs, or if a setting of the network is given; else heads.",
        choices=("heads", "network", "all"),
    )


@dataclasses.dataclass(frozen=True)
class Settings(
    CandidateSettings,
    DeconfoundSettings,
    RemovalSettings,
    VaeSettings,
    NetworkSettings,
    SupervisedSettings,
    TrainingSettings,
):
    """All settings. Each method declares those that it reads, in `Method.reads`."""

    def with_defaults(self, **defaults: Any) -> Self:
        """Fills in those of `defaults` that are still None, so the first caller wins."""
        return dataclasses.replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    @property
    def total_steps(self) -> int:
        """The length of the learning-rate schedule."""
        total = self.steps or self.max_steps
        assert total is not None, "A method must give max_steps a default."
        return total

    @classmethod
    def traced_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.metadata["traced"]]

    def tuning(self) -> dict[str, float]:
        """The traced settings that are in use."""
        return {name: getattr(self, name) for name in self.traced_names() if getattr(self, name) is not None}
