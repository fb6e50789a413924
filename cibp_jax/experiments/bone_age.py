"""Supplementary Figures 10 to 13 of the CF-Net paper: bone age from hand X-rays, with sex as the confounder."""

import numpy as np
import pandas as pd
from scipy import stats

from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.builtin.bone_age import SIMULATED_NOTE, TABLES
from cibp_jax.data.builtin.bone_age_simulation import simulate_bone_age
from cibp_jax.errors import UserError
from cibp_jax.evaluation.latents.probes import probe
from cibp_jax.evaluation.records import Record
from cibp_jax.evaluation.strata import rows_by_level, sample_rows
from cibp_jax.experiments.catalog import Reproduction
from cibp_jax.experiments.common.figures import curves, dots
from cibp_jax.experiments.common.job import Arm, Job, workdir_of
from cibp_jax.experiments.common.publish import publish
from cibp_jax.reporting.page import Block, Figure, Section, Table, colour, marker, new_figure
from cibp_jax.reporting.plots import legend
from cibp_jax.reporting.wording import number

_CFNET = "CF-Net"
_COHORT_MONTHS = "75:175"
_SPAN_MONTHS = 25
_FEWEST_IN_SPAN = 3  # Of each sex.
_PROBE_ROWS = 2000
_PAPER = Table(
    "The supplement's results on 3,153 test children of the RSNA set.",
    ["Figure", "Published"],
    [
        ["11", "Sex is read from ConvNet's features at 76% accuracy, and from CF-Net's at 61% (p < 0.01)."],
        ["12a", "The predicted ages of boys and girls differ more under Xie et al. than under CF-Net."],
        ["12b", "CF-Net with the cohort has a lower error than the other approaches (p = 0.0006)."],
        ["13", "The confounding is strongest between 100 and 150 months."],
    ],
)


class Outcome(Record):
    """One method on the test children. Errors are in months."""

    mae: float  # Of the seeds' mean prediction.
    mae_by_seed: list[float]
    p_against_cfnet: float | None
    gap: float  # The mean size of the gaps below, weighted by children.
    gap_by_span: list[tuple[float, float]]  # The middle of a span of ages, and the boys' error less the girls'.
    sex_accuracy: list[float | None]  # Of a probe of each seed's features.


def run(options: ReproduceOptions) -> Reproduction:
    shared = {
        "dataset": "bone_age",
        "data_dir": _data_dir(options),
        "data_option": "size=16" if options.quick else "size=32" if options.simulate else None,
        "recipe": options.recipe,
        "seeds": options.seeds or (1 if options.quick else 2),
        "steps": options.steps or (20 if options.quick else 1500),
        # Choosing the step with the least validation error would undo the removal, which costs some error.
        "keep": "last",
        "backbone": "none",  # The paper trains on the pixels.
        **({"network": "mlp", "widths": (8,)} if options.quick else {}),
    }
    methods = {"ConvNet": "plain", "Xie": "xie", _CFNET: "cfnet"}
    job = Job(options, "cohort", method=list(methods.values()), cohort=_COHORT_MONTHS, **shared)
    arms = {title: job.method(name) for title, name in methods.items()}
    arms["CF-Net, no cohort"] = Job(options, "none", method="cfnet", cohort="none", **shared).method("cfnet")

    children = {title: _test_children(arm) for title, arm in arms.items()}
    ours = {title: _figures(arm, children[title], children[_CFNET]) for title, arm in arms.items()}
    return publish(
        "bone_age",
        options,
        title="CF-Net on bone age",
        about=[
            "The protocol of Supplementary Figures 10 to 13 of Zhao, Adeli and Pohl. Ages are in months. Errors are "
            "those of the seeds' mean prediction.",
            f"The supplement gives neither its network, its split nor its cohort. We use this library's network, test "
            f"on a seeded quarter, and take the ages {_COHORT_MONTHS.replace(':', ' to ')} as the cohort, resampled so "
            "that the sexes share one distribution of age. Sex is read from the features by a linear SVM.",
        ],
        sections=[
            Section("Paper's Figures 10 and 11: sex in the data and in the features", _sex_blocks(job, ours)),
            Section("Paper's Figure 12: errors", _error_blocks(ours)),
            Section("Paper's Figure 13: predicted and true age", [_scatter(*pair) for pair in children.items()]),
        ],
        ours=ours,
        summary=[
            f"{title}: MAE {number(found.mae)} months; gap between the sexes at one age {number(found.gap)}; "
            f"sex read from the features at {number(np.median(found.sex_accuracy))}"
            for title, found in ours.items()
        ],
        paper=[_PAPER],
        stand_in=SIMULATED_NOTE if SIMULATED_NOTE in job.dataset.notes else None,
    )


