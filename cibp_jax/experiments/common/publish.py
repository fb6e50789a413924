"""An experiment's report.html and results.json."""

from collections.abc import Mapping, Sequence

from cibp_jax import __version__
from cibp_jax.config.reproduce import ReproduceOptions
from cibp_jax.evaluation.records import Record, jsonable, write_record
from cibp_jax.experiments.catalog import Reproduction
from cibp_jax.experiments.common.job import workdir_of
from cibp_jax.reporting.page import Block, Section, Table, Text, write_page

QUICK = "Quick version: a few steps of tiny networks, only to show that the experiment runs. Its numbers mean nothing."


def publish(
    name: str,
    options: ReproduceOptions,
    *,
    title: str,
    about: Sequence[str],
    sections: Sequence[Section],
    ours: Record | Mapping[str, Record | Mapping[str, Record]],
    summary: Sequence[str],
    paper: Sequence[Table] = (),
    stand_in: str | None = None,
) -> Reproduction:
    """Writes both files. `about` says what was run and how it departs from the paper; `paper` has its numbers.

    `stand_in` says why our data is not the paper's. The paper's numbers then go at the end, well away from ours.
    """
    warnings = [text for text in (QUICK if options.quick else None, stand_in) if text]
    opening: list[Block] = [*(Text(text, "warning") for text in warnings), Text(summary, "verdict"), Text(about)]
    published = [Section("What the paper reports" + " on other data" * bool(stand_in), paper)] if paper else []
    body = [*sections, *published] if warnings else [*published, *sections]
    results = jsonable(
        {
            "experiment": name,
            "version": __version__,
            "quick": options.quick,
            "comparable_with_paper": bool(paper) and not warnings,
            "notes": [*warnings, *about],
            "ours": ours,
            "paper": {
                table.caption: [dict(zip(table.header, row, strict=True)) for row in table.rows] for table in paper
            },
        }
    )
    report = workdir_of(options) / "report.html"
    write_record(report.with_name("results.json"), results)
    write_page(report, title + " (quick)" * options.quick, [Section("Summary", opening), *body])
    return Reproduction(report, [*warnings, *summary], results)
