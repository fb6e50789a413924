"""The answer in a few plain sentences, for the report's first screen and for the terminal. Imports no plotting."""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cibp_jax.evaluation.findings import AuditResult, Estimate, Finding, Interaction, Scores
from cibp_jax.evaluation.importance import Importance
from cibp_jax.evaluation.metrics import UNADJUSTED, DataDescription, MethodMetrics, Metrics, Pair
from cibp_jax.reporting.wording import SCORE_NAMES, number, p_text, setting_text, with_interval

_NO_TEST_ROWS = (
    "The split has no test rows, so these figures are for the validation rows. Those rows may also have chosen "
    "the model or fitted its last layer, which flatters it."
)


class Unadjusted(NamedTuple):
    """The model that a removal is measured against: the job's own, or else the linear baseline."""

    name: str  # As it reads in a sentence.
    audit: AuditResult
    importance: list[Importance] | None
    pairs: tuple[Pair, ...]  # The job's methods against it.


def unadjusted_of(metrics: Metrics) -> Unadjusted | None:
    if metrics.comparison and (own := metrics.comparison.reference) and own in UNADJUSTED:
        performance = metrics.performances[own]
        return Unadjusted(own, performance.first_test.audit, performance.importance, metrics.comparison.pairs)
    if baseline := metrics.unadjusted:
        return Unadjusted("a linear model", baseline.audit, baseline.importance, baseline.pairs)
    return None


def confounders_only(metrics: Metrics) -> Scores | None:
    """Format 1 and held-out sites have only the audit's own, which is cross-validated among the held-out rows."""
    control = metrics.performances[metrics.lead].first_test.audit.control
    return metrics.confounders_only or (control.baseline if control else None)


def answer_lines(metrics: Metrics) -> list[str]:
    """How well the label is predicted, how well the confounders predict it, what dependence is left, and the cost."""
    audit = metrics.performances[metrics.lead].first_test.audit
    lines = [performance_line(metrics, metrics.lead)]
    if alone := confounders_only(metrics):
        lines.append(
            f"The confounders alone ({name_list(audit.confounders)}) get {with_interval(alone[audit.headline])}."
        )
    if audit.confounders:
        lines.append(f"Among {unit(metrics.data)} with the same {audit.label}, {dependence_text(audit)}.")
    return [*lines, *filter(None, [cost_line(metrics)])]


def summary_lines(metrics: Metrics) -> list[str]:
    """The answer, a line for each other method, and what a VAE found."""
    lines = answer_lines(metrics)
    lines[0] += choice_text(metrics.methods[metrics.lead])
    for name, performance in metrics.performances.items():
        if name != metrics.lead:
            audit = performance.first_test.audit
            lines.append(
                performance_line(metrics, name)
                + f" Given the label, {dependence_text(audit)}." * bool(audit.confounders)
            )
    for name, method in metrics.methods.items():
        if method.latents:
            from cibp_jax.reporting import latents

            lines += latents.summary_lines(name, method.latents)
    return [*(f"Warning: {warning}" for warning in run_warnings(metrics)), *lines]


def performance_line(metrics: Metrics, name: str) -> str:
    performance = metrics.performances[name]
    score, (first, *others) = performance.headline, performance.tests
    test = performance.tests[first]
    scores = test.audit.scores or {}
    line = f"{name} predicts {metrics.data.label} with {score_name(score)} {with_interval(scores.get(score))}"
    if beside := next((other for other in ("auc", "r2") if other in scores), None):
        line += f" and {SCORE_NAMES[beside]} {number(scores[beside].value)}"
    line += f" on {test.rows:,} held-out {unit(metrics.data)}"
    if len(test.seeds) > 1:
        line += f"; the worst of {len(test.seeds)} seeds gets {number(test.worst.scores[score])}"
    for other in others:
        line += f"; on {other}, {with_interval((performance.tests[other].audit.scores or {}).get(score))}"
    return f"{line}."


