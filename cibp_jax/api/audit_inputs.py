"""An audit's `--inputs`: reading them, searching them for factors, and saving what was found."""

import contextlib
import dataclasses
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.api.audited import prediction_columns
from cibp_jax.api.backbone import JobBackbone
from cibp_jax.api.request import Request
from cibp_jax.api.study import refuse_unread_by_reader
from cibp_jax.config.audit import AuditOptions
from cibp_jax.config.data import DataOptions
from cibp_jax.data.columns import columns_of, group_column, read_variable
from cibp_jax.data.dataset import Dataset, Variable
from cibp_jax.data.identifiers import is_id
from cibp_jax.data.identity import own_id
from cibp_jax.data.load import read_inputs
from cibp_jax.data.table import find_column
from cibp_jax.errors import UserError
from cibp_jax.evaluation.audit import Audited
from cibp_jax.evaluation.portraits import portray, thinned
from cibp_jax.evaluation.strata import as_groups, sample_rows
from cibp_jax.evaluation.unrecorded import Discovery, Illustrations, discover

MIN_ROWS = 50
_MOST_COLUMNS, _MOST_LEVELS = 200, 50  # Of those that may describe a factor.
_PORTRAITS, _PORTRAYED_ROWS, _PORTRAYED_VALUES = 4, 1000, 2**26


class Searched(NamedTuple):
    """What a search of the inputs gave."""

    dataset: Dataset  # Its `known` columns are those that may describe a factor.
    discovery: Discovery

    def table(self, source: object) -> pd.DataFrame:
        """What factors.csv holds, with the index of `source` if that is the user's DataFrame."""
        table, id_column = self.dataset.table, self.dataset.id_column
        found = table[[id_column] if id_column else []].assign(**self.discovery.values)
        if found.columns.empty:  # A CSV with no columns has no rows either.
            found = found.assign(row=np.arange(1, len(found) + 1))
        return found.set_axis(source.index) if isinstance(source, pd.DataFrame) and len(source) == len(found) else found

    def illustrations(self) -> Illustrations:
        dataset, (search, scores) = self.dataset, self.discovery
        examples = dataset.inputs if dataset.pictures is None else dataset.pictures
        rows = sample_rows(len(dataset), int(np.clip(_PORTRAYED_VALUES // examples[0].size, 32, _PORTRAYED_ROWS)))
        shown = np.asarray(dataset.inputs[rows]), np.asarray(examples[rows]), dataset.label.take(rows)
        first = zip(search.factors.items(), scores[rows].T[:_PORTRAITS], strict=False)
        portraits = {name: found for (name, one), each in first if (found := portray(each, one.is_switch, *shown))}
        return Illustrations(dataset.spec, portraits, [thinned(examples[one.examples][None]) for one in search.slices])


def search_inputs(
    table: pd.DataFrame, audited: Audited, label: Variable, groups: np.ndarray, options: AuditOptions, cache: Path
) -> Searched:
    """Finds the factors of `options.inputs`, and tests `audited` against them. Files are decoded into `cache`."""
    if len(table) < MIN_ROWS:
        raise UserError(f"A search of --inputs needs {MIN_ROWS} rows, and --table has {len(table)}. Leave it out.")
    dataset = _read(table, label, as_groups(groups, len(table)), options, cache)
    if dataset.groups.max() < 1:
        raise UserError("--group puts every row in one group, so no rows are left to test the factors of --inputs on.")
    settings = {name: getattr(options, name) for name in ("permutations", "significance", "seed")}
    given = dataset.inputs, audited.columns, audited.predictions, label, dataset.groups, dataset.known
    return Searched(dataset, discover(*given, **settings))


def _read(table: pd.DataFrame, label: Variable, groups: np.ndarray, options: AuditOptions, cache: Path) -> Dataset:
    """One example for each row, with a backbone's features in place of large pictures."""
    predicted = prediction_columns(table, label, options)
    data = DataOptions.pick({**vars(options), "known": predicted})  # So that a glob of features leaves them out.
    inputs, spec, source_rows, notes = read_inputs(table, data, cache)
    refuse_unread_by_reader(data, spec)
    notes = [type(note)(note.replace("--known", "--prediction")) for note in notes]
    if source_rows is not None:  # A record's mean beat stands for it.
        ends = np.searchsorted(source_rows, np.arange(len(table) + 1))
        inputs = np.array([inputs[start:stop].mean(0) for start, stop in itertools.pairwise(ends)])
    id_column = find_column(table, options.id) if options.id else own_id(table)
    used = {*predicted, *columns_of(table, label.name), group_column(table, options), id_column, spec.column}
    known = _describing(table, used | set(spec.channels if spec.source == "features" else ()), options)
    dataset = Dataset(inputs, spec, table, label, (), known, groups, notes=tuple(notes), id_column=id_column)
    if backbone := JobBackbone.chosen(Request.of({"backbone": options.backbone}), dataset, np.arange(len(table))):
        note = f"Factors are sought in the features of {backbone.record.name}. --backbone=none searches the pixels."
        return dataclasses.replace(backbone.dataset(dataset), notes=(*notes, note))
    return dataset


def _describing(table: pd.DataFrame, used: set[str | None], options: AuditOptions) -> tuple[Variable, ...]:
    """The table's other columns, as far as they can be read. Nobody asked for them, so they cannot stop an audit."""
    columns = []
    for name in [name for name in table if name not in used and not is_id(table[name])][:_MOST_COLUMNS]:
        with contextlib.suppress(UserError):
            columns.append(read_variable(table, name, options))
    return tuple(column for column in columns if len(column.levels or ()) <= _MOST_LEVELS)