def _data_dir(options: ReproduceOptions) -> str:
    if options.data_dir and options.simulate:
        raise UserError("Pass either --data_dir or --simulate, but not both.")
    if options.data_dir:
        return options.data_dir
    if not (options.simulate or options.quick):
        raise UserError("bone_age needs --data_dir, your copy of the RSNA training set, or else --simulate.")
    folder = workdir_of(options) / ("simulated_quick" if options.quick else "simulated")
    if not (folder / TABLES[0]).exists():
        simulate_bone_age(folder, rows=200 if options.quick else 4000)
    return str(folder)


def _test_children(arm: Arm) -> pd.DataFrame:
    arrays = arm.arrays()
    children = arm.job.dataset.table.iloc[arrays["test/rows"]].assign(predicted=arrays["test/prediction"])
    return children.assign(error=children["predicted"] - children["boneage"])


def gaps_by_span(children: pd.DataFrame) -> pd.DataFrame:
    """By the middle of each span of ages that has both sexes: the boys' mean error minus the girls', and the count."""
    middles = (children["boneage"] // _SPAN_MONTHS + 0.5) * _SPAN_MONTHS
    errors = children.groupby([middles, "sex"])["error"]
    means, counts = (cells.unstack().reindex(columns=["F", "M"]) for cells in (errors.mean(), errors.size()))
    spans = pd.DataFrame({"gap": means["M"] - means["F"], "children": counts.sum(axis=1)})
    return spans[(counts >= _FEWEST_IN_SPAN).all(axis=1)]


def _figures(arm: Arm, children: pd.DataFrame, reference: pd.DataFrame) -> Outcome:
    spans, sizes = gaps_by_span(children), children["error"].abs()
    test = None if children is reference else stats.ttest_rel(sizes, reference["error"].abs()).pvalue
    return Outcome(
        mae=sizes.mean(),
        mae_by_seed=arm.by_seed("mae"),
        p_against_cfnet=test,
        gap=np.average(spans["gap"].abs(), weights=spans["children"]) if len(spans) else np.nan,
        gap_by_span=list(spans["gap"].items()),
        sex_accuracy=_sex_accuracies(arm),
    )


def _sex_accuracies(arm: Arm) -> list[float | None]:
    fold, sex = arm.job.folds[0], arm.job.dataset.confounders[0]
    fit, test = fold.train[sample_rows(len(fold.train), _PROBE_ROWS)], fold.tests["test"]
    return [
        probe(arm.apply(run, fit)["features"], sex.take(fit), arm.apply(run, test)["features"], sex.take(test))
        for run in arm.trained.chosen
    ]


def _sex_blocks(job: Job, ours: dict[str, Outcome]) -> list[Block]:
    rows = job.folds[0].train
    ages, sexes = job.dataset.label.values[rows], dict(rows_by_level(job.dataset.confounders[0].take(rows)))
    figure, (axes,) = new_figure()
    handles = [
        axes.hist(ages[members], range(0, 241, 12), color=colour(index), alpha=0.6)[2]
        for index, members in enumerate(sexes.values())
    ]
    axes.set(xlabel="Bone age (months)", ylabel="Training children")
    legend(axes, handles, list(sexes))
    caption = (
        "After Figure 11. Sex read from each seed's features, on test children. Age alone tells something of sex, so "
        "features that are free of sex at a given age still score above chance."
    )
    accuracies = {title: found.sex_accuracy for title, found in ours.items()}
    return [Figure("After Figure 10. The ages of each sex.", figure), dots(caption, accuracies, "Accuracy", [0.5])]


def _error_blocks(ours: dict[str, Outcome]) -> list[Block]:
    gaps = {title: np.reshape(found.gap_by_span, (-1, 2)) for title, found in ours.items()}
    caption = f"After Figure 12a. The boys' mean error minus the girls', in spans of {_SPAN_MONTHS} months."
    errors = {title: found.mae_by_seed for title, found in ours.items()}
    return [
        curves(caption, gaps, [0], xlabel="Bone age (months)", ylabel="Boys minus girls (months)"),
        dots("After Figure 12b. Each seed's error on test children.", errors, "Mean absolute error (months)"),
        Table(
            "The gap is the mean size of Figure 12a's differences, weighted by children. p is an uncorrected paired "
            "t-test of the children's absolute errors against CF-Net's.",
            ["Method", "MAE", "Gap", "p"],
            [[title, found.mae, found.gap, found.p_against_cfnet] for title, found in ours.items()],
        ),
    ]


def _scatter(title: str, children: pd.DataFrame) -> Figure:
    figure, (axes,) = new_figure(size=(3.6, 3.6))
    sexes = dict(list(children.groupby("sex")))
    handles = [
        axes.scatter(
            own["boneage"], own["predicted"], 9, colour(index), marker=marker(index), lw=0, alpha=0.6, rasterized=True
        )
        for index, own in enumerate(sexes.values())
    ]
    axes.axline((100, 100), slope=1, color="0.3", linewidth=0.8)
    axes.set(xlabel="Bone age (months)", ylabel="Predicted (months)")
    legend(axes, handles, list(sexes))
    return Figure(f"{title}, on {len(children):,} test children.", figure)
