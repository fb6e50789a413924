"""The report of an audit. Training reports show the same blocks for their held-out rows."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cibp_jax.evaluation.findings import AuditResult, Control, Estimate, Scores
from cibp_jax.evaluation.unrecorded import Illustrations
from cibp_jax.reporting.audit_factors import factor_sections
from cibp_jax.reporting.factor_wording import search_sentence
from cibp_jax.reporting.page import Block, Figure, Section, Table, Text, colour, new_figure, write_page
from cibp_jax.reporting.plots import axis_label, draw_estimates, legend, name_ticks, short
from cibp_jax.reporting.wording import SCORE_NAMES, answer_sentence, p_text, score_sentence

_LONG_TABLE = 12
_PAIRS = (
    "Each pair of confounders was tested for an interaction by a score test with a variance that is robust to "
    "grouping. The pairs shared a fifth of the false-alarm rate. "
)
_MOST_BARS = 12
_LINES = ("-", "--", ":", "-.")


def write_audit_report(path: Path, audit: AuditResult, shown: Illustrations | None = None) -> None:
    """The answer in words and one figure, any factors of the inputs, and the rest folded away."""
    is_clear = all(finding.tested and not finding.detected for finding in audit.confounders.values())
    answer: list[Block] = [Text(answer_sentence(audit), "verdict" if is_clear else "warning")] * bool(audit.confounders)
    if search := audit.unrecorded:
        is_clear = not any(factor.detected for factor in search.factors.values())
        answer.append(Text(search_sentence(search, audit.label), "verdict" if is_clear else "warning"))
    answer += [Text(sentence) for sentence in [score_sentence(audit)] if sentence]
    answer += [_answer_figure(audit)] if audit.confounders else []
    answer += [Text(audit.warnings, "warning")] if audit.warnings else []
    details = {"Verdicts and tests": verdict_blocks(audit), "Scores": score_blocks(audit) if audit.scores else []}
    for name in audit.confounders:
        details[f"Confounder: {name}"] = [*overlap_figures(audit, name), *confounder_blocks(audit, name)]
    details["Data and method"] = [Text(audit.notes), *[method_text(audit)] * bool(audit.confounders)]
    folded = [Section(title, blocks, folded=True) for title, blocks in details.items() if blocks]
    found = factor_sections(search, audit.label, shown) if search and shown else []
    write_page(path, f"Audit of predictions of {audit.label}", [Section("The answer", answer), *found, *folded])


def verdict_blocks(audit: AuditResult) -> list[Block]:
    findings = audit.confounders
    blocks: list[Block] = [
        Text(finding.verdict, "warning" if finding.detected or not finding.tested else "verdict")
        for finding in findings.values()
    ]
    blocks += [Text(pair.verdict, "warning") for pair in audit.interactions if pair.detected]
    rows = [
        [
            name,
            *(finding.rows, finding.groups, p_text(finding.p_value), p_text(finding.p_adjusted), finding.dcor2),
            *_ends(finding.partial_correlation),
        ]
        for name, finding in findings.items()
    ]
    header = ["Confounder", "Rows", "Groups", "p", "Corrected p", "dcor²", "Partial correlation", "95% low", "95% high"]
    caption = f"Dependence given the label. The smallest possible p is 1/{audit.permutations + 1:,}."
    pairs = [
        [" and ".join(pair.confounders), pair.rows, pair.groups, p_text(pair.p_value), p_text(pair.p_adjusted)]
        for pair in audit.interactions
    ]
    together = "Whether two confounders act together, beyond what each does alone. A dash: it cannot be tested."
    tables = Table(caption, header, rows), Table(together, ["Pair", *header[1:5]], pairs, folded=True)
    return [*blocks, *(table for table in tables if table.rows)]


def score_blocks(audit: AuditResult) -> list[Block]:
    """Scores on all rows, on matched rows and from the confounders alone; and the balance that matching reached."""
    subsets = [("All rows", audit.rows, audit.scores)]
    balance = []
    joint: dict[str, Control] = {"all confounders": audit.together} if audit.together else {}
    for name, finding in [*audit.confounders.items(), *joint.items()]:
        matched = finding.matched
        assert matched is not None  # There are scores, so this is no embedding.
        subsets.append((f"Matched for {name}", matched.rows, matched.scores))
        subsets.append((f"Baseline: {name} alone", audit.rows, finding.baseline))
        balance += [[name, other, gap.before, gap.after] for other, gap in matched.imbalance.items()]
    blocks: list[Block] = [*_score_tables("Scores", "Subset", subsets, audit)]
    if balance:
        caption = "Balance: the largest standardised difference between the matched sets. Under 0.1 is good."
        blocks.append(Table(caption, ["Matched for", "Confounder", "Before", "After"], balance))
    return blocks


def confounder_blocks(audit: AuditResult, name: str) -> list[Block]:
    finding = audit.confounders[name]
    blocks: list[Block] = [_profile_figure(audit, name)] if finding.profile else []
    if finding.strata and finding.matched:
        subsets = [(entry.stratum, entry.rows, entry.scores) for entry in finding.strata]
        subsets += [(f"{e.stratum}, matched", e.rows, e.scores) for e in finding.matched.strata or ()]
        blocks += _score_tables(f"Scores by {name}", name, subsets, audit)
    if by_label := finding.dcor2_by_label:
        caption = f"dcor² between the model's output and {name} within each label, on {finding.dcor2_rows:,} rows."
        blocks.append(Table(caption, [audit.label, "dcor²"], list(by_label.items()), folded=True))
    if probe := finding.probe:
        caption = f"A probe that recovers {name} from the embedding. A loss below both null losses means that it can."
        header = ["Loss", "Correlation", "Null loss: guess the mean", "Null loss: guess at random"]
        blocks.append(Table(caption, header, [dataclasses.astuple(probe)]))
    if not audit.scores and finding.baseline:
        subsets = [(f"{name} alone", audit.rows, finding.baseline)]
        blocks += _score_tables(f"Predicting {audit.label}", "From", subsets, audit)
    return blocks


def overlap_figures(audit: AuditResult, name: str) -> list[Block]:
    """The confounder's distribution for each label, if it was ever recorded."""
    overlap = audit.confounders[name].overlap
    if not overlap:
        return []
    figure, (axes,) = new_figure()
    handles: list[Any] = []
    for index, counts in enumerate(overlap.counts.values()):
        shares = np.divide(counts, sum(counts))
        if overlap.edges:
            axes.stairs(shares, overlap.edges, color=colour(index), fill=True, alpha=0.12)
            style: dict[str, Any] = {"color": colour(index), "linestyle": _LINES[index % len(_LINES)], "linewidth": 1.4}
            handles.append(axes.stairs(shares, overlap.edges, **style))
        else:
            width = 0.8 / len(overlap.counts)
            left = np.arange(len(shares)) - 0.4 + index * width
            handles.append(axes.bar(left, shares, width, align="edge", color=colour(index)))
    if overlap.levels:
        name_ticks(axes, overlap.levels)
    axes.set(xlabel=axis_label(name), ylabel="Share of the label's rows")
    legend(axes, handles, list(overlap.counts), audit.label)
    caption = f"Overlap in {name}. Its effect can be told from that of {audit.label} only where the labels overlap."
    return [Figure(caption, figure)]


