"""The report of a training job: the answer first, then what was discovered, and the rest folded away."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cibp_jax.evaluation.analysis import Arrays
from cibp_jax.evaluation.metrics import (
    DataDescription,
    Figures,
    MethodMetrics,
    Metrics,
    Pair,
    Performance,
    Results,
)
from cibp_jax.reporting import audit as audit_report
from cibp_jax.reporting import latents, study
from cibp_jax.reporting.answer import answer_lines, choice_text, run_warnings, unit
from cibp_jax.reporting.evidence import evidence_figure
from cibp_jax.reporting.model_figures import loss_figures, saliency_figure, sweep_figure, tsne_figure
from cibp_jax.reporting.page import Block, Figure, Section, Table, Text, colour, marker, new_figure, write_page
from cibp_jax.reporting.paragraph import methods_paragraph
from cibp_jax.reporting.plots import floats, legend, name_ticks, score_axis
from cibp_jax.reporting.wording import SCORE_NAMES, p_text, setting_text

Titled = dict[str, float | None]  # Figures by the titles of their columns.

_MOST_LABEL_COLUMNS = 4
_WEAK_BASELINE = (
    "A network may do better on pictures and signals than a linear model of fixed features. To compare with one, add "
    "plain to --method."
)


def write_training_report(path: str | Path, results: Results) -> None:
    """Draws only on saved results."""
    data = results.metrics.data
    write_page(path, f"Predicting {data.label} in {data.name}", training_sections(results))


def training_sections(results: Results) -> list[Section]:
    """The first is the answer."""
    metrics, arrays = results
    data, lead = metrics.data, metrics.performances[metrics.lead]
    discovered: list[Section] = []
    details: dict[str, list[Block]] = {
        "Which features matter": study.importance_blocks(metrics, metrics.lead),
        f"Each held-out {data.partition}": [study.partition_table(metrics)] if lead.by_partition else [],
        "ROC and calibration" if data.classes else "Calibration": study.curve_blocks(metrics, metrics.lead),
        "The cohort": _cohort_blocks(metrics),
        "Methods paragraph": _paragraph_blocks(metrics),
        "All scores": _score_blocks(metrics),
    }
    for name, performance in metrics.performances.items():
        method, is_other = metrics.methods[name], name != metrics.lead
        details[f"{name}: held-out rows"] = [
            *_held_out_blocks(performance),
            *(study.curve_blocks(metrics, name) if is_other else ()),
        ]
        details[f"{name}: what it looks at"] = [
            *(study.importance_blocks(metrics, name) if is_other else ()),
            *_inside_blocks(performance, data, arrays[name, "performance"]),
        ]
        details[f"{name}: training"] = _training_blocks(method, performance)
        if method.latents:
            first, *rest = latents.sections(name, data.spec, method.latents, arrays[name, "latents"])
            discovered.append(first)
            details |= {section.title: list(section.blocks) for section in rest}
    details["Data and settings"] = _data_blocks(metrics)
    folded = [Section(title, blocks, folded=True) for title, blocks in details.items() if blocks]
    return [Section("The answer", _answer_blocks(metrics)), *discovered, *folded]


def _answer_blocks(metrics: Metrics) -> list[Block]:
    notes = ["Brackets give 95% intervals." + choice_text(metrics.methods[metrics.lead], metrics.lead)]
    if metrics.data.confounders:
        notes.append("A dependence that was not detected may still be there.")
    if metrics.unadjusted and len(metrics.data.spec.shape) > 1:
        notes.append(_WEAK_BASELINE)
    blocks: list[Block] = [
        Text(answer_lines(metrics), "verdict"),
        study.answer_figure(metrics),
        Text(" ".join(notes), "note"),
    ]
    warnings = [*run_warnings(metrics), *metrics.data.warnings]
    return [*blocks, Text(warnings, "warning")] if warnings else blocks


def _cohort_blocks(metrics: Metrics) -> list[Block]:
    audit = metrics.performances[metrics.lead].first_test.audit
    overlaps = [block for name in audit.confounders for block in audit_report.overlap_figures(audit, name)]
    return [*(study.cohort_blocks(metrics.cohort, metrics.missingness) if metrics.cohort else ()), *overlaps]


def _paragraph_blocks(metrics: Metrics) -> list[Block]:
    paragraph, references = methods_paragraph(metrics)
    return [Text(paragraph), *(Text(reference, "note") for reference in references)]


def _main_figures(headline: str, figures: Figures) -> Titled:
    found: Titled = {
        SCORE_NAMES[name]: figures.scores[name] for name in ("accuracy", headline) if name in figures.scores
    }
    if figures.confounders:
        found[f"{SCORE_NAMES[headline]}, matched"] = figures.matched.get(headline)
    for name, entry in figures.confounders.items():
        if entry.signed_error is None:
            found[f"Worst cell, {name}"] = entry.worst_cell_accuracy
        else:
            found[f"Error gap, {name}"] = entry.error_gap
        found[f"dcor², {name}"] = entry.dcor2
    return found


def _all_figures(headline: str, figures: Figures) -> Titled:
    found = {SCORE_NAMES[name]: score for name, score in figures.scores.items()} | _main_figures(headline, figures)
    for name, entry in figures.confounders.items():
        if entry.signed_error is None:
            found[f"Rows in the worst cell, {name}"] = entry.worst_cell_rows
            found[f"Mean cell, {name}"] = entry.mean_cell_accuracy
        for title, parts in (
            (f"dcor², {name}, label", entry.dcor2_by_label),
            (f"Signed error, {name}", entry.signed_error),
        ):
            if parts and len(parts) <= _MOST_LABEL_COLUMNS:
                found |= {f"{title} {part}": value for part, value in parts.items()}
    return found


def _figure_table(caption: str, header: list[str], rows: Sequence[tuple[list, Titled]], folded: bool = False) -> Table:
    """Each row is its leading cells and its figures."""
    titles = dict.fromkeys(title for _, figures in rows for title in figures)
    return Table(caption, [*header, *titles], [[*cells, *map(figures.get, titles)] for cells, figures in rows], folded)


def _score_blocks(metrics: Metrics) -> list[Block]:
    methods = metrics.performances
    first = next(iter(methods.values()))
    headline, audit = first.headline, first.first_test.audit
    rows = [
        ([name, test, f"{kind} of {seeds}" if seeds > 1 else "one"], _main_figures(headline, figures))
        for test in first.tests
        for name, performance in methods.items()
        for result in [performance.tests[test]]
        for seeds in [len(result.seeds)]
        for kind, figures in (("median", result.median), ("worst", result.worst))[:seeds]
    ]
    blocks: list[Block] = [_figure_table("Held-out results.", ["Method", "Rows", "Seed"], rows)]
    if audit.confounders:
        evenness = (
            "A cell is one class in one stratum of the confounder: a category, or the lower or upper half of an amount."
            if audit.classes
            else "The error gap is the range of the mean signed error over the confounder's categories or halves."
        )
        blocks.append(
            Text(
                f"Matched rows are chosen so that the confounders say next to nothing about the label. {evenness} "
                "dcor² is the dependence of the features on the confounder within labels, near 0 when there is none, "
                f"on up to {first.feature_rows:,} rows of each fold.",
                "note",
            )
        )
    if len(first.first_test.seeds) > 1:
        blocks.append(_seed_figure(methods, headline))
    if metrics.comparison and metrics.comparison.pairs:
        blocks.append(_comparison_table(metrics.comparison.reference, metrics.comparison.pairs, headline))
    if metrics.unadjusted and metrics.unadjusted.pairs:
        blocks.append(_comparison_table("the linear baseline", metrics.unadjusted.pairs, headline))
    return blocks


def _seed_figure(methods: Mapping[str, Performance], headline: str) -> Figure:
    figure, (axes,) = new_figure()
    tests = list(next(iter(methods.values())).tests)
    handles = {}
    for position, method in enumerate(methods.values()):
        for index, test in enumerate(tests):
            result = method.tests[test]
            values = floats([seed.scores[headline] for seed in result.seeds])
            centre, half = position + (index + 0.5) * 0.8 / len(tests) - 0.4, 0.25 / len(tests)
            spread = centre + np.linspace(-half, half, len(values) + 2)[1:-1]
            (handles[test],) = axes.plot(spread, values, marker(index), color=colour(index), markersize=4, alpha=0.8)
            axes.hlines(floats([result.median.scores[headline]]), centre - half, centre + half, color="0.2")
    name_ticks(axes, list(methods))
    axes.set_xlabel("Method")
    score_axis(axes, "y", headline)
    legend(axes, list(handles.values()), tests)
    return Figure(f"{SCORE_NAMES[headline]} of every seed, with a bar at the median.", figure)


def _comparison_table(reference: str | None, pairs: Sequence[Pair], headline: str) -> Table:
    score = SCORE_NAMES[headline]
    header = ["Method", "Subset", "Rows", f"{score}, change", "95% low", "95% high"]
    caption = f"Each method's mean prediction against that of {reference}, on the same rows. Intervals resample groups."
    if pairs[0].delong:
        header += [f"AUC of {reference}", "AUC", "p", "Corrected p"]
        caption += " p is DeLong's two-sided test of the AUCs, and is corrected over the methods by Holm's rule."
    rows = []
    for pair in pairs:
        rows.append([pair.method, f"{pair.test}: {pair.subset}", pair.rows, *dataclasses.astuple(pair.difference)])
        if test := pair.delong:
            rows[-1] += [test.first_auc, test.second_auc, p_text(test.p_value), p_text(test.p_adjusted)]
    return Table(caption, header, rows)


def _inside_blocks(performance: Performance, data: DataDescription, arrays: Arrays) -> list[Block]:
    blocks: list[Block] = []
    if "evidence" in arrays:
        blocks.append(evidence_figure(arrays, data.classes))
    elif "saliency" in arrays:
        blocks.append(saliency_figure(arrays, data.spec))
    if "tsne" in arrays:
        blocks.append(tsne_figure(arrays["tsne"], arrays["tsne/label"], data.label, data.classes))
        for index, (confounder, entry) in enumerate(performance.features.items()):
            blocks.append(tsne_figure(arrays["tsne"], arrays[f"tsne/{index}"], confounder, entry.levels))
    if features := performance.features:
        caption = (
            "What the best run's features hold about each confounder, given the label. A probe is fitted afterwards: "
            "a loss below both null losses means that it recovers the confounder."
        )
        header = ["Confounder", "Probe loss", "Probe correlation", "Null loss: mean", "Null loss: random"]
        rows = [[key, *dataclasses.astuple(entry.probe), entry.mutual_information] for key, entry in features.items()]
        blocks.append(Table(caption, [*header, "Mutual information (nats)"], rows))
    return blocks


def _held_out_blocks(performance: Performance) -> list[Block]:
    blocks: list[Block] = []
    for test, result in performance.tests.items():
        audit = result.audit
        blocks.append(Text(f"On {test} ({result.rows:,} rows), for the mean prediction of the chosen runs:"))
        blocks += [*audit_report.verdict_blocks(audit), *audit_report.score_blocks(audit)]
        for confounder in audit.confounders if result is performance.first_test else ():
            blocks += audit_report.confounder_blocks(audit, confounder)
        seeds: list[tuple[list, Figures]] = [([str(seed.seed), seed.rows], seed) for seed in result.seeds]
        if len(seeds) > 1:
            seeds += [(["median", None], result.median), (["worst", None], result.worst)]
        rows = [(cells, _all_figures(performance.headline, figures)) for cells, figures in seeds]
        blocks.append(_figure_table(f"Every seed on {test}.", ["Seed", "Rows"], rows, folded=len(rows) > 12))
    return blocks


def _training_blocks(method: MethodMetrics, performance: Performance) -> list[Block]:
    blocks: list[Block] = [*loss_figures(method.chosen_runs, method.best)]
    if method.rankings:
        caption = "What each run chose among, best first. The criterion uses no test rows, and lower is better."
        ranked = [
            [each.run, one.name, one.criterion, one.weight] for each in method.rankings for one in each.candidates
        ]
        blocks.append(Table(caption, ["Run", "Candidate", "Criterion", "Weight"], ranked, folded=len(ranked) > 20))
    if performance.sweep:
        blocks.append(sweep_figure(performance.sweep, performance.headline))
        settings = [
            (
                [setting_text(entry.setting) + " (chosen)" * entry.chosen, test, entry.criterion],
                _main_figures(performance.headline, result.median),
            )
            for entry in performance.sweep
            for test, result in entry.tests.items()
        ]
        caption = "The median seed of each setting. The choice was made on validation rows alone."
        blocks.append(_figure_table(caption, ["Setting", "Rows", "Validation criterion"], settings))
    rows = [
        [run.index, run.seed, run.fold, setting_text(run.setting), status, run.steps, run.best_step, run.criterion]
        for run in method.runs
        for status in ["best" if run.index == method.best else "chosen" if run.index in method.chosen else run.status]
    ]
    header = ["Run", "Seed", "Fold", "Setting", "Status", "Steps", "Step kept", "Validation criterion"]
    return [*blocks, Table("Every run.", header, rows, folded=len(rows) > 8)]


def _data_blocks(metrics: Metrics) -> list[Block]:
    data, methods = metrics.data, metrics.methods
    shape = " × ".join(map(str, data.spec.shape))
    blocks: list[Block] = [Text([f"{data.name} has {data.rows:,} {unit(data)} of shape {shape}.", *data.notes])]
    parts = list(data.folds[0])
    rows = [[index, *(fold.get(part) for part in parts)] for index, fold in enumerate(data.folds)]
    blocks.append(Table("Rows in each part of the split.", ["Fold", *parts], rows))
    keys = dict.fromkeys(key for m in methods.values() for key, value in m.settings.items() if value is not None)
    settings = [[key, *(_setting_cell(method, key) for method in methods.values())] for key in keys]
    blocks.append(Table("Settings.", ["Setting", *methods], settings, folded=True))
    audits = [performance.first_test.audit for performance in metrics.performances.values()]
    return [*blocks, *(audit_report.method_text(audit) for audit in audits[:1] if audit.confounders)]


def _setting_cell(method: MethodMetrics, key: str) -> str:
    if swept := dict.fromkeys(f"{run.setting[key]:g}" for run in method.runs if key in run.setting):
        return ", ".join(swept)
    return "" if (value := method.settings.get(key)) is None else str(value)
