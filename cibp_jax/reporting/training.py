"""The report of a training job, and the lines that the command prints. Both draw only on saved results."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cibp_jax.reporting import audit as audit_report
from cibp_jax.reporting.model_figures import loss_figures, saliency_figure, sweep_figures, tsne_figure
from cibp_jax.reporting.page import Block, Figure, Section, Table, Text, colour, marker, new_figure, write_page
from cibp_jax.reporting.plots import floats, legend, name_ticks
from cibp_jax.reporting.wording import SCORE_NAMES, dig, number, setting_text

Results = Mapping[str, Any]
Column = tuple[str, tuple[str, ...]]  # A figure's name, and where it is among a seed's figures.

_MOST_LABEL_COLUMNS = 4
_NO_TEST_ROWS = (
    "The split has no test rows, so these figures are for the validation rows. Those rows also chose the model, which "
    "flatters it."
)


def write_training_report(path: str | Path, metrics: Results, arrays: Results) -> None:
    """`metrics` is what metrics.json holds; `arrays` has each method's arrays by analysis."""
    sections = [Section("Summary", _summary_blocks(metrics))]
    if metrics.get("comparison"):
        sections.append(Section("Comparison", [_comparison_table(metrics)]))
    for name, method in _analysed(metrics).items():
        sections += _method_sections(name, method, metrics["data"], arrays[name]["performance"])
        if method.get("latents"):
            from cibp_jax.reporting import latents

            sections += latents.sections(name, metrics["data"], method["latents"], arrays[name]["latents"])
    sections.append(Section("Data and settings", _data_blocks(metrics)))
    write_page(path, f"{', '.join(metrics['methods'])} on {metrics['data']['name']}", sections)


def summary_lines(metrics: Results) -> list[str]:
    """The main results of each method, for the terminal."""
    lines = [f"Warning: {warning}" for warning in _warnings(metrics)]
    unit = _unit(metrics["data"])
    for name, method in _analysed(metrics).items():
        performance = method["performance"]
        seeds = len(_first_test(method)["seeds"])
        over = f"median [worst] of {seeds} seeds" if seeds > 1 else "1 seed"
        lines.append(f"{name}{_chosen_setting(method)}, {over}:")
        for test, result in performance["tests"].items():
            figures = [
                f"{title} {number(dig(result['median'], *keys))}"
                + (f" [{number(dig(result['worst'], *keys))}]" if seeds > 1 else "")
                for title, keys in _main_columns(performance["headline"], result["median"])
            ]
            lines.append(f"  {test} ({result['rows']:,} {unit}): {'; '.join(figures)}")
        lines += [f"  {finding['verdict']}" for finding in _first_test(method)["audit"]["confounders"].values()]
        if method.get("latents"):
            from cibp_jax.reporting import latents

            lines += latents.summary_lines(name, method["latents"])
    return lines


def _analysed(metrics: Results) -> dict[str, Any]:
    return {name: method for name, method in metrics["methods"].items() if method.get("performance")}


def _first_test(method: Results) -> Any:
    return next(iter(method["performance"]["tests"].values()))


def _chosen_setting(method: Results) -> str:
    settings = dict.fromkeys(setting_text(run["setting"]) for run in method["runs"] if run["index"] in method["chosen"])
    return f" ({' or '.join(settings)})" if any(settings) else ""


def _warnings(metrics: Results) -> Iterator[str]:
    for name, method in metrics["methods"].items():
        if diverged := [run for run in method["runs"] if run["status"] == "diverged"]:
            listed = "; ".join(
                ", ".join(filter(None, [f"run {run['index']}, seed {run['seed']}", setting_text(run["setting"])]))
                for run in diverged
            )
            yield f"{len(diverged)} of {len(method['runs'])} runs of {name} diverged and are left out: {listed}."
    if any("validation" in method["performance"]["tests"] for method in _analysed(metrics).values()):
        yield _NO_TEST_ROWS


def _main_columns(headline: str, figures: Results) -> list[Column]:
    columns: list[Column] = [(SCORE_NAMES[name], ("scores", name)) for name in ("accuracy", headline)]
    columns = [column for column in columns if column[1][1] in figures["scores"]]
    if figures["confounders"]:
        columns.append((f"{SCORE_NAMES[headline]}, matched", ("matched", headline)))
    for name, entry in figures["confounders"].items():
        title, key = ("Error gap", "error_gap") if "error_gap" in entry else ("Worst cell", "worst_cell_accuracy")
        columns += [
            (f"{title}, {name}", ("confounders", name, key)),
            (f"dcor², {name}", ("confounders", name, "dcor2")),
        ]
    return columns