def method_text(audit: AuditResult) -> Text:
    return Text(
        "Each confounder was tested for conditional independence from the model's output given the label, by a "
        "generalised covariance test on linear and rank-based terms. Each group of rows counted once, and the null "
        f"distribution came from {audit.permutations:,} studentised permutations of whole groups, with sign flips "
        f"for variation within groups. {_PAIRS if audit.interactions else ''}"
        "p-values were corrected by Holm's method and read at the "
        f"{audit.significance:g} level. dcor² is the unbiased squared distance correlation within labels. Matched "
        f"rows agree in every category and lie within {audit.caliper:g} standard deviations in amounts. Intervals "
        "of scores resample whole groups. Each confounder was tested on its own, so dependence on one can show in "
        "another that is related to it. Confounders that were not listed were not tested.",
        "note",
    )


def _score_tables(
    title: str, first: str, subsets: list[tuple[str, int, Scores | None]], audit: AuditResult
) -> list[Table]:
    headline = audit.headline
    others = [name for name in SCORE_NAMES if name != headline and name in (subsets[0][2] or ())]
    header = [first, "Rows", SCORE_NAMES[headline], "95% low", "95% high", *(SCORE_NAMES[name] for name in others)]
    rows = [
        [subset, count, *_ends((scores or {}).get(headline)), *(_ends((scores or {}).get(name))[0] for name in others)]
        for subset, count, scores in subsets
    ]
    every = [
        [subset, SCORE_NAMES[name], *_ends(estimate)]
        for subset, _, scores in subsets
        for name, estimate in (scores or {}).items()
    ]
    classes = audit.classes or []
    positive = f" Precision, recall and F1 are for {classes[1]!r}." if len(classes) == 2 else ""
    tables = [Table(f"{title}.{positive}", header, rows, folded=len(rows) > 2 * _LONG_TABLE)]
    if len(rows) <= _LONG_TABLE:
        tables.append(Table(f"{title}: every interval.", [first, "Score", "Value", "95% low", "95% high"], every, True))
    return tables


