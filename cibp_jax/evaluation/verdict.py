"""An audit's findings in plain words."""

from cibp_jax.evaluation.findings import Finding, StratumShift

_FEW_GROUPS = 20
_FEW_ROWS = 10  # Below this, a confounder often lines up with the label by chance.
_SHAPES = {
    "curve": "The evidence is strongest for a pattern that is not a straight line or a simple shift.",
    "other": "The evidence is strongest for a change in spread, or for an effect that differs from label to label.",
}


def verdict(name: str, finding: Finding, label: str, score: str) -> str:
    """What the finding on one confounder does and does not show. `score` names the number that it moves."""
    too_few = finding.rows < _FEW_ROWS
    if not finding.tested:
        reason = finding.inseparable or "It does not vary among rows of the same label."
        if too_few:
            reason = f"It is recorded in too few of these rows: {finding.rows}."
        return f"{name}: cannot be tested, so the model may or may not rely on it. {reason}"
    p = f"p = {finding.p_value:.2g}"
    if finding.p_adjusted != finding.p_value:
        p += f", or {finding.p_adjusted:.2g} corrected for several confounders"
    sentences: list[str | None]
    if finding.detected:
        sentences = [f"{name}: the model's output depends on it among rows with the same {label} ({p})."]
        sentences += [_SHAPES.get(finding.shape or ""), _direction(name, finding, score)]
    else:
        sentences = [f"{name}: no dependence was detected ({p}). That does not show that there is none."]
        sentences.append(_what_remains_possible(finding, score))
        if finding.groups < _FEW_GROUPS:
            sentences.append(f"With only {finding.groups} independent groups, even a strong effect can be missed.")
    return " ".join(filter(None, [*sentences, None if too_few else finding.inseparable]))


def _direction(name: str, finding: Finding, score: str) -> str | None:
    if finding.slope and finding.partial_correlation and finding.shape == "trend":
        slope, correlation = finding.slope.value, finding.partial_correlation.value
        return (
            f"For each unit of {name}, {score} {'rises' if slope > 0 else 'falls'} by {abs(slope):.2g} "
            f"(partial correlation {correlation:.2f})."
        )
    profile = sorted(_with_intervals(finding), key=lambda entry: entry.value)
    if len(profile) < 2 or finding.shape == "other":
        return None
    low, high = profile[0], profile[-1]
    return (
        f"At the same label, {score} is {high.value - low.value:.2g} higher "
        f"where {name} is {high.stratum} than where it is {low.stratum}."
    )


def _what_remains_possible(finding: Finding, score: str) -> str | None:
    correlation = finding.partial_correlation
    if correlation and correlation.has_interval:
        return f"These rows allow a partial correlation from {correlation.low:.2f} to {correlation.high:.2f}."
    reach = max((max(-entry.low, entry.high) for entry in _with_intervals(finding)), default=0)
    return f"These rows allow {score} to be off by as much as {reach:.2g} in one stratum." if reach else None


def _with_intervals(finding: Finding) -> list[StratumShift]:
    return [entry for entry in finding.profile or () if entry.has_interval]
