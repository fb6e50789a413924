"""The report of an audit. Training reports show the same blocks for their held-out rows."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from cibp_jax.evaluation.findings import AuditResult, Control, Estimate, Scores
from cibp_jax.reporting.page import Block, Figure, Section, Table, Text, colour, new_figure, write_page
from cibp_jax.reporting.plots import axis_label, draw_estimates, legend, name_ticks
from cibp_jax.reporting.wording import SCORE_NAMES, p_text, score_sentence, typed

_LONG_TABLE = 12
_LINES = ("-", "--", ":", "-.")


def write_audit_report(path: Path, audit: AuditResult) -> None:
    verdict = [*([Text(audit.warnings, "warning")] if audit.warnings else []), *verdict_blocks(audit)]
    sections = [Section("Verdict", verdict), *([Section("Scores", score_blocks(audit))] if audit.scores else [])]
    for name in audit.confounders:
        blocks = [*overlap_figures(audit, name), *confounder_blocks(audit, name)]
        sections.append(Section(f"Confounder: {name}", blocks or [Text("There is nothing to draw.")]))
    sections.append(Section("Data and method", [Text(audit.notes), method_text(audit)]))
    write_page(path, f"Audit of predictions of {audit.label}", sections)


def verdict_blocks(audit: AuditResult) -> list[Block]:
    audit = typed(audit, AuditResult)
    findings = audit.confounders
    blocks: list[Block] = [
        Text(finding.verdict, "warning" if finding.detected or not finding.tested else "verdict")
        for finding in findings.values()
    ]
    if sentence := score_sentence(audit):
        blocks.append(Text(sentence))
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
    return [*blocks, Table(caption, header, rows)] if rows else blocks


def score_blocks(audit: AuditResult) -> list[Block]:
    """Scores on all rows, on matched rows and from the confounders alone; and the balance that matching reached."""
    audit = typed(audit, AuditResult)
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
    audit = typed(audit, AuditResult)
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
    audit = typed(audit, AuditResult)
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
    audit = typed(audit, AuditResult)
    return Text(
        "Each confounder was tested for conditional independence from the model's output given the label, by a "
        "generalised covariance test on linear and rank-based terms. Each group of rows counted once, and the null "
        f"distribution came from {audit.permutations:,} studentised permutations of whole groups, with sign flips "
        "for variation within groups. p-values were corrected by Holm's method and read at the "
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


def _profile_figure(audit: AuditResult, name: str) -> Figure:
    profile = audit.confounders[name].profile or []
    figure, (axes,) = new_figure()
    axes.axhline(0, color="0.6", linewidth=0.8)
    draw_estimates(axes, np.arange(len(profile)), profile)
    name_ticks(axes, [entry.stratum for entry in profile])
    axes.set(xlabel=axis_label(name), ylabel=axis_label(f"Shift in {audit.score_name}"))
    caption = f"How {audit.score_name} moves with {name} at the same label, with 95% intervals. Flat is no effect."
    return Figure(caption, figure)
