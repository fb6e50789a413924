"""Options of `cibp audit`."""

import dataclasses
from typing import Any

from cibp_jax.config.backbone import BackboneOptions
from cibp_jax.config.data import ColumnOptions, DataOptions
from cibp_jax.config.options import Options, option

INPUT_FLAGS = ("backbone", "input_shape", "channel_axis", "leads", "sampling_rate", "orientation")


def _as_in_training(group: type[Options], name: str) -> Any:
    field = group.__dataclass_fields__[name]
    return dataclasses.field(default=field.default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True)
class AuditOptions(ColumnOptions):
    """What to audit, and how."""

    prediction: Any = option(
        None,
        "A column of scores, probabilities, classes or amounts; several columns of class probabilities or of an "
        "embedding, as a list or a glob; a table of them, such as `cibp predict` writes, joined on --id; "
        "or a .npy or .npz:key whose rows match the table's.",
    )
    inputs: Any = option(
        None, "The model's inputs, or embeddings of them, in any form that train takes. They are searched for factors."
    )
    backbone: str | None = _as_in_training(BackboneOptions, "backbone")
    input_shape: tuple[int, ...] = _as_in_training(DataOptions, "input_shape")
    channel_axis: str = _as_in_training(DataOptions, "channel_axis")
    leads: tuple[str, ...] = _as_in_training(DataOptions, "leads")
    sampling_rate: float | None = _as_in_training(DataOptions, "sampling_rate")
    orientation: str | None = _as_in_training(DataOptions, "orientation")
    positive: str | None = option(None, "The class that a higher score stands for, when there are two.")
    classes: tuple[str, ...] = option((), "The class of each column of probabilities, if their names do not say.")
    threshold: float | None = option(None, "The score from which a row counts as the --positive class.")
    permutations: int = option(
        1000, "Random draws behind each p-value. Raised if --significance needs more.", low=99, high=10**5
    )
    significance: float = option(
        0.05, "The corrected p-value up to which a dependence is reported.", low=1e-4, high=0.5
    )
    caliper: float = option(0.2, "How many standard deviations apart two matched rows may be.", low=1e-3, high=10)
    seed: int = option(0, "Seeds the permutations, the intervals and the matching.", low=0, high=2**31 - 1)
    workdir: str | None = option(None, "The folder for report.html, audit.json and, with --inputs, factors.csv.")
