"""What the analysis of a VAE's codes finds. docs/latents.md explains each figure.

A score is an accuracy, or R² for a continuous column. It is None where the rows do not define it.
"""

import msgspec

from cibp_jax.evaluation.factor_measures import Association
from cibp_jax.evaluation.records import Record

ByColumn = dict[str, float | None]


class Reconstruction(Record):
    rms_error: float | None  # In the inputs' units.
    keeps: ByColumn  # The reference models' scores on reconstructions.


class Usage(Record):
    """How much of the truncation K is used."""

    units: int
    in_use: int | float  # Units whose code varies between rows.
    nearly_full: bool | None = None  # A median has none.
    varying: int | float | None = None  # Gates that are open in some rows only.
    active_per_row: float | None = None


class GateScores(Record):
    """The gate that best tells a factor. A median has only the accuracies."""

    validation_balanced_accuracy: float
    balanced_accuracy: float | None
    gate: str | None = None
    level: str | None = None  # The level of the column that counts as present.
    open_means_present: bool | None = None


class PredictionChange(Record, kw_only=True):
    """The prediction after a flip, against those for the input and for its reconstruction."""

    keeps_class: float | None = None  # Shares of rows, if the label has classes.
    keeps_class_of_reconstruction: float | None = None
    prediction_shift: float | None = None  # Mean absolute changes, if it is an amount.
    prediction_shift_of_reconstruction: float | None = None


class FlipScores(PredictionChange):
    """The shares of reconstructions in which flipping a factor's gate reverses that factor."""

    adds: float | None
    removes: float | None
    adds_or_removes: float | None


class RowCounts(Record):
    reference: int | float = msgspec.field(name="judge")  # Training rows of the reference models.
    val: int | float
    test: int | float
    flipped: int | float
    bounds: int | float


class CodeFigures(Record):
    """The figures of one run, or their medians over runs."""

    reconstruction: Reconstruction
    features: Usage
    active_by_level: dict[str, dict[str, float]]  # Column, level: the mean number of open gates in a row.
    probes: dict[str, ByColumn]  # For each code.
    group_probes: dict[str, float | None]  # For each code.
    swaps: ByColumn
    gates: dict[str, GateScores]  # For each factor.
    flips: dict[str, FlipScores]
    bounds: dict[str, float | None]  # The ELBO's terms.
    rows: RowCounts
    references: ByColumn = msgspec.field(name="judges")  # The reference models' scores on real test rows.
    chance: ByColumn
    group_chance: float | None
    scored_on: str | None = None  # The held-out set, or "val".
    index: int | None = None  # A median has no run, seed or fold.
    seed: int | None = None
    fold: int | None = None


class Match(Record):
    """The gate of another run that is nearest to a switch."""

    run: int
    name: str
    inverted: bool
    agreement: float  # Their correlation on test rows, after any inversion.


class FlipEffects(PredictionChange):
    changes: ByColumn  # The share of reconstructions in which a flip changes what the reference model reads.


class Switch(Record):
    """A gate of the best run that is on in some rows and off in others."""

    name: str
    unit: int
    on: float | None  # The share of test rows.
    found_in: int  # Runs, this one among them,
    runs: int  # out of those of the same fold.
    matches: list[Match]
    repeats: str | None  # A higher switch of the same run that says the same.
    associations: dict[str, Association] = msgspec.field(name="ties")
    flip: FlipEffects | None = None  # Only the first few are flipped.
    # Workdirs of format 1 have none of these.
    label_association: float | None = None  # On training and validation rows.
    reliance: float | None = None  # The partial correlation with the model's output, on validation rows.
    stability: float | None = None  # Of the factor that it is anchored to, if any.
    part_of: str | None = None  # The broader switch of which it is a subtype.


class Axis(Record):
    """A continuous factor that the best run's search found. The fields are as in `Switch`."""

    name: str
    unit: int
    stability: float
    label_association: float
    reliance: float
    associations: dict[str, Association]


class Latents(Record):
    """The analysis of one method."""

    best: int  # The index of the run that is drawn.
    label: str
    continuous: list[str]  # The columns whose score is R².
    left_out: list[str]  # Columns beyond the limits.
    runs: list[CodeFigures]
    median: CodeFigures
    switches: list[Switch]  # In rank order.
    axes: list[Axis] = msgspec.field(default_factory=list)

    @property
    def best_run(self) -> CodeFigures:
        return next(run for run in self.runs if run.index == self.best)
