"""The protocol of Supplementary Tables 1 and 2 and Figures 2 to 9 of the CF-Net paper, on IXI volumes."""

import msgspec
import numpy as np

from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.dataset import InputSpec
from cibp_jax.errors import import_extra
from cibp_jax.evaluation.findings import Scores
from cibp_jax.evaluation.matching import matched_rows
from cibp_jax.evaluation.metrics import Pair, SweptSetting
from cibp_jax.evaluation.probes import confounder_probe
from cibp_jax.evaluation.records import Record
from cibp_jax.evaluation.views import saliency_map, weighted_by_variation
from cibp_jax.experiments.catalog import Reproduction
from cibp_jax.experiments.common.figures import curves, dots
from cibp_jax.experiments.common.group_map import group_map
from cibp_jax.experiments.common.job import Arm, Job, dependence
from cibp_jax.experiments.common.publish import publish
from cibp_jax.experiments.common.significance import against
from cibp_jax.reporting.examples import draw_examples
from cibp_jax.reporting.model_figures import sweep_figures
from cibp_jax.reporting.page import Block, Figure, Section, Table
from cibp_jax.reporting.wording import SCORE_NAMES, number, with_interval

_PLAIN, _CFNET = "ConvNet", "CF-Net"
_METHODS = {_PLAIN: "plain", "Zafar": "zafar", "Sadeghi": "sadeghi", _CFNET: "cfnet"}
_COHORT = "M"  # The paper's study of sex differences conditions on boys.
_SCORES = ("balanced_accuracy", "precision", "recall", "f1")
_FWHM_VOXELS = 10 / 6
_STAND_IN = (
    "The paper's HIV and NCANDA cohorts are not public. This is its protocol on other data and another task, so the "
    "numbers cannot be compared with the paper's."
)
_PAPER = [
    Table(
        "Supplementary Table 1: balanced accuracy (%) of HIV diagnosis in 357 subjects, confounded by age.",
        ["Method", "Whole cohort", "Matched", "Matched, young", "Matched, old"],
        [
            ["ConvNet", "71.6", "68.4", "59.7", "75.3"],
            ["Zafar", "73.7", "72.9", "68.1", "80.5"],
            ["Sadeghi", "73.6", "71.3", "63.7", "76.5"],
            ["CF-Net", "74.1", "74.2", "69.0", "82.4"],
        ],
    ),
    Table(
        "Supplementary Table 2: balanced accuracy (%) of sex in 674 adolescents, confounded by pubertal stage (PDS).",
        ["Method", "Whole cohort", "Matched", "PDS < 3.2", "PDS > 3.2"],
        [
            ["ConvNet", "90.3", "87.3", "79.5", "90.6"],
            ["Zafar", "88.6", "86.7", "82.6", "92.9"],
            ["Sadeghi", "86.7", "82.8", "79.1", "85.3"],
            ["CF-Net", "88.8", "88.5", "87.8", "93.0"],
        ],
    ),
]


class Subset(Record):
    rows: int
    scores: Scores | None

    def text(self, score: str) -> str:
        return with_interval((self.scores or {}).get(score))


class Maps(Record):
    """The voxel-wise comparison of matched men and women."""

    subjects: int
    permutations: int
    significant_voxels: int
    correlation_with_t: dict[str, float]  # Of each method's saliency.


class Outcome(Record):
    scores: dict[str, dict[str, Subset]]  # By method and subset.
    delong: tuple[Pair, ...]
    features: dict[str, dict[str, list[float]]]  # By method and measure, for each run.
    sweep: list[SweptSetting] = msgspec.field(name="lambda")
    maps: Maps


