"""Names and sentences that the reports and the terminal share. Imports no plotting."""

import math
import numbers
from typing import Any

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


def dig(tree: Any, *keys: str) -> Any:
    """The entry under `keys` in nested results, or None if the path ends early."""
    for key in keys:
        tree = (tree or {}).get(key)
    return tree


def with_interval(estimate: dict[str, Any] | None) -> str:
    if not estimate or estimate["low"] is None:
        return number(dig(estimate, "value"))
    return f"{number(estimate['value'])} ({number(estimate['low'])} to {number(estimate['high'])})"


def audit_lines(audit: dict[str, Any]) -> list[str]:
    """The verdicts, and the headline score with and without the confounders' help."""
    return [*(finding["verdict"] for finding in audit["confounders"].values()), *filter(None, [score_sentence(audit)])]


def score_sentence(audit: dict[str, Any]) -> str | None:
    if not audit["scores"]:
        return None
    score = audit["headline"]
    aside = "" if audit["scores"][score]["low"] is None else ", with its 95% interval,"
    sentence = f"{SCORE_NAMES[score]}{aside} is {with_interval(audit['scores'][score])}."
    if not audit["confounders"]:
        return sentence
    joint = audit["together"] or next(iter(audit["confounders"].values()))
    names = ", ".join(audit["confounders"])
    if matched := dig(joint, "matched", "scores", score):
        sentence += f" On the {joint['matched']['rows']:,} rows matched for {names} it is {with_interval(matched)}."
    else:
        sentence += f" No rows could be matched for {names}."
    if baseline := dig(joint, "baseline", score):
        sentence += f" A model of {names} alone gets {with_interval(baseline)}."
    return sentence


def setting_text(setting: dict[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in setting.items())
