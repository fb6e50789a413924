"""Supplementary Figure 1 of the CF-Net paper: its synthetic study, with a fresh and a reversed test set besides."""

import numpy as np

from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.builtin.blobs import BEST_ACCURACY_WITHOUT_CONFOUNDER, diagonal_mask
from cibp_jax.evaluation.records import Record
from cibp_jax.evaluation.seeds import median_of
from cibp_jax.experiments.catalog import Reproduction
from cibp_jax.experiments.common.figures import curves, dots
from cibp_jax.experiments.common.job import Arm, Job, dependence
from cibp_jax.experiments.common.publish import publish
from cibp_jax.reporting.examples import draw_examples
from cibp_jax.reporting.model_figures import saliency_figure, tsne_figure
from cibp_jax.reporting.page import Block, Figure, Section, Table, colour, new_figure
from cibp_jax.reporting.plots import legend
from cibp_jax.reporting.wording import number

_PLAIN, _CFNET, _NO_COHORT, _SADEGHI, _ZAFAR = "ConvNet", "CF-Net", "CF-Net, no cohort", "Sadeghi", "Zafar"
_MEASURES = {"dcor2": "dcor² of the features and c", "mutual_information": "Mutual information (nats)"}
_PAPER = Table(
    "The supplement's statements. It gives its curves as pictures only.",
    ["Panel", "Published"],
    [
        ["d", "The best accuracy without c is 90%. ConvNet exceeds it, and only CF-Net with the cohort matches it."],
        ["e, f", "CF-Net lowers dcor and mutual information in both groups. Without the cohort, it does so less."],
        ["g, h", "CF-Net's features depend on c less than those of Sadeghi et al. and Zafar et al."],
        ["i", "The t-SNE of ConvNet's features follows c, and that of CF-Net's does not."],
        ["j", "ConvNet looks at all four bumps, and CF-Net only at the diagonal two."],
    ],
)


class Stage(Record):
    """The median seed on its training images, after some number of steps."""

    accuracy: float
    dcor2: dict[str, float]  # In each group.
    mutual_information: dict[str, float]


class Outcome(Record):
    """One method. The lists have an entry for each seed."""

    like: list[float]  # Accuracy on fresh images.
    reversed: list[float]
    dcor2: list[float]  # In the group where it is larger.
    saliency_on_diagonal: float  # The best run's share.
    training: dict[int, Stage]  # By step.