def run(options: ReproduceOptions) -> Reproduction:
    import_extra("nilearn", "neuro")  # Needed last, so asked for first.
    folds, permutations = (2, 100) if options.quick else (5, 5000)
    shared = {
        "dataset": "ixi_t1",
        "data_dir": options.data_dir,
        "folds": folds,
        "recipe": options.recipe,
        "seeds": options.seeds or 1,
        "steps": options.steps or (10 if options.quick else None if options.recipe == "paper" else 600),
        "batch_size": None if options.recipe == "paper" else 16,
        "keep": "last",
        "cohort": _COHORT,
        **({"network": "mlp", "widths": (4,), "activation": "tanh", "validate_every": 5} if options.quick else {}),
    }
    job = Job(options, "methods", method=list(_METHODS.values()), **shared)
    strengths = (0.5, 25) if options.quick else (0, 0.5, 5, 25)
    swept = Job(options, "lambda", method="cfnet", sweep={"lam": strengths}, **shared).method("cfnet")
    arms = {title: job.method(name) for title, name in _METHODS.items()}
    size = job.dataset.confounders[0].name

    assert job.metrics.comparison
    voxels, maps = _maps(job, arms, permutations)
    ours = Outcome(
        scores={title: _subsets(arm, size) for title, arm in arms.items()},
        delong=job.metrics.comparison.pairs,
        features={title: _features(arm) for title, arm in arms.items()},
        sweep=swept.performance.sweep,
        maps=voxels,
    )
    return publish(
        "mri",
        options,
        title="CF-Net on brain MRI",
        about=[
            f"Sex from {len(job.dataset)} IXI volumes of 32³, confounded by {size}, in {folds} folds. The cohort is "
            "the men, and λ is 1 except in its sweep. The last step is kept.",
            "The paper's network is slow without an accelerator, so a smaller one is used unless --recipe=paper. No "
            "run augments its data.",
            "The volumes are not registered or segmented, so the group map compares intensities, smoothed by 10 mm, "
            "and is corrected by the largest t in place of TFCE.",
        ],
        sections=[
            Section("Paper's Tables 1 and 2: accuracy", _score_tables(ours)),
            Section(f"Paper's Figures 2, 3, 7 and 8: {size} in the features", _feature_blocks(ours.features)),
            Section("Paper's Figures 4 and 9: saliency and the group map", maps),
            Section(
                "Paper's Figures 5 and 6: λ and the losses",
                [*_lambda_blocks(ours.sweep, size), _losses(arms[_CFNET])],
            ),
        ],
        ours=ours,
        summary=[
            f"{title}: balanced accuracy {subsets['whole'].text('balanced_accuracy')} on all "
            f"subjects and {subsets['matched'].text('balanced_accuracy')} on matched ones; "
            f"dcor² {number(np.median(ours.features[title]['dcor2']))}"
            for title, subsets in ours.scores.items()
        ],
        paper=_PAPER,
        stand_in=_STAND_IN,
    )


def _subsets(arm: Arm, size: str) -> dict[str, Subset]:
    audit = arm.test().audit
    matched = audit.confounders[size].matched
    assert matched
    subsets = {"whole": Subset(audit.rows, audit.scores), "matched": Subset(matched.rows, matched.scores)}
    return subsets | {f"matched, {size} {one.stratum}": Subset(one.rows, one.scores) for one in matched.strata or ()}


def _score_tables(ours: Outcome) -> list[Block]:
    scores = [
        [name, subsets[name].rows, title, *map(subsets[name].text, _SCORES)]
        for name in ours.scores[_PLAIN]
        for title, subsets in ours.scores.items()
    ]
    titles = {name: title for title, name in _METHODS.items()}
    tests = [
        [pair.subset, pair.rows, titles[pair.method], test.first_auc, test.second_auc, test.p_value, test.p_adjusted]
        for pair in ours.delong
        if (test := pair.delong)
    ]
    return [
        Table(
            "Each subject is predicted by the fold that held it out. Precision and recall are for men. In brackets, "
            "95% intervals.",
            ["Subjects", "Count", "Method", *(SCORE_NAMES[score] for score in _SCORES)],
            scores,
        ),
        Table(
            "DeLong's two-sided test against ConvNet.",
            ["Subjects", "Count", "Method", "AUC of ConvNet", "AUC", "p", "Corrected p"],
            tests,
        ),
    ]


def _features(arm: Arm) -> dict[str, list[float]]:
    """Each run is measured alone, since the folds' feature spaces have nothing in common."""
    dataset, found = arm.job.dataset, []
    for run in arm.trained.chosen:
        fold = arm.job.folds[run.fold]
        held = np.concatenate([fold.val, fold.tests["test"]])  # The last step is kept, so val rows chose nothing.
        probe = confounder_probe(
            arm.apply(run, held)["features"], dataset.confounders[0].take(held), dataset.label.take(held)
        )
        dcor2, information = dependence(arm.apply(run, fold.train)["features"], dataset, fold.train)
        in_cohort = {"dcor2": dcor2[_COHORT], "mutual_information": information[_COHORT]}
        found.append({"probe_correlation": probe.correlation, "probe_loss": probe.loss, **in_cohort})
    return {key: [one[key] for one in found] for key in found[0]}


