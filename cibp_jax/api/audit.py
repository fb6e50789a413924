"""`cibp audit`: does any model's output depend on a confounder, given the label?"""

import dataclasses
import functools
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cibp_jax.api.audited import read_audited
from cibp_jax.config.audit import INPUT_FLAGS, AuditOptions
from cibp_jax.config.options import given, refuse_unknown
from cibp_jax.config.signature import takes
from cibp_jax.data.cells import fold
from cibp_jax.data.columns import group_column, read_roles
from cibp_jax.data.overwrite import refuse_overwrite
from cibp_jax.data.progress import with_progress
from cibp_jax.data.readers.dicom_tags import read_tagged_table
from cibp_jax.data.table import write_csv
from cibp_jax.errors import Caution, UserError, as_line
from cibp_jax.evaluation.audit import canonical_order, run_audit
from cibp_jax.evaluation.findings import AuditResult
from cibp_jax.evaluation.records import jsonable, read_record, write_record
from cibp_jax.reporting.wording import audit_lines

if TYPE_CHECKING:
    from cibp_jax.api.audit_inputs import Searched

MIN_ROWS = 10
MAX_ROWS = 1_000_000
_SLOW_NUMBERS = 50_000  # From this many rows times columns, an audit shows its progress.


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """The result of `audit`. Printing it gives the verdicts."""

    findings: AuditResult  # Everything, with types.
    report: Path | None = None  # report.html, if a workdir was given.
    factors: pd.DataFrame | None = None  # What factors.csv holds, if there were inputs.

    @functools.cached_property
    def results(self) -> dict[str, Any]:
        """What audit.json holds: `findings` as plain JSON values."""
        return jsonable(self.findings)

    @property
    def p_values(self) -> dict[str, float]:
        """For each confounder, before correction. NaN for one that cannot be tested: its verdict says why."""
        return {name: finding.p_value for name, finding in self.findings.confounders.items()}

    @property
    def adjusted_p_values(self) -> dict[str, float]:
        """After Holm's correction for testing several confounders and their pairs."""
        return {name: finding.p_adjusted for name, finding in self.findings.confounders.items()}

    @property
    def dcor2(self) -> dict[str, float]:
        """The unbiased squared distance correlation within labels."""
        return {name: finding.dcor2 for name, finding in self.findings.confounders.items()}

    @property
    def warnings(self) -> list[str]:
        """Doubts about the data."""
        return self.findings.warnings

    @property
    def summary(self) -> list[str]:
        """How the columns were read, the verdicts and the main scores, as lines to print."""
        return [*self.findings.notes, "", *audit_lines(self.findings)]

    def __repr__(self) -> str:
        return "\n".join(self.summary)


@takes(AuditOptions)
def audit(table: Any = None, **keywords: Any) -> Audit:
    """Tests whether a model's predictions or embeddings depend on each confounder among rows of the same label.

    The keywords are the flags of `cibp audit` (see `AuditOptions`). `table` may be a DataFrame, and `prediction` a
    Series, a DataFrame or an array. With `workdir`, writes report.html and audit.json there, in place of an earlier
    audit's. With `inputs`, it also looks there for factors that nobody recorded, and writes factors.csv.

    >>> import numpy as np, pandas as pd
    >>> age, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> table = pd.DataFrame({"y": np.arange(200) % 2, "age": age, "score": age + noise})
    >>> audit(table, label="y", prediction="score", confounders=["age"]).p_values["age"] < 0.01
    True
    """
    refuse_unknown(keywords, AuditOptions)
    options = AuditOptions.pick({"table": table, **keywords})
    if options.table is None:
        raise UserError("Pass --table, which holds the label and the confounders.")
    if options.inputs is None and not options.confounders:
        raise UserError(
            "Pass --confounders, the columns that the prediction must not depend on, or --inputs to search for factors."
        )
    if options.inputs is None and (unread := [name for name in INPUT_FLAGS if name in given(options)]):
        raise UserError(f"--{unread[0]} is for --inputs. Leave it out, or pass --inputs.")
    workdir = None if options.workdir is None else _checked_workdir(options.workdir, options)
    frame = read_tagged_table(options)
    if not MIN_ROWS <= len(frame) <= MAX_ROWS:
        raise UserError(f"An audit takes from {MIN_ROWS} to {MAX_ROWS:,} rows, and --table has {len(frame):,}.")
    if (group := group_column(frame, options)) and fold(group) in map(fold, options.confounders):
        # Numbers that tell groups apart are codes, however many they are.
        is_amount = fold(group) in map(fold, options.continuous)
        options = options if is_amount else dataclasses.replace(options, categorical=(*options.categorical, group))
    roles = read_roles(frame, options)
    audited, label, notes = read_audited(frame, roles.label, options)
    settings = {name: getattr(options, name) for name in ("permutations", "significance", "caliper", "seed")}
    track = _with_progress if audited.columns.size >= _SLOW_NUMBERS else iter
    order = canonical_order(audited.columns, label, roles.confounders, roles.groups, options.seed)
    confounders = [confounder.take(order) for confounder in roles.confounders]
    with tempfile.TemporaryDirectory() as cache:
        searched = None
        if options.inputs is not None:  # First, so that unreadable inputs are refused at once.
            from cibp_jax.api.audit_inputs import search_inputs  # It imports JAX, which is slow.

            searched = search_inputs(frame, audited, label, roles.groups, options, Path(cache))
        results = run_audit(
            audited.take(order), label.take(order), confounders, roles.groups[order], track=track, **settings
        )
        notes = [*roles.notes, *notes, *(searched.dataset.notes if searched else ())]
        results = dataclasses.replace(
            results,
            unrecorded=searched.discovery.search if searched else None,
            notes=[as_line(note) for note in notes],
            warnings=[str(note) for note in notes if isinstance(note, Caution)],
        )
        report = None if workdir is None else _save(results, searched, workdir)
    return Audit(results, report, searched.table(options.table) if searched else None)


def _with_progress[Step](steps: Sequence[Step]) -> Iterable[Step]:
    return with_progress(steps, len(steps), "Auditing")


def _checked_workdir(name: str, options: AuditOptions) -> Path:
    files = ["audit.json", "report.html", *["factors.csv"] * (options.inputs is not None)]
    workdir = Path(name).expanduser().resolve()  # So that absent/../folder is seen to exist.
    refuse_overwrite(
        [workdir / file for file in files], [options.table, options.prediction, options.inputs], "--workdir"
    )
    if workdir.exists() and not workdir.is_dir():
        raise UserError(f"--workdir={name} is a file. Name a folder.")
    is_training = any((workdir / file).exists() for file in ("config.json", "metrics.json"))
    would_replace = any((workdir / file).exists() for file in files)
    if is_training or (would_replace and not _is_an_audit(workdir / "audit.json")):
        raise UserError(f"--workdir={name} holds other results, which an audit would overwrite. Name another.")
    return Path(name).expanduser()


def _is_an_audit(path: Path) -> bool:
    try:
        return bool(read_record(path, AuditResult))
    except OSError, UserError:
        return False


def _save(results: AuditResult, searched: Searched | None, workdir: Path) -> Path:
    from cibp_jax.reporting.audit import write_audit_report  # Matplotlib is slow to import.

    try:
        write_record(workdir / "audit.json", results)
        write_audit_report(workdir / "report.html", results, searched.illustrations() if searched else None)
        if searched:
            write_csv(searched.table(None), workdir / "factors.csv")
    except OSError as error:
        raise UserError(f"Cannot write to --workdir={workdir}: {error.strerror or error}.") from error
    return workdir / "report.html"