def dependence_text(audit: AuditResult) -> str:
    named: dict[str, Finding | Interaction] = {
        f"{name} (p = {p_text(each.p_adjusted)})": each for name, each in audit.confounders.items() if each.tested
    }
    named |= {
        f"{' with '.join(each.confounders)} (p = {p_text(each.p_adjusted)})": each
        for each in audit.interactions
        if each.detected
    }
    clauses = (
        ("the prediction depends on {}", "and", [name for name, each in named.items() if each.detected]),
        ("no dependence was detected on {}", "or", [name for name, each in named.items() if not each.detected]),
        ("{} cannot be tested", "and", [name for name, each in audit.confounders.items() if not each.tested]),
    )
    return "; ".join(clause.format(name_list(names, joiner)) for clause, joiner, names in clauses if names)


def cost_line(metrics: Metrics) -> str | None:
    before = unadjusted_of(metrics)
    if not before or not metrics.removes(metrics.lead) or not before.audit.scores:
        return None
    score, test = before.audit.headline, next(iter(metrics.performances[metrics.lead].tests))
    pairs = {pair.subset: pair for pair in before.pairs if (pair.method, pair.test) == (metrics.lead, test)}
    line = f"With no removal, {before.name} gets {number(before.audit.scores[score].value)}"
    if leaned_on := [name for name, finding in before.audit.confounders.items() if finding.detected]:
        line += f" and depends on {name_list(leaned_on)}"
    if "all" in pairs:
        line += f". Removal changes the {'error' if score == 'mae' else 'score'} by {_signed(pairs['all'].difference)}"
    if matched := pairs.get("matched"):
        rows = f"{matched.rows:,} {unit(metrics.data)}"
        line += f", and by {_signed(matched.difference)} on {rows} matched for the confounders"
    return f"{line}."


def choice_text(method: MethodMetrics, subject: str = "It") -> str:
    """The candidate that most runs chose, and the one that most often came second in those. Starts with a space."""
    rankings = [ranking.candidates for ranking in method.rankings]
    if not rankings:
        return ""
    ((chosen, count),) = collections.Counter(ranking[0].name for ranking in rankings).most_common(1)
    seconds = collections.Counter(each[1].name for each in rankings if each[0].name == chosen and len(each) > 1)
    text = f" {subject} chose {chosen}" + f" in {count} of {len(rankings)} runs" * (len(rankings) > 1)
    return text + "".join(f", ahead of {name}" for name, _ in seconds.most_common(1)) + "."


def run_warnings(metrics: Metrics) -> Iterator[str]:
    for name, method in metrics.methods.items():
        if diverged := [run for run in method.runs if run.status == "diverged"]:
            listed = "; ".join(
                ", ".join(filter(None, [f"run {run.index}, seed {run.seed}", setting_text(run.setting)]))
                for run in diverged
            )
            yield f"{len(diverged)} of {len(method.runs)} runs of {name} diverged and are left out: {listed}."
    if any("validation" in performance.tests for performance in metrics.performances.values()):
        yield _NO_TEST_ROWS
    level = metrics.performances[metrics.lead].first_test.audit.significance
    if metrics.missingness and (telling := [name for name, p in metrics.missingness.p_adjusted.items() if p <= level]):
        yield f"Which features are missing depends on {name_list(telling)}, so imputed values can give that away."


def unit(data: DataDescription) -> str:
    return {"wfdb": "beats", "windows": "windows"}.get(data.spec.source, "rows")


def score_name(score: str) -> str:
    """As it reads inside a sentence."""
    return "a mean absolute error of" if score == "mae" else f"a {SCORE_NAMES[score].lower()} of"


def name_list(names: Iterable[str], joiner: str = "and") -> str:
    """
    >>> name_list(["age", "sex", "site"])
    'age, sex and site'
    """
    *rest, last = names
    return f"{', '.join(rest)} {joiner} {last}" if rest else last


def _signed(change: Estimate) -> str:
    return "+" * (change.value > 0) + with_interval(change)