def _all_columns(headline: str, figures: Results) -> list[Column]:
    columns: list[Column] = [(SCORE_NAMES[name], ("scores", name)) for name in figures["scores"]]
    columns += [column for column in _main_columns(headline, figures) if column not in columns]
    for name, entry in figures["confounders"].items():
        if "mean_cell_accuracy" in entry:
            columns.append((f"Mean cell, {name}", ("confounders", name, "mean_cell_accuracy")))
        for key, title in (("dcor2_by_label", f"dcor², {name}, label"), ("signed_error", f"Signed error, {name}")):
            if len(entry.get(key, ())) <= _MOST_LABEL_COLUMNS:
                columns += [(f"{title} {part}", ("confounders", name, key, part)) for part in entry.get(key, ())]
    return columns


def _summary_blocks(metrics: Results) -> list[Block]:
    warnings = [*_warnings(metrics), *(note for note in metrics["data"]["notes"] if note.startswith("Warning"))]
    blocks: list[Block] = [Text(warnings, "warning")] if warnings else []
    methods = _analysed(metrics)
    if not methods:
        return blocks
    first = next(iter(methods.values()))
    headline, audit = first["performance"]["headline"], _first_test(first)["audit"]
    columns = _main_columns(headline, _first_test(first)["median"])
    rows = [
        [name, test, f"{kind} of {seeds}" if seeds > 1 else "one", *(dig(result[kind], *keys) for _, keys in columns)]
        for test in first["performance"]["tests"]
        for name, method in methods.items()
        for result in [method["performance"]["tests"][test]]
        for seeds in [len(result["seeds"])]
        for kind in ("median", "worst")[:seeds]
    ]
    blocks.append(Table("Held-out results.", ["Method", "Rows", "Seed", *(title for title, _ in columns)], rows))
    if audit["confounders"]:
        evenness = (
            "A cell is one class in one stratum of the confounder: a category, or the lower or upper half of an "
            "amount. Cells of under five rows are left out, unless their class has no larger one."
            if audit["classes"]
            else "The error gap is the range of the mean signed error over the confounder's categories or halves."
        )
        blocks.append(
            Text(
                f"Matched rows are chosen so that the confounders say next to nothing about the label. {evenness} "
                "dcor² is the dependence of the features on the confounder within labels, near 0 when there is none, "
                f"on up to {first['performance']['feature_rows']:,} rows of each fold.",
                "note",
            )
        )
    if len(rows) > 1:
        blocks.append(_seed_figure(methods, headline))
    for name in audit["confounders"]:
        blocks += audit_report.overlap_figures(audit, name)
    return blocks


def _seed_figure(methods: Results, headline: str) -> Figure:
    figure, (axes,) = new_figure()
    tests = list(next(iter(methods.values()))["performance"]["tests"])
    handles = {}
    for position, method in enumerate(methods.values()):
        for index, test in enumerate(tests):
            result = method["performance"]["tests"][test]
            values = floats([seed["scores"][headline] for seed in result["seeds"]])
            centre, half = position + (index + 0.5) * 0.8 / len(tests) - 0.4, 0.25 / len(tests)
            spread = centre + np.linspace(-half, half, len(values) + 2)[1:-1]
            (handles[test],) = axes.plot(spread, values, marker(index), color=colour(index), markersize=4, alpha=0.8)
            axes.hlines(floats([result["median"]["scores"][headline]]), centre - half, centre + half, color="0.2")
    name_ticks(axes, list(methods))
    axes.set(xlabel="Method", ylabel=SCORE_NAMES[headline])
    legend(axes, list(handles.values()), tests)
    return Figure(f"{SCORE_NAMES[headline]} of every seed, with a bar at the median.", figure)


def _comparison_table(metrics: Results) -> Table:
    reference, pairs = metrics["comparison"]["reference"], metrics["comparison"]["pairs"]
    score = SCORE_NAMES[metrics["methods"][reference]["performance"]["headline"]]
    columns = {f"{score}, change": ("difference", "value")}
    columns |= {f"95% {end}": ("difference", end) for end in ("low", "high")}
    caption = f"Each method's mean prediction against that of {reference}, on the same rows. Intervals resample groups."
    if any("delong" in pair for pair in pairs):
        names = {f"AUC of {reference}": "first_auc", "AUC": "second_auc", "p": "p_value", "Corrected p": "p_adjusted"}
        columns |= {title: ("delong", key) for title, key in names.items()}
        caption += " p is DeLong's two-sided test of the AUCs, and is corrected over the methods by Holm's rule."
    rows = [
        [pair["method"], f"{pair['test']}: {pair['subset']}", pair["rows"], *(dig(pair, *k) for k in columns.values())]
        for pair in pairs
    ]
    return Table(caption, ["Method", "Subset", "Rows", *columns], rows)


