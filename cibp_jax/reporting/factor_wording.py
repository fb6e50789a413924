"""Sentences about found factors, which the reports and the terminal share. Imports no plotting."""

from cibp_jax.evaluation.factor_findings import FactorFinding, FactorSearch, FailingSlice
from cibp_jax.evaluation.factor_measures import Association
from cibp_jax.evaluation.verdict import p_text

_LEVELS_SHOWN = 10
_SUMMARISED = 3


def search_sentence(search: FactorSearch, label: str) -> str:
    """The outcome of the search in a few words."""
    if not search.factors:
        return f"No stable factor was found in the inputs of {search.searched_rows:,} rows. There may still be one."
    count = f"{len(search.factors)} factor(s) found in the inputs"
    if found := [name for name, one in search.factors.items() if one.detected]:
        return (
            f"Of {count}, the model's output depends on {', '.join(found)} among rows with the same {label}. "
            "Look at their examples: a factor may be a shortcut, or the disease."
        )
    tested = sum(one.p_value <= 1 for one in search.factors.values())
    return (
        f"Of {count}, {tested} could be tested, and no dependence was detected. That does not show that there is none."
    )


def search_lines(search: FactorSearch, label: str) -> list[str]:
    """The outcome, the first factors that the model depends on, and the worst slices."""
    found = [factor_sentence(name, one, label) for name, one in search.factors.items() if one.detected]
    slices = [slice_sentence(one, label) for one in search.slices]
    return [search_sentence(search, label), *found[:_SUMMARISED], *slices[:_SUMMARISED]]


def factor_sentence(name: str, factor: FactorFinding, label: str) -> str:
    kind = f"a switch that is on in {factor.on:.0%} of rows" if factor.is_switch else "an axis"
    sides = ("on", "off") if factor.is_switch else ("high", "low")
    columns = [f" It goes with {column}. {in_words(how, *sides)}." for column, how in factor.described_by.items()]
    return (
        f"{name}: {kind}, with an association of {factor.label_association:.2f} with {label} and a reliance of "
        f"{factor.reliance:.2f} (corrected p: {p_text(factor.p_adjusted)}).{''.join(columns[:1])}"
    )


def slice_sentence(found: FailingSlice, label: str) -> str:
    where = f"{found.factor} is {found.side}" + ("" if found.label is None else f" and {label} is {found.label}")
    others = "rows" if found.label is None else "rows of that class"
    return (
        f"In the {found.rows:,} rows where {where}, the mean error is {found.error:.2g}, "
        f"against {found.others_error:.2g} in the other {others} (corrected p: {p_text(found.p_adjusted)})."
    )


def in_words(association: Association, on: str = "on", off: str = "off") -> str:
    """How a factor goes with a column.

    >>> in_words(Association(0.9, on_by_level={"AP": 0.02, "PA": 0.97}))
    'Share on, by level: AP 2%, PA 97%'
    """
    if association.mean_when_on is not None:
        return f"Mean {association.mean_when_on:.4g} when {on}, {association.mean_when_off:.4g} when {off}"
    rates = [f"{level} {rate:.0%}" for level, rate in (association.on_by_level or {}).items()]
    more = ", …" * (len(rates) > _LEVELS_SHOWN)
    return f"Share {on}, by level: {', '.join(rates[:_LEVELS_SHOWN])}{more}" if rates else ""