def _feature_blocks(features: dict[str, dict[str, list[float]]]) -> list[Block]:
    probed = "A probe that is cross-validated within each run's held-out subjects"
    panels = {
        "probe_correlation": (f"After Figures 2a and 7a. {probed}.", "Probe's correlation", (0,)),
        "probe_loss": (
            f"After Figures 2b and 7b. {probed}. The null losses are dotted.",
            "Probe's squared error",
            (1, 2),
        ),
        "dcor2": ("After Figures 3a and 8a. Each run's training men.", "dcor²", ()),
        "mutual_information": ("After Figures 3b and 8b. Each run's training men.", "Mutual information (nats)", ()),
    }
    blocks: list[Block] = []
    rows = []
    for key, (caption, name, levels) in panels.items():
        samples = {title: found[key] for title, found in features.items()}
        blocks.append(dots(caption, samples, name, levels))
        p_values = against(_CFNET, samples)
        rows += [[name, title, np.mean(sample), p_values.get(title)] for title, sample in samples.items()]
    caption = "Welch's test against CF-Net over the runs, corrected. Folds share training rows, so p is too small."
    return [*blocks, Table(caption, ["Measure", "Method", "Mean", "p"], rows, folded=True)]


def _saliency(arm: Arm) -> np.ndarray:
    """Over all subjects, each seen by the fold that held it out."""
    inputs, folds = arm.job.dataset.inputs, arm.job.folds
    maps = [
        saliency_map(arm.trained.input_gradients(run, inputs[folds[run.fold].tests["test"]]))
        for run in arm.trained.chosen
    ]
    return weighted_by_variation(np.mean(maps, axis=0), inputs)[..., 0]


def _maps(job: Job, arms: dict[str, Arm], permutations: int) -> tuple[Maps, list[Block]]:
    dataset = job.dataset
    rows = matched_rows(dataset.label, dataset.confounders)
    ages = dataset.table["age"].to_numpy(float)[rows, None]
    groups = group_map(dataset.inputs[rows, ..., 0], dataset.label.values[rows], ages, _FWHM_VOXELS, permutations)
    saliency = {title: _saliency(arms[title]) for title in (_PLAIN, _CFNET)}
    size_of_t = np.abs(groups.t[groups.mask])
    correlations = {title: np.corrcoef(one[groups.mask], size_of_t)[0, 1] for title, one in saliency.items()}
    found = Maps(len(rows), permutations, int(groups.significant.sum()), correlations)
    caption = (
        f"Men minus women in {len(rows)} matched subjects, given age. {found.significant_voxels:,} voxels pass a "
        f"family-wise 5% level over {permutations:,} permutations."
    )
    t_maps = {"All": groups.t, "Significant": groups.t * groups.significant}
    return found, [
        _slices(
            "The mean volume, in axial slices with the front at the top.", {"Mean": dataset.inputs[..., 0].mean(0)}
        ),
        _slices(
            "Saliency over all held-out subjects, weighted by how much each voxel varies.",
            {k: 100 * one for k, one in saliency.items()},
            "Saliency (%)",
        ),
        _slices(caption, t_maps, "t"),
        Table(
            "Saliency against the size of t, over the voxels of the head.",
            ["Method", "Correlation"],
            list(found.correlation_with_t.items()),
        ),
    ]


def _slices(caption: str, volumes: dict[str, np.ndarray], unit: str = "") -> Figure:
    stack = np.stack(list(volumes.values()))
    cuts = np.linspace(0, stack.shape[3], 10)[2:-2].astype(int)
    grid = np.rot90(stack[..., cuts], axes=(1, 2)).transpose(0, 3, 1, 2)[..., None]
    spec = InputSpec("array", grid.shape[2:], "float32")
    labels = [f"z={cut}" for cut in cuts]
    return Figure(caption, draw_examples(grid, spec, list(volumes), labels, signed=bool(unit), unit=unit))


def _lambda_blocks(sweep: list[SweptSetting], size: str) -> list[Block]:
    score, medians = "balanced_accuracy", {one.setting["lam"]: one.tests["test"].median for one in sweep}
    rows = [
        [lam, one.scores[score], one.matched.get(score), one.confounders[size].dcor2] for lam, one in medians.items()
    ]
    header = ["λ", "Balanced accuracy", "Balanced accuracy, matched", "Unbiased dcor²"]
    return [Table("After Figure 5. Held-out subjects.", header, rows), *sweep_figures(sweep, "balanced_accuracy")]


def _losses(arm: Arm) -> Figure:
    lines = {
        "Prediction loss": arm.mean_history("train/loss"),
        "Adversary's corr²": arm.mean_history("train/adversary"),
    }
    return curves(
        "After Figure 6. CF-Net's training losses, averaged over the runs.", lines, xlabel="Step", ylabel="Loss"
    )
