"""The sections of an audit's report about factors that nobody recorded, and the slices on which the model fails."""

from cibp_jax.evaluation.factor_findings import FactorSearch
from cibp_jax.evaluation.unrecorded import Illustrations
from cibp_jax.reporting.examples import draw_examples, is_tiled
from cibp_jax.reporting.factor_wording import factor_sentence, in_words, slice_sentence
from cibp_jax.reporting.page import Block, Figure, Section, Table, Text
from cibp_jax.reporting.portraits import RANKING, portrait_blocks, shown_spec
from cibp_jax.reporting.wording import p_text


def factor_sections(search: FactorSearch, label: str, shown: Illustrations) -> list[Section]:
    if not search.factors:
        return []
    method = (
        f"The factors were found in the inputs of {search.searched_rows:,} rows, without the model's output. "
        f"Dependence on them was tested on {search.tested_rows:,} rows of other groups, with Holm's correction. "
        "factors.csv has their values. A factor is a finding to look at, not a verdict: it may be the disease."
    )
    rows = [
        [
            name + f" (within {one.part_of})" * bool(one.part_of),
            "switch" if one.is_switch else "axis",
            *(one.on, one.label_association, one.reliance, one.stability, p_text(one.p_adjusted)),
            ", ".join(one.described_by),
        ]
        for name, one in search.factors.items()
    ]
    header = ["Factor", "Kind", "Share on", f"Association with {label}", "Reliance", "Stability", "Corrected p"]
    blocks: list[Block] = [
        Text(method, "note"),
        Table(f"Factors, in rank order. {RANKING}", [*header, "Goes with"], rows),
    ]
    for name, portrait in shown.portraits.items():
        one = search.factors[name]
        blocks.append(Text(factor_sentence(name, one, label), "warning" if one.detected else "verdict"))
        blocks += portrait_blocks(name, portrait, one.is_switch, shown.spec)
    sections = Section("Factors in the inputs", blocks), Section("Where it fails", _slice_blocks(search, label, shown))
    return [section for section in sections if section.blocks]


def _slice_blocks(search: FactorSearch, label: str, shown: Illustrations) -> list[Block]:
    blocks: list[Block] = []
    for found, grid in zip(search.slices, shown.mistakes, strict=True):
        blocks.append(Text(slice_sentence(found, label), "warning"))
        spec, names = shown_spec(shown.spec, grid), [f"Row {row + 1}" for row in found.examples]
        if is_tiled(spec) or grid.ndim == 4:  # A row of a table is better looked up.
            blocks.append(Figure("Some of its mistakes.", draw_examples(grid, spec, [], names[: grid.shape[1]])))
        else:
            blocks.append(Text(f"Some of its mistakes: {', '.join(names).lower()}."))
        if rows := [
            [name, how.strength, in_words(how, "inside", "outside")] for name, how in found.described_by.items()
        ]:
            blocks.append(Table("The recorded columns that describe it.", ["Column", "Association", "Detail"], rows))
    return blocks
