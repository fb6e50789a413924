"""What metrics.json holds. A float that the rows do not define is NaN, which is null in the file."""

from typing import Any, NamedTuple

from cibp_jax.data.dataset import InputSpec
from cibp_jax.engine.plan import Run
from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.cohort import Missingness, Subgroup
from cibp_jax.evaluation.curves import Curves
from cibp_jax.evaluation.findings import AuditResult, Estimate, Probe, Scores, StratumScores
from cibp_jax.evaluation.importance import Importance
from cibp_jax.evaluation.latents.findings import Latents
from cibp_jax.evaluation.records import Record

UNADJUSTED = ("plain", "linear")  # A removal is measured against the first of these that its job has.
_NO_REMOVAL = (*UNADJUSTED, "cibp_vae", "cvae", "qrs_linear")


class ConfounderFigures(Record):
    """How far a model leans on one confounder. A stratum is a category, or a half of an amount."""

    dcor2: float  # Of the features, within labels. Each fold has its own feature space, so this is a mean over folds.
    dcor2_by_label: dict[str, float]
    mean_cell_accuracy: float | None = None  # Over classes × strata, if the label has classes.
    worst_cell_accuracy: float | None = None
    worst_cell_rows: int | float | None = None  # With few, that accuracy is rough.
    signed_error: dict[str, float] | None = None  # In each stratum, if the label is an amount.
    error_gap: float | None = None  # The range of those.


class Figures(Record):
    """One seed's predictions pooled over its folds, or a summary of seeds."""

    scores: dict[str, float]  # By the names that `scores.scores` gives.
    matched: dict[str, float]  # The same, on the rows matched for all confounders.
    confounders: dict[str, ConfounderFigures]


class SeedFigures(Figures):
    seed: int
    runs: list[int]
    rows: int


class OverSeeds(Record):
    median: Figures
    worst: Figures


class HeldOut(OverSeeds):
    """The chosen runs on one held-out set."""

    rows: int
    seeds: list[SeedFigures]
    audit: AuditResult  # Of each row's mean prediction by the runs that held it out.


class SweptSetting(Record):
    setting: dict[str, float]
    criterion: float  # The median over its runs, on validation rows.
    chosen: bool  # In any fold.
    tests: dict[str, OverSeeds]


class FeatureContent(Record):
    """What the best run's features hold about one confounder, given the label."""

    levels: tuple[str, ...] | None
    probe: Probe
    mutual_information: float  # In nats.


class Performance(Record):
    """How well one method predicts held-out rows, and how much it leans on the confounders."""

    headline: str  # "balanced_accuracy" or "mae".
    tests: dict[str, HeldOut]  # "test" and any "test_…", or "validation" if the split has no test rows.
    sweep: list[SweptSetting]  # Empty unless several settings were tried.
    features: dict[str, FeatureContent]  # For each confounder.
    feature_rows: int  # The most rows of a fold that dcor² is measured on.
    curves: tuple[Curves, ...] = ()  # These three are of the first held-out set.
    by_partition: tuple[StratumScores, ...] = ()  # For each level of --holdout, or of the user's column of folds.
    importance: list[Importance] | None = None  # For a table of features, largest first.

    @property
    def first_test(self) -> HeldOut:
        return next(iter(self.tests.values()))


class AucTest(Record):
    """DeLong's two-sided test of the reference's AUC, which is the first, against a method's."""

    first_auc: float
    second_auc: float
    standard_error: float
    p_value: float
    p_adjusted: float  # By Holm's rule, over the methods.


class Pair(Record):
    """One method against the reference, on the same rows."""

    method: str
    test: str
    subset: str  # "all", "matched", or the matched rows of one stratum.
    rows: int
    difference: Estimate  # In the headline score: the method's less the reference's.
    delong: AucTest | None = None  # Needs two classes.


class Comparison(Record):
    reference: str | None = None  # None for a job of one method.
    pairs: tuple[Pair, ...] = ()


class Baseline(Record):
    """The method `linear`, which removes nothing, on the first held-out set."""

    audit: AuditResult
    importance: list[Importance] | None
    pairs: tuple[Pair, ...]  # Each method against it.


class CandidateScore(Record):
    name: str
    criterion: float  # On rows that it was not fitted to. Lower is better.
    weight: float  # Its share in the run's prediction.


class Ranking(Record):
    """The predictors among which one run chose, best first."""

    run: int
    candidates: list[CandidateScore]


class DataDescription(Record):
    name: str
    rows: int
    label: str
    classes: tuple[str, ...] | None
    confounders: list[str]
    known: list[str]
    known_fingerprint: str  # The known columns may change without training again.
    spec: InputSpec
    notes: list[str]  # How the data was read, as it was printed.
    folds: list[dict[str, int]]  # The rows in each part of each fold.
    warnings: tuple[str, ...] = ()  # The notes that are cautions.
    partition: str | None = None  # The column whose levels are each held out whole.
    backbone: str | None = None  # The pretrained network that made the inputs.


class MethodMetrics(Record):
    settings: dict[str, Any]  # As in config.json.
    runs: list[Run]
    chosen: list[int]  # The indices of the runs whose setting is best on their fold's validation rows.
    best: int
    performance: Performance | None = None  # None until the runs are evaluated.
    latents: Latents | None = None  # Of a method with a decoder.
    rankings: tuple[Ranking, ...] = ()  # For each chosen run, if the method chooses among predictors.

    @property
    def chosen_runs(self) -> list[Run]:
        return [run for run in self.runs if run.index in self.chosen]


class Metrics(Record):
    data: DataDescription
    methods: dict[str, MethodMetrics]
    comparison: Comparison | None = None  # None until the runs are evaluated.
    unadjusted: Baseline | None = None  # Of a removal job that has no unadjusted method of its own.
    confounders_only: Scores | None = None  # Of a model of the confounders alone, on the first held-out set.
    cohort: tuple[Subgroup, ...] = ()
    missingness: Missingness | None = None

    def removes(self, method: str) -> bool:
        return method not in _NO_REMOVAL and bool(self.data.confounders or method == "debias")

    @property
    def lead(self) -> str:
        """The method that the report leads with: the first that removes, or else the first."""
        return next(filter(self.removes, self.methods), next(iter(self.methods)))

    @property
    def performances(self) -> dict[str, Performance]:
        return {name: method.performance for name, method in self.methods.items() if method.performance}


class Results(NamedTuple):
    """All that a report is drawn from."""

    metrics: Metrics
    arrays: dict[tuple[str, str], Arrays]  # By method and analysis, which is "performance" or "latents".
