"""What an audit returns. The fields are the keys of audit.json, where NaN, a figure that is not defined, is null."""

import dataclasses
from math import isnan, nan

from cibp_jax.evaluation.factor_findings import FactorSearch


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A figure and the ends of its 95% interval."""

    value: float = nan
    low: float = nan
    high: float = nan

    @property
    def has_interval(self) -> bool:
        return not isnan(self.low)


type Scores = dict[str, Estimate]  # By the names that `scores.scores` gives.


@dataclasses.dataclass(frozen=True, kw_only=True)
class StratumShift(Estimate):
    """How far the score in one stratum of a confounder lies from its mean, among rows of the same label."""

    stratum: str
    rows: int


@dataclasses.dataclass(frozen=True)
class StratumScores:
    stratum: str
    rows: int
    scores: Scores | None = None


@dataclasses.dataclass(frozen=True)
class Probe:
    """How well features give a confounder away. Squared errors are in units of its variance given the label."""

    loss: float = nan
    correlation: float = nan  # Of the held-out guesses with the confounder. Near or below 0 if it learnt nothing.
    null_mean_loss: float = 1.0  # Of always guessing the mean.
    null_random_loss: float = 2.0  # Of guessing the value of another row, drawn at random.


@dataclasses.dataclass(frozen=True)
class Overlap:
    """A confounder's histogram for each label."""

    counts: dict[str, list[int]]  # For each class, or each third of an amount.
    edges: list[float] | None = None  # Of the bins of an amount.
    levels: list[str] | None = None  # Or the categories.


@dataclasses.dataclass(frozen=True)
class Imbalance:
    """The largest standardised difference in a confounder between classes, before and after matching."""

    before: float = nan
    after: float = nan


@dataclasses.dataclass(frozen=True)
class Matched:
    """The rows among which the confounders say next to nothing about the label."""

    rows: int
    imbalance: dict[str, Imbalance]  # For each confounder.
    scores: Scores | None = None  # None if no rows could be matched.
    strata: list[StratumScores] | None = None  # Of a lone confounder.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Control:
    """What some confounders predict on their own, and what the model predicts once they cannot help."""

    baseline: Scores | None = None  # Cross-validated. None with too few groups.
    matched: Matched | None = None  # None for an embedding.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dependence:
    """The outcome of one test of the model's output, given the label."""

    rows: int  # In which the confounders are recorded.
    groups: int  # The independent units among those rows.
    p_value: float = nan  # NaN if it cannot be tested.
    p_adjusted: float = nan  # Corrected for all the tests. A confounder that acts only in a pair has the pair's.
    detected: bool = False
    verdict: str = ""  # All this in plain words.
    profile: list[StratumShift] | None = None  # None for an embedding.

    @property
    def tested(self) -> bool:
        return not isnan(self.p_value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding(Dependence, Control):
    """Everything about one confounder."""

    shape: str | None = None  # Where the evidence is strongest: "trend", "curve" or "other".
    inseparable: str | None = None  # Why these rows cannot tell it from the label.
    dcor2: float = nan  # The unbiased squared distance correlation, averaged over labels.
    dcor2_by_label: dict[str, float] | None = None
    dcor2_rows: int | None = None  # How many rows those were measured on.
    partial_correlation: Estimate | None = None  # Of an amount or a two-valued confounder.
    slope: Estimate | None = None  # For each unit of an amount.
    probe: Probe | None = None  # Of an embedding.
    overlap: Overlap | None = None
    strata: list[StratumScores] | None = None  # In each category, or each half of an amount.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interaction(Dependence):
    """Whether two confounders act together, beyond what each does alone."""

    confounders: tuple[str, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditResult:
    """Everything that an audit found."""

    label: str
    classes: list[str] | None = None  # None for an amount. Of two, the second is the positive one.
    score_name: str  # The number whose slopes and shifts are given, in words.
    rows: int
    groups: int
    permutations: int
    significance: float
    caliper: float
    headline: str  # The score that stands for the rest.
    scores: Scores | None = None  # On all rows. None for an embedding.
    confounders: dict[str, Finding]
    interactions: list[Interaction] = dataclasses.field(default_factory=list)  # Of each pair of confounders.
    together: Control | None = None  # For all confounders at once, if there are several.
    unrecorded: FactorSearch | None = None  # What was found in the inputs, if there were any.
    notes: list[str] = dataclasses.field(default_factory=list)  # How the columns were read, and the warnings.
    warnings: list[str] = dataclasses.field(default_factory=list)

    @property
    def control(self) -> Control | None:
        """For all confounders at once, however many there are."""
        return self.together or next(iter(self.confounders.values()), None)

    @property
    def verdicts(self) -> list[str]:
        """One for each confounder, and one for each pair that was found to act together."""
        found = [pair for pair in self.interactions if pair.detected]
        return [test.verdict for test in (*self.confounders.values(), *found)]
