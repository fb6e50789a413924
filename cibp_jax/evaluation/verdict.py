"""An audit's findings in plain words."""

from math import isnan

from cibp_jax.evaluation.findings import Dependence, Finding, Interaction, StratumShift

_FEW_GROUPS = 20
_SHAPES = {
    "curve": "The effect is not a straight line.",
    "other": "The evidence is strongest for a change in spread, or for an effect that differs from label to label.",
}


def of_confounder(name: str, finding: Finding, label: str, score: str) -> str:
    """What the test of one confounder does and does not show. `score` names the number that the confounder moves."""
    sentences: list[str | None]
    if finding.detected:
        sentences = [f"{name}: the model's output depends on it among rows with the same {label} ({_p(finding)})."]
        sentences += [_SHAPES.get(finding.shape or ""), _direction(name, finding, score), finding.inseparable]
    elif finding.shape is None:
        sentences = [
            f"{name}: the output is the same in all rows with the same {label}, so nothing is left to vary with it.",
            "Scores or probabilities could still show a dependence.",
        ]
    else:
        sentences = [f"{name}: no dependence was detected ({_p(finding)}). That does not show that there is none."]
        sentences.append(_what_remains_possible(finding, score))
        if finding.groups < _FEW_GROUPS:
            sentences.append(f"With only {finding.groups} independent groups, even a strong effect can be missed.")
    return " ".join(filter(None, sentences))


def untested(name: str, reason: str) -> str:
    return f"{name}: cannot be tested, so the model may or may not rely on it. {reason}"


def only_with(name: str, pair: Interaction) -> str:
    (other,) = set(pair.confounders) - {name}
    return f"{name}: the model's output depends on it together with {other}, though no effect of it alone shows."


def of_pair(pair: Interaction, label: str, score: str) -> str:
    names = " and ".join(pair.confounders)
    if not pair.tested:
        return f"{names}: too few groups or combinations occur to test whether they act together."
    if not pair.detected:
        return f"{names}: they were not found to act together ({_p(pair)})."
    found = f"{names}: the model's output depends on their combination among rows with the same {label} ({_p(pair)})."
    return " ".join(filter(None, [found, _largest_gap(pair.confounders[0], pair, score)]))


def _p(test: Dependence) -> str:
    raw, adjusted = (p_text(value) for value in (test.p_value, test.p_adjusted))
    text = f"p {raw}" if raw.startswith("<") else f"p = {raw}"
    return text if adjusted == raw else f"{text}, or {adjusted} corrected for several tests"


def p_text(p_value: float) -> str:
    """A p-value to two significant digits, in a form that cannot be read as zero.

    >>> p_text(0.04321), p_text(1 / 1001), p_text(0.0004), p_text(0.0)
    ('0.043', '0.001', '4.0e-04', '< 1e-12')
    """
    if isnan(p_value):
        return "–"
    return "< 1e-12" if p_value < 1e-12 else f"{p_value:.1e}" if p_value < 9.95e-4 else f"{p_value:.2g}"


def _direction(name: str, finding: Finding, score: str) -> str | None:
    if finding.shape == "other":
        return None
    if finding.shape == "curve":
        return _turn(name, finding, score) or _largest_gap(name, finding, score)
    if finding.slope and finding.partial_correlation:
        slope, correlation = finding.slope.value, finding.partial_correlation.value
        return (
            f"For each unit of {name}, {score} {'rises' if slope > 0 else 'falls'} by {abs(slope):.2g} "
            f"(partial correlation {correlation:.2f})."
        )
    return _largest_gap(name, finding, score)


def _turn(name: str, finding: Finding, score: str) -> str | None:
    """Describes a dip or a peak: a stratum with a clearly higher one, or a clearly lower one, on each side."""
    profile, turns = _with_intervals(finding), []
    for index, middle in enumerate(profile[1:-1], 1):
        for sign in (1, -1):
            sides = [max(side, key=lambda s: sign * s.value) for side in (profile[:index], profile[index + 1 :])]
            if all(side.low > middle.high if sign > 0 else side.high < middle.low for side in sides):
                turns.append((min(abs(side.value - middle.value) for side in sides), sign, middle, sides))
    if not turns:
        return None
    _, sign, middle, sides = max(turns, key=lambda turn: turn[0])
    gaps = " and ".join(f"by {abs(side.value - middle.value):.2g} where it is {side.stratum}" for side in sides)
    turn, side = ("dips", "higher") if sign > 0 else ("peaks", "lower")
    return f"At the same label, {score} {turn} where {name} is {middle.stratum}, and is {side} on both sides: {gaps}."


def _largest_gap(name: str, test: Dependence, score: str) -> str | None:
    profile = sorted(_with_intervals(test), key=lambda shift: shift.value)
    if len(profile) < 2:
        return None
    low, high = profile[0], profile[-1]
    return (
        f"At the same label, {score} is {high.value - low.value:.2g} higher "
        f"where {name} is {high.stratum} than where {name} is {low.stratum}."
    )


def _what_remains_possible(finding: Finding, score: str) -> str | None:
    correlation = finding.partial_correlation
    if correlation and correlation.has_interval and finding.shape != "curve":
        return f"These rows allow a partial correlation from {correlation.low:.2f} to {correlation.high:.2f}."
    reach = max((max(-shift.low, shift.high) for shift in _with_intervals(finding)), default=0)
    return f"These rows allow {score} to be off by as much as {reach:.2g} in one stratum." if reach else None


def _with_intervals(test: Dependence) -> list[StratumShift]:
    return [shift for shift in test.profile or () if shift.has_interval]
