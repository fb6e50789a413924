"""The report of a job with several labels: each one's answer first, and its details folded away."""

from collections.abc import Mapping
from pathlib import Path

from cibp_jax.evaluation.metrics import Metrics, Results
from cibp_jax.reporting.answer import confounders_only, name_list, unadjusted_of
from cibp_jax.reporting.page import Block, Section, Table, Text, write_page
from cibp_jax.reporting.training import training_sections
from cibp_jax.reporting.wording import SCORE_NAMES, with_interval

_NAMED_LABELS = 3  # In the title.
_CAPTION = (
    "Each label on the held-out rows in which it is known, with 95% intervals. The p-values behind the last column are "
    "corrected within a label, not across labels."
)


def write_labels_report(path: str | Path, by_label: Mapping[str, Results]) -> None:
    """Draws only on saved results."""
    answers, details = [], []
    for label, results in by_label.items():
        answer, *rest = training_sections(results)
        answers.append(Section(label, answer.blocks))
        blocks: list[Block] = [block for part in rest for block in (Text(part.title, "heading"), *part.blocks)]
        details.append(Section(f"{label}: details", blocks, folded=True))
    rows = [_overview(results.metrics) for results in by_label.values()]
    header = [title for title in rows[0] if any(row[title] for row in rows)]
    table = Table(_CAPTION, header, [[row[title] for title in header] for row in rows])
    what = name_list(by_label) if len(by_label) <= _NAMED_LABELS else f"{len(by_label)} labels"
    title = f"Predicting {what} in {next(iter(by_label.values())).metrics.data.name}"
    write_page(path, title, [Section("The answers", [table]), *answers, *details])


def _overview(metrics: Metrics) -> dict[str, str | int]:
    """Cells by the titles of their columns. One that does not apply is empty."""
    test = metrics.performances[metrics.lead].first_test
    audit, alone = test.audit, confounders_only(metrics)
    before = unadjusted_of(metrics) if metrics.removes(metrics.lead) else None
    found = [name for name, each in audit.confounders.items() if each.detected]
    found += [" with ".join(each.confounders) for each in audit.interactions if each.detected]
    found += [f"{name} cannot be tested" for name, each in audit.confounders.items() if not each.tested]
    return {
        "Label": metrics.data.label,
        "Rows": test.rows,
        "Score": SCORE_NAMES[audit.headline],
        metrics.lead: with_interval((audit.scores or {}).get(audit.headline)),
        "No removal": with_interval((before.audit.scores or {}).get(audit.headline)) if before else "",
        "Confounders alone": with_interval(alone[audit.headline]) if alone else "",
        "Depends on": ", ".join(found) or "none detected" * bool(audit.confounders),
    }
