"""Names and sentences that the reports and the terminal share. Imports no plotting."""

import math
import numbers
from typing import Any

from cibp_jax.evaluation.findings import AuditResult, Estimate
from cibp_jax.evaluation.verdict import p_text as p_text
from cibp_jax.reporting.factor_wording import search_lines

SCORE_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "auc": "AUC",
    "mae": "MAE",
    "rmse": "RMSE",
    "signed_error": "Mean signed error",
    "r2": "R²",
}


def number(value: Any) -> str:
    """A value as reports show it."""
    if value is None or (isinstance(value, numbers.Real) and math.isnan(value)):
        return "–"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, numbers.Integral):
        return f"{int(value):,}"
    size = abs(float(value))
    if size >= 1e9 or 0 < size < 5e-4:
        return f"{value:.1e}"
    return f"{value:,.0f}" if size >= 1000 else f"{value:.1f}" if size >= 100 else f"{value:.3f}"


def with_interval(estimate: Estimate | None) -> str:
    """An estimate as text.

    >>> with_interval(Estimate(0.8, 0.75, 0.85))
    '0.800 (0.750 to 0.850)'
    """
    if estimate is None or not estimate.has_interval:
        return number(estimate and estimate.value)
    return f"{number(estimate.value)} ({number(estimate.low)} to {number(estimate.high)})"


def answer_sentence(audit: AuditResult) -> str:
    """The verdicts in a few words, with no figures."""
    findings = audit.confounders.items()
    found = [name for name, finding in findings if finding.detected]
    untested = [name for name, finding in findings if not (finding.tested or finding.detected)]
    rest = [name for name in audit.confounders if name not in (*found, *untested)]
    sentences = {
        f"Among rows with the same {audit.label}, the model's output depends on {_listed(found, 'and')}.": found,
        f"These rows cannot show whether the output depends on {_listed(untested, 'or')}.": untested,
        f"No dependence on {_listed(rest, 'or')} was detected, which does not show that there is none.": rest,
    }
    return " ".join(sentence for sentence, names in sentences.items() if names)


def _listed(names: list[str], word: str) -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def audit_lines(audit: AuditResult) -> list[str]:
    """The verdicts, and the headline score with and without the confounders' help."""
    found = search_lines(audit.unrecorded, audit.label) if audit.unrecorded else []
    return [*audit.verdicts, *found, *filter(None, [score_sentence(audit)])]


def score_sentence(audit: AuditResult) -> str | None:
    if not audit.scores:
        return None
    score, control = audit.headline, audit.control
    aside = ", with its 95% interval," if audit.scores[score].has_interval else ""
    sentence = f"{SCORE_NAMES[score]}{aside} is {with_interval(audit.scores[score])}."
    if control is None:
        return sentence
    names = ", ".join(audit.confounders)
    if (matched := control.matched) and matched.scores:
        sentence += f" On the {matched.rows:,} rows matched for {names} it is {with_interval(matched.scores[score])}."
    else:
        sentence += f" No rows could be matched for {names}."
    if control.baseline:
        sentence += f" A model of {names} alone gets {with_interval(control.baseline[score])}."
    return sentence


def setting_text(setting: dict[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in setting.items())