def _ends(estimate: Estimate | None) -> tuple[float | None, ...]:
    return (None, None, None) if estimate is None else (estimate.value, estimate.low, estimate.high)


def _answer_figure(audit: AuditResult) -> Figure:
    height = 1.2 + 0.3 * min(max(3, len(audit.confounders)), _MOST_BARS)
    figure, panels = new_figure(1, 2 if audit.scores else 1, size=(8 if audit.scores else 4.4, height))
    _draw_dependence(panels[0], audit)
    caption = "How much the output depends on each confounder at the same label, from 0 (not at all) to 1."
    if audit.scores:
        _draw_scores(panels[1], audit)
        caption = f"Left: {caption[0].lower()}{caption[1:]} Right: what the model owes to them, with 95% intervals."
    return Figure(caption, figure)


def _draw_dependence(axes: Axes, audit: AuditResult) -> None:
    shown = sorted(audit.confounders.items(), key=lambda item: not item[1].detected)[:_MOST_BARS]
    sizes = np.nan_to_num([finding.dcor2 for _, finding in shown]).clip(0, 1)
    bars = axes.barh(range(len(shown)), sizes, 0.6, color=[colour(int(finding.detected)) for _, finding in shown])
    words = [
        "depends on it" if finding.detected else "not detected" if finding.tested else "cannot be tested"
        for _, finding in shown
    ]
    axes.bar_label(bars, words, padding=4)
    axes.set_yticks(range(len(shown)), [short(name) for name, _ in shown])
    axes.set(xlim=(0, np.clip(1.6 * sizes.max(), 0.1, 1)), ylim=(len(shown) - 0.4, -0.6), xlabel="Dependence (dcor²)")


def _draw_scores(axes: Axes, audit: AuditResult) -> None:
    control = audit.control or Control()
    subsets = {
        "Model, all rows": audit.scores,
        "Model, matched rows": control.matched.scores if control.matched else None,
        "Confounders alone": control.baseline,
    }
    shown = {name: scores[audit.headline] for name, scores in subsets.items() if scores}
    values, low, high = np.array([dataclasses.astuple(estimate) for estimate in shown.values()]).T
    axes.hlines(range(len(shown)), low, high, color=colour(0))
    axes.plot(values, range(len(shown)), "o", color=colour(0), clip_on=False)
    axes.set_yticks(range(len(shown)), list(shown))
    axes.set(xlim=(0, 1 if audit.classes else None), ylim=(len(shown) - 0.4, -0.6), xlabel=SCORE_NAMES[audit.headline])
    if audit.classes:
        axes.axvline(1 / len(audit.classes), color="0.6", linewidth=0.8, linestyle="--")
        axes.annotate("chance", (1 / len(audit.classes), -0.6), ha="center", va="bottom", color="0.4")


def _profile_figure(audit: AuditResult, name: str) -> Figure:
    profile = audit.confounders[name].profile or []
    figure, (axes,) = new_figure()
    axes.axhline(0, color="0.6", linewidth=0.8)
    draw_estimates(axes, np.arange(len(profile)), profile)
    name_ticks(axes, [entry.stratum for entry in profile])
    axes.set(xlabel=axis_label(name), ylabel=axis_label(f"Shift in {audit.score_name}"))
    caption = f"How {audit.score_name} moves with {name} at the same label, with 95% intervals. Flat is no effect."
    return Figure(caption, figure)
