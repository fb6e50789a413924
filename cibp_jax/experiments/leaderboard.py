"""Every removal method on every benchmark, each with its own defaults, with intervals and losses included."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.data.builtin import nih_cxr
from cibp_jax.data.builtin.artefacts import KINDS
from cibp_jax.errors import UserError, unknown_name
from cibp_jax.experiments.catalog import Reproduction
from cibp_jax.experiments.common import real_attributes
from cibp_jax.experiments.common.figures import cap_accuracy, dots
from cibp_jax.experiments.common.job import Job
from cibp_jax.experiments.common.publish import publish
from cibp_jax.experiments.common.real_attributes import REAL_BENCHMARKS, RealBenchmark
from cibp_jax.experiments.common.standings import Entry, Standing, standings
from cibp_jax.reporting.page import Figure, Section, Table, new_figure
from cibp_jax.reporting.plots import draw_estimates, name_ticks
from cibp_jax.reporting.wording import number, setting_text, with_interval

_CLOSED_FORM = ("linear", "regress_out", "combat")
_NO_ADVERSARY = ("plain", "deconfound", *_CLOSED_FORM, "reweight", "dfr", "group_dro", "leace", "mdn")
METHODS = (*_NO_ADVERSARY, "cfnet", "zafar", "sadeghi", "xie")
ORACLE = "oracle"
_BUNDLED = ("blobs", "colored_digits")
# These sweep nothing of their own accord, so they are given three strengths, as the others have.
_SWEEPS = dict.fromkeys(("cfnet", "zafar", "sadeghi", "xie"), "lam=1,3,9")


@dataclasses.dataclass(frozen=True)
class Benchmark:
    title: str
    dataset: str
    confounders: str
    data_option: tuple[str, ...] = ()
    oracle: tuple[str, ...] | None = None  # The data options under which `plain` trains free of the confounding.
    folds: int | None = None
    seeds: int = 3
    has_levels: bool = True  # Whether a confounder has, as ComBat needs.


BENCHMARKS = {
    "blobs": Benchmark("Blobs", "blobs", "c", ("test_rows=20000",), seeds=16, has_levels=False),
    **{
        f"ecg_{kind}": Benchmark(
            f"PTB-XL, {kind} artefact in 95% agreement",
            "ptbxl",
            "artefact",
            (f"artefact={kind}", "agreement=0.95"),
            oracle=(f"artefact={kind}",),
        )
        for kind in KINDS
    },
    "mnist": Benchmark(
        "MNIST, colour in 95% agreement", "colored_mnist", "color", ("agreement=0.95",), ("agreement=0.1",)
    ),
    **{
        name: Benchmark(
            f"Biased MNIST, background colour in {agreement:.1%} agreement",
            "colored_mnist",
            "color",
            ("shortcut=background", f"agreement={agreement}"),
            oracle=("shortcut=background", "agreement=0.1"),
            seeds=1,
        )
        for name, agreement in (("biased_mnist", 0.997), ("biased_mnist_999", 0.999))
    },
    "digits": Benchmark(
        "8×8 digits, colour in 95% agreement", "colored_digits", "color", ("agreement=0.95",), ("agreement=0.1",)
    ),
    "ecg_age_device": Benchmark("PTB-XL, age and device", "ptbxl", "age,device"),
    "ixi_volume": Benchmark("IXI, sex with brain volume", "ixi_t1", "", folds=5, has_levels=False),
    "ecg_unrelated": Benchmark("PTB-XL, an artefact unrelated to the label", "ptbxl", "artefact", ("artefact=pacing",)),
    "digits_unrelated": Benchmark("8×8 digits, colour unrelated to the label", "colored_digits", "color"),
}
_QUICK = {
    "blobs": Benchmark("Blobs", "blobs", "c", ("train_rows=128", "val_rows=64", "test_rows=128"), has_levels=False)
}


def run(options: ReproduceOptions) -> Reproduction:
    methods = options.methods or (METHODS[:2] if options.quick else METHODS)
    for name in methods:
        if name not in METHODS:
            raise unknown_name("--methods", name, METHODS)
    benchmarks = _benchmarks(options)
    ours = {name: standings(_entries(options, name, each, methods)) for name, each in benchmarks.items()}
    credits = [nih_cxr.CREDIT] if any(each.dataset == "nih_cxr" for each in benchmarks.values()) else []
    return publish(
        "leaderboard",
        options,
        title="Removal methods compared",
        about=[
            "Every network is the same, averages its weights, and takes its stopping point, and one of three strengths "
            "if it has any, from validation rows. Unless --steps is given, CF-Net and its baselines may take twice the "
            "steps. Closed-form methods take their penalty from cross-fitting.",
            "The oracle is trained where the confounder is unrelated to the label: plain for a planted confounder, and "
            "linear for a real one, whose training rows are drawn to agree with the label in 90% of cases.",
            "Figures are means over seeds or draws, on test rows. Intervals are 95% bootstraps over test patients or "
            "rows, so they leave out the variation between training sets.",
            "A cell is a class with a level, or a third, of the first confounder. dcor² is unbiased, within classes, "
            "and that of the confounder for which it is largest.",
            *credits,
        ],
        sections=[Section(benchmarks[name].title, [*_tables(found), *_figures(found)]) for name, found in ours.items()],
        ours=ours,
        summary=[f"{benchmarks[name].title}. {_leaders(found)}" for name, found in ours.items()],
    )


def _leaders(found: Mapping[str, Standing]) -> str:
    """The reference, the best of the others, and `deconfound`."""
    reference, *others = found
    best = max(others, key=lambda method: found[method].mean_cell.value, default=reference)
    return "Mean / worst cell: " + "; ".join(
        f"{method}{' (best)' * (method == best and len(others) > 1)} "
        f"{number(found[method].mean_cell.value)} / {number(found[method].worst_cell)}"
        for method in found
        if method in (reference, best, "deconfound")
    )


def _benchmarks(options: ReproduceOptions) -> dict[str, Benchmark | RealBenchmark]:
    offered: dict[str, Benchmark | RealBenchmark] = {
        **REAL_BENCHMARKS,
        **BENCHMARKS,
        **(_QUICK if options.quick else {}),
    }
    available = [name for name, each in offered.items() if options.data_dir or each.dataset in _BUNDLED]
    for name in options.benchmarks or ():
        if name not in offered:
            raise unknown_name("--benchmarks", name, list(offered))
        if name not in available:
            raise UserError(f"The benchmark {name} needs --data_dir, the folder that holds {offered[name].dataset}.")
    return {name: offered[name] for name in options.benchmarks or (_QUICK if options.quick else available)}


def _entries(
    options: ReproduceOptions, name: str, benchmark: Benchmark | RealBenchmark, methods: tuple[str, ...]
) -> dict[str, Entry]:
    """The reference comes first. Each method is a job of its own, so that a later call can add one."""
    if isinstance(benchmark, RealBenchmark):
        return real_attributes.entries(options, name, {method: _keywords(options, method) for method in methods})
    shared = {
        "dataset": benchmark.dataset,
        "data_dir": None if benchmark.dataset in _BUNDLED else options.data_dir,
        "confounders": benchmark.confounders,
        "folds": benchmark.folds,
        "seeds": options.seeds or (1 if options.quick else benchmark.seeds),
        "report": False,
    }
    arms = {} if benchmark.oracle is None else {ORACLE: ("plain", benchmark.oracle)}
    arms |= {
        method: (method, benchmark.data_option) for method in methods if benchmark.has_levels or method != "combat"
    }
    entries = {}
    for title, (method, data) in arms.items():
        job = Job(options, f"{name}/{title}", data_option=data, **shared, **_keywords(options, method))
        entries[title] = Entry.of(job.model.trained[method], job.dataset, job.folds)
    return entries


def _keywords(options: ReproduceOptions, method: str) -> dict[str, object]:
    """Those of `train` that make the comparison fair."""
    if method in _CLOSED_FORM:
        return {"method": method}
    quick = {"steps": options.steps or 10, "network": "mlp", "widths": (8,), "validate_every": 10}
    return {
        "method": method,
        "steps": options.steps,
        "recipe": options.recipe,
        "sweep": _SWEEPS.get(method),
        "average": True if method == "plain" or method in _SWEEPS else None,  # The others do so by default.
        **(quick if options.quick else {}),
    }


def _tables(found: Mapping[str, Standing]) -> list[Table]:
    header = ["Method", "Balanced accuracy", "Mean cell", f"Against {next(iter(found))}", "Worst cell"]
    rows = [
        [
            method,
            *map(with_interval, (row.balanced_accuracy, row.mean_cell, row.against_reference)),
            *(row.worst_cell, row.dcor2_features, row.dcor2_scores),
            "; ".join(dict.fromkeys(map(setting_text, row.settings))),
        ]
        for method, row in found.items()
    ]
    tables = [Table("Test rows.", [*header, "dcor², features", "dcor², scores", "Chosen"], rows)]
    if shifted := {method: row.reversed for method, row in found.items() if row.reversed}:
        header = ["Method", "Like data", "Reversed", "Gap, median", "Gap, worst"]
        rows = [
            [method, np.median(each.like), np.median(each.accuracy), np.median(each.gap), max(each.gap)]
            for method, each in shifted.items()
        ]
        tables.append(
            Table("Accuracy of the median seed, and its change when the confounding is reversed.", header, rows)
        )
    return tables


def _figures(found: Mapping[str, Standing]) -> list[Figure]:
    figure, (axes,) = new_figure()
    draw_estimates(axes, np.arange(len(found)), [row.mean_cell for row in found.values()])
    name_ticks(axes, list(found))
    axes.set(xlabel="Method", ylabel="Mean cell accuracy")
    cap_accuracy(axes)
    worst = {method: row.worst_cell_by_seed for method, row in found.items()}
    return [
        Figure("The mean cell, with 95% intervals.", figure),
        dots("The worst cell of every seed, with a bar at the median.", worst, "Worst cell accuracy"),
    ]