def run(options: ReproduceOptions) -> Reproduction:
    total = options.steps or (20 if options.quick else 15_000)
    recipe = options.recipe or "paper"
    # A workdir keeps one model for each run, so each point of a curve is a job of that length. Random keys depend on
    # the step alone, so at the paper's constant learning rate a shorter job is exactly the start of a longer one.
    stops = sorted({max(1, total // share) for share in ((2, 1) if options.quick else (60, 15, 5, 1))})
    stages = {steps: _train(options, recipe, steps, last=steps == total, every=stops[0]) for steps in stops}
    arms = stages[total]
    ours = {
        title: _outcome(arm, {steps: _on_training_rows(stages[steps][title]) for steps in stops})
        for title, arm in arms.items()
    }
    return publish(
        "blobs",
        options,
        title="CF-Net on synthetic blobs",
        about=[
            f"Supplementary Figure 1 of Zhao, Adeli and Pohl, in the {recipe} recipe, for {total:,} steps. The cohort "
            "is group 0, the supplement's Group 1.",
            "The supplement's optimum of 90% is wrong. A third of each group lies where the ranges of σ overlap, so a "
            "classifier that ignores c can reach 83.3%, and anything above that is the confounder at work.",
            "The supplement scores its training images. We add fresh ones, and fresh ones with c's ranges reversed.",
        ],
        sections=[
            Section("Fresh test images", _held_out_blocks(ours)),
            Section("Panels a to c: the data", _data_panels(arms[_PLAIN].job)),
            Section("Panels d to h: during training", _training_panels(ours)),
            Section("Panels i and j: features and saliency", _inside_panels(arms)),
        ],
        ours=ours,
        summary=[
            f"{title}: accuracy {number(np.median(found.like))} on like data and "
            f"{number(np.median(found.reversed))} reversed (worst seed {number(min(found.reversed))}); "
            f"dcor² {number(np.median(found.dcor2))}"
            for title, found in ours.items()
        ],
        paper=[_PAPER],
    )


def _train(options: ReproduceOptions, recipe: str, steps: int, last: bool, every: int) -> dict[str, Arm]:
    shared = {
        "dataset": "blobs",
        "data_option": ("train_rows=128", "val_rows=64", "test_rows=128") if options.quick else (),
        "recipe": recipe,
        "seeds": options.seeds or (1 if options.quick else 2),
        "steps": steps,
        "validate_every": every,
        "keep": "last",
        "report": last,
        **({"network": "mlp", "widths": (8,)} if options.quick else {}),
    }
    methods = {_PLAIN: "plain", _CFNET: "cfnet", _SADEGHI: "sadeghi", _ZAFAR: "zafar"}
    job = Job(options, f"cohort_{steps}", method=list(methods.values()), cohort="0", **shared)
    arms = {title: job.method(name) for title, name in methods.items()}
    return arms | {_NO_COHORT: Job(options, f"none_{steps}", method="cfnet", cohort="none", **shared).method("cfnet")}


def _outcome(arm: Arm, training: dict[int, Stage]) -> Outcome:
    return Outcome(
        like=arm.by_seed("accuracy"),
        reversed=arm.by_seed("accuracy", "test_reversed"),
        dcor2=[max(seed.confounders["c"].dcor2_by_label.values()) for seed in arm.test().seeds],
        saliency_on_diagonal=float(arm.arrays()["saliency"][diagonal_mask()].sum()),
        training=training,
    )


def _on_training_rows(arm: Arm) -> Stage:
    dataset, rows = arm.job.dataset, arm.job.folds[0].train
    outputs = [arm.apply(run, rows) for run in arm.trained.chosen]
    return median_of(
        [
            Stage(np.mean(one["prediction"] == dataset.label.values[rows]), *dependence(one["features"], dataset, rows))
            for one in outputs
        ]
    )


def _held_out_blocks(ours: dict[str, Outcome]) -> list[Block]:
    header = ["Method", "Like data", "Reversed", "Reversed, worst", "dcor²", "dcor², worst", "Saliency on the diagonal"]
    rows = [
        [
            title,
            np.median(found.like),
            np.median(found.reversed),
            min(found.reversed),
            np.median(found.dcor2),
            max(found.dcor2),
            found.saliency_on_diagonal,
        ]
        for title, found in ours.items()
    ]
    caption = (
        "Accuracy and unbiased dcor² (in the group where it is larger): the median and worst of "
        f"{len(ours[_PLAIN].like)} seed(s). Saliency is the share of the run that is best on validation rows."
    )
    by_seed = [
        dots(
            f"Accuracy of each seed on {name} images. The dotted line is the best possible without c.",
            {title: getattr(found, name) for title, found in ours.items()},
            "Accuracy",
            [BEST_ACCURACY_WITHOUT_CONFOUNDER],
        )
        for name in ("like", "reversed")
    ]
    return [Table(caption, header, rows), *by_seed]


def _data_panels(job: Job) -> list[Block]:
    dataset, rows = job.dataset, job.folds[0].train
    groups = {f"Group {group}": rows[dataset.label.values[rows] == group] for group in (0, 1)}
    examples = np.stack([dataset.inputs[members[:5]] for members in groups.values()])
    caption = "(a) Training images. σ scales the top left and bottom right bumps, and c the other two."
    blocks: list[Block] = [Figure(caption, draw_examples(examples, dataset.spec, list(groups)))]
    for panel, column, symbol in (("b", "sigma", "σ"), ("c", "c", "c")):
        figure, (axes,) = new_figure(size=(4.4, 2.4))
        handles = [
            axes.hist(dataset.table[column][members], bins=20, range=(1, 6), color=colour(index), alpha=0.6)[2]
            for index, members in enumerate(groups.values())
        ]
        axes.set(xlabel=symbol, ylabel="Training images")
        legend(axes, handles, list(groups))
        blocks.append(Figure(f"({panel}) {symbol} in each group.", figure))
    return blocks


def _training_panels(ours: dict[str, Outcome]) -> list[Block]:
    def panel(caption: str, titles: list[str], key: str, ylabel: str, levels: tuple[float, ...] = ()) -> Figure:
        lines = {
            title: [
                [steps, *(getattr(found, key).values() if key in _MEASURES else [found.accuracy])]
                for steps, found in ours[title].training.items()
            ]
            for title in titles
        }
        return curves(caption, lines, levels, xlabel="Step", ylabel=ylabel, xscale="log")

    conditioning, rivals = [_PLAIN, _CFNET, _NO_COHORT], [_SADEGHI, _CFNET, _ZAFAR]
    caption = "(d) Training accuracy of the median seed. The dotted line is the best possible without c."
    blocks: list[Block] = [panel(caption, conditioning, "accuracy", "Accuracy", (BEST_ACCURACY_WITHOUT_CONFOUNDER,))]
    for letters, titles in (("ef", conditioning), ("gh", rivals)):
        for letter, (key, name) in zip(letters, _MEASURES.items(), strict=True):
            caption = f"({letter}) On training images of the median seed: solid in group 0, dashed in group 1."
            blocks.append(panel(caption, titles, key, name))
    return blocks


def _inside_panels(arms: dict[str, Arm]) -> list[Block]:
    layouts, maps = [], []
    for title in (_PLAIN, _CFNET):
        arrays, spec = arms[title].arrays(), arms[title].job.metrics.data.spec
        layout = tsne_figure(arrays["tsne"], arrays["tsne/0"], "c", None)
        saliency = saliency_figure(arrays, spec)
        layouts.append(Figure(f"(i) {title}. {layout.caption}", layout.figure))
        maps.append(Figure(f"(j) {title}. {saliency.caption}", saliency.figure))
    return [*layouts, *maps]