def _method_sections(name: str, method: Results, data: Results, arrays: Results) -> list[Section]:
    performance = method["performance"]
    sections = [Section(f"{name}: held-out rows", _held_out_blocks(performance))]
    inside: list[Block] = [saliency_figure(arrays, data["spec"])]
    if features := performance["features"]:
        inside.append(tsne_figure(arrays["tsne"], arrays["tsne/label"], data["label"], data["classes"]))
        for index, (confounder, entry) in enumerate(features.items()):
            inside.append(tsne_figure(arrays["tsne"], arrays[f"tsne/{index}"], confounder, entry["levels"]))
        caption = (
            "What the best run's features hold about each confounder, given the label. A probe is fitted afterwards: "
            "a loss below both null losses means that it recovers the confounder."
        )
        header = ["Confounder", "Probe loss", "Probe correlation", "Null loss: mean", "Null loss: random"]
        rows = [[key, *entry["probe"].values(), entry["mutual_information"]] for key, entry in features.items()]
        inside.append(Table(caption, [*header, "Mutual information (nats)"], rows))
    sections.append(Section(f"{name}: what it looks at", inside))
    return [*sections, Section(f"{name}: training", _training_blocks(method))]


def _held_out_blocks(performance: Results) -> list[Block]:
    blocks: list[Block] = []
    for position, (test, result) in enumerate(performance["tests"].items()):
        audit = result["audit"]
        blocks.append(Text(f"On {test} ({result['rows']:,} rows), for the mean prediction of the chosen runs:"))
        blocks += [*audit_report.verdict_blocks(audit), *audit_report.score_blocks(audit)]
        for confounder in audit["confounders"] if position == 0 else ():
            blocks += audit_report.confounder_blocks(audit, confounder)
        columns = _all_columns(performance["headline"], result["median"])
        named = [(str(seed["seed"]), seed["rows"], seed) for seed in result["seeds"]]
        named += [(kind, None, result[kind]) for kind in ("median", "worst") if len(result["seeds"]) > 1]
        rows = [[seed, count, *(dig(figures, *keys) for _, keys in columns)] for seed, count, figures in named]
        header = ["Seed", "Rows", *(title for title, _ in columns)]
        blocks.append(Table(f"Every seed on {test}.", header, rows, folded=len(rows) > 12))
    return blocks


def _training_blocks(method: Results) -> list[Block]:
    performance = method["performance"]
    chosen = [run for run in method["runs"] if run["index"] in method["chosen"]]
    blocks: list[Block] = [*loss_figures(chosen, method["best"])]
    if sweep := performance["sweep"]:
        blocks += sweep_figures(sweep, performance["headline"])
        columns = _main_columns(performance["headline"], _first_test(method)["median"])
        rows = [
            [
                setting_text(entry["setting"]) + (" (chosen)" if entry["chosen"] else ""),
                test,
                entry["criterion"],
                *(dig(result["median"], *keys) for _, keys in columns),
            ]
            for entry in sweep
            for test, result in entry["tests"].items()
        ]
        caption = "The median seed of each setting. The choice was made on validation rows alone."
        blocks.append(Table(caption, ["Setting", "Rows", "Validation criterion", *(t for t, _ in columns)], rows))
    rows = [
        [
            *(run[key] for key in ("index", "seed", "fold")),
            setting_text(run["setting"]),
            "best" if run["index"] == method["best"] else "chosen" if run in chosen else run["status"],
            *(run[key] for key in ("steps", "best_step", "criterion")),
        ]
        for run in method["runs"]
    ]
    header = ["Run", "Seed", "Fold", "Setting", "Status", "Steps", "Step kept", "Validation criterion"]
    return [*blocks, Table("Every run.", header, rows, folded=len(rows) > 8)]


def _unit(data: Results) -> str:
    return "beats" if data["spec"]["source"] == "wfdb" else "rows"


def _data_blocks(metrics: Results) -> list[Block]:
    data, methods = metrics["data"], metrics["methods"]
    shape = " × ".join(map(str, data["spec"]["shape"]))
    blocks: list[Block] = [
        Text([f"{data['name']} has {data['rows']:,} {_unit(data)} of shape {shape}.", *data["notes"]])
    ]
    parts = list(data["folds"][0])
    rows = [[index, *(fold.get(part) for part in parts)] for index, fold in enumerate(data["folds"])]
    blocks.append(Table("Rows in each part of the split.", ["Fold", *parts], rows))
    keys = dict.fromkeys(key for m in methods.values() for key, value in m["settings"].items() if value is not None)
    rows = [[key, *(_setting_cell(method, key) for method in methods.values())] for key in keys]
    blocks.append(Table("Settings.", ["Setting", *methods], rows, folded=True))
    audits = [_first_test(method)["audit"] for method in _analysed(metrics).values()]
    return [*blocks, *(audit_report.method_text(audit) for audit in audits[:1] if audit["confounders"])]


def _setting_cell(method: Results, key: str) -> str:
    if swept := dict.fromkeys(f"{run['setting'][key]:g}" for run in method["runs"] if key in run["setting"]):
        return ", ".join(swept)
    return "" if (value := method["settings"].get(key)) is None else str(value)
