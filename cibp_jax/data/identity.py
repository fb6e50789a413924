"""Pairing the rows of two tables by who they are: by an ID column, by the index, or failing those by position."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from cibp_jax.data.cells import fold, spell
from cibp_jax.data.identifiers import is_counter, is_id, is_row_number
from cibp_jax.data.naming import name_rows, name_some
from cibp_jax.data.table import TableSource, find_column, read_table
from cibp_jax.errors import Caution, UserError

_SAVED_INDEX = "Unnamed: 0"
_ID_COLUMNS, _MOST_WORDS = 3, 30  # Tools write the subject or its path in their first columns.
_LEAST_SERIAL = 1000


class Joined(NamedTuple):
    """Another table, lined up with the main one."""

    rows: pd.DataFrame  # One for each row of the main table, numbered from 0, without the columns that paired them.
    notes: tuple[str, ...]  # How the rows were paired, and which were left over.


def join(
    table: pd.DataFrame,
    source: object,
    other: TableSource | pd.Series,
    id_column: str | None,
    what: str,
    keep: Collection[str] = (),
) -> Joined:
    """The rows of `other` in the order of `table`. IDs that are repeated, or that `other` lacks, are refused.

    Args:
        table: From `read_table(source)`.
        source: The table as the user gave it, since a DataFrame's index may identify its rows.
        other: A table file, a DataFrame or a Series.
        id_column: `--id`.
        what: What messages call `other`, such as "--prediction".
        keep: Columns that stay even if they paired the rows.

    >>> table = pd.DataFrame({"subject_id": ["a", "b"]})
    >>> join(table, table, pd.DataFrame({"subject_id": ["b", "a"], "x": [2, 1]}), None, "--inputs").rows.x.tolist()
    [1, 2]
    """
    if isinstance(other, pd.Series):
        other = other.to_frame("value" if other.name is None or other.name in other.index.names else other.name)
        data = {str(other.columns[0]).strip()}  # Never an ID, whatever its name.
    else:
        data = set()
    frame = read_table(other)
    ours, theirs = _index(table, source), _index(frame, other)
    candidates = frame.drop(columns=list(data))
    pairs = _id_columns(table, candidates, id_column, _index_names(source) & _index_names(other))
    if not pairs and not _is_default(theirs) and not theirs.isin(ours).all():
        # An index with no name may still hold the IDs.
        candidates = pd.DataFrame({"index": theirs.to_flat_index()})
        pairs = _columns_by_value(table, candidates, id_column)
    if not pairs and (inside := _ids_inside(table, frame.drop(columns=list(data)), id_column)):
        ours_name, candidates = inside
        pairs = {ours_name: candidates.columns[0]}
    if pairs:
        positions, notes = _by_columns(table, candidates, pairs, id_column is None, what)
    elif id_column is not None and (not isinstance(other, pd.DataFrame) or own_id(frame.drop(columns=list(data)))):
        raise UserError(f"{what} has no column {id_column!r}, nor any that holds its values. --id joins tables on it.")
    else:
        positions, notes = by_index(ours, theirs, what), []
        if np.array_equal(positions, np.arange(len(frame))):
            positions = _by_shared_values(table, frame.drop(columns=list(data)), what)
        if np.array_equal(positions, np.arange(len(frame))):
            _refuse_other_ids(table, frame.drop(columns=[*data, *keep], errors="ignore"), what)
    keys = {*pairs.values(), *_index_names(other), _SAVED_INDEX}.difference(keep)
    kept = [name for name in frame.columns if name not in keys] or list(frame.columns[-1:])
    return Joined(frame[kept].iloc[positions].reset_index(drop=True), (*frame.attrs["notes"], *notes))


def positions_by_id(table: pd.DataFrame, other: pd.DataFrame, id_column: str | None, what: str) -> np.ndarray | None:
    """For each row of `table`, its position in `other`. None if they share no ID."""
    pairs = _id_columns(table, other, id_column, set())
    return _by_columns(table, other, pairs, id_column is None, what)[0] if pairs else None


def by_index(ours: pd.Index, theirs: pd.Index, what: str, main: str = "the table") -> np.ndarray:
    """For each label of `ours`, the position of its row in `theirs`. Indexes that say nothing pair by position.

    >>> by_index(pd.RangeIndex(3), pd.Index([2, 0, 1]), "y").tolist()
    [1, 2, 0]
    """
    ours, theirs = ours.to_flat_index(), theirs.to_flat_index()
    if ours.equals(theirs):
        return np.arange(len(ours))
    found, same_length = ours.isin(theirs), len(ours) == len(theirs)
    reordered = same_length and found.all() and ours.is_unique
    if reordered and _is_default(theirs):
        raise UserError(
            f"The rows of {main} are reordered, and {what} has a default index, so it may follow either their "
            f"present order or their index. Give {what} the same index as {main}, or pass it as an array."
        )
    unrelated = _is_default(ours) or not found.any() or (_is_default(theirs) and (same_length or not found.all()))
    if unrelated and not reordered:
        if not same_length:
            raise UserError(
                f"{what} has {len(theirs):,} rows but {main} has {len(ours):,}. "
                "They must match row for row, or share an --id column."
            )
        return np.arange(len(ours))
    return _positions(ours, theirs, "index", what, main)


def read_ids(table: pd.DataFrame, name: str) -> str:
    """The table's spelling of the `--id` column, once every row is known to have an ID of its own."""
    column = table[find_column(table, name, "--id")]
    if column.hasnans:
        raise UserError(f"The --id column {name!r} is missing in {name_rows(np.flatnonzero(column.isna()))}.")
    if column.duplicated().any():
        repeats = name_some(map(spell, column[column.duplicated()].unique()))
        raise UserError(
            f"The --id column {name!r} repeats {repeats} ({name_rows(np.flatnonzero(column.duplicated(keep=False)))}). "
            f"--id names one row. If these are patients with several rows, pass --group={name} instead."
        )
    return str(column.name)


def own_id(table: pd.DataFrame) -> str | None:
    """The first column that is named like an ID and tells every row apart."""
    names = (name for name, column in table.items() if is_id(column) and column.is_unique and not column.hasnans)
    return next((str(name) for name in names if not is_row_number(str(name))), None)


def _id_columns(table: pd.DataFrame, other: pd.DataFrame, id_column: str | None, indexes: set[str]) -> dict[str, str]:
    """For each column that identifies the table's rows, its name in `other`."""
    shared = _shared(table, other)
    if id_column is not None:
        name = read_ids(table, id_column)
        return {name: shared[name]} if name in shared else _columns_by_value(table, other, name)
    pairs = {
        ours: theirs
        for ours, theirs in shared.items()
        if ours in indexes or (_identifies(table[ours]) and _identifies(other[theirs]) and not is_row_number(ours))
    }
    # Other text, such as a path, may be spelled differently in the two, so it counts only where no ID is named.
    named = {ours: theirs for ours, theirs in pairs.items() if ours in indexes or is_id(table[ours])}
    return (
        named if named and not table.duplicated(list(named)).any() else pairs or _columns_by_value(table, other, None)
    )


def _columns_by_value(table: pd.DataFrame, other: pd.DataFrame, id_column: str | None) -> dict[str, str]:
    """IDs under another header, as FreeSurfer writes them."""
    names = [find_column(table, id_column)] if id_column else [name for name in table if _identifies(table[name])]
    for theirs in other.columns:
        column = other[theirs]
        is_text = column.dtype.kind == "O"
        counts_rows = not is_text and is_row_number(theirs) and column.min() <= 1 and column.max() <= len(column)
        is_first = theirs == other.columns[0] and column.dtype.kind != "f" and column.is_unique
        if counts_rows or not (_identifies(column) or is_first or (id_column and is_text)):
            continue
        for ours in names:
            left, right = _keys(table[ours], column)
            # Numbers overlap by chance, so without --id all of them must be there.
            if not is_row_number(ours) and left.isin(right).mean() >= (0.5 if id_column or is_text else 1):
                return {ours: theirs}
    return {}


def _ids_inside(table: pd.DataFrame, other: pd.DataFrame, id_column: str | None) -> tuple[str, pd.DataFrame] | None:
    """The table's ID column, and its IDs as `other` spells them otherwise: SUB_01, sub-01_T1 or scans/sub-01.nii."""
    names = [find_column(table, id_column)] if id_column else _names_of_rows(table)
    for ours, theirs in itertools.product(names, _names_of_rows(other)):
        left, right = ([spell(cell) for cell in column.tolist()] for column in (table[ours], other[theirs]))
        for found in _respellings(left, right):
            if len(set(left).intersection(found)) >= len(left) / 2:
                return ours, pd.DataFrame({theirs: found})
    return None


def _names_of_rows(table: pd.DataFrame) -> list[str]:
    """The first few columns that tell rows apart. Small numbers do not count: any path may hold one by chance."""
    names = (name for name, column in table.items() if _identifies(column) and column.is_unique)
    return [name for name in names if table[name].dtype.kind == "O" or table[name].min() >= _LEAST_SERIAL][:_ID_COLUMNS]


def _respellings(ours: list[str], theirs: list[str]) -> Iterator[list[str]]:
    """`theirs`, spelled as the one of `ours` that each holds, that holds it, or that has the same file name."""
    by_words = {_words(cell): cell for cell in ours}
    yield [by_words.get(_longest_run(cell, by_words), cell) for cell in theirs]
    known = set(map(_words, theirs))
    holders = {_longest_run(cell, known): cell for cell in ours}
    yield [holders.get(_words(cell), cell) for cell in theirs]
    by_file = {_file_name(cell): cell for cell in ours}
    yield [by_file.get(_file_name(cell), cell) for cell in theirs]


def _words(cell: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", cell.casefold())[-_MOST_WORDS:])


def _longest_run(cell: str, known: Collection[tuple[str, ...]]) -> tuple[str, ...]:
    words = _words(cell)
    runs = (words[start:stop] for start, stop in itertools.combinations(range(len(words) + 1), 2))
    return max((run for run in runs if run in known), key=lambda run: len("".join(run)), default=())


def _file_name(cell: str) -> str:
    return re.split(r"[/\\]", cell)[-1]


def _by_columns(
    table: pd.DataFrame, other: pd.DataFrame, pairs: dict[str, str], may_add: bool, what: str
) -> tuple[np.ndarray, list[str]]:
    if may_add and table.duplicated(list(pairs)).any():  # A patient's rows may be told apart by their visit.
        pairs = pairs | {
            ours: theirs for ours, theirs in _shared(table, other).items() if table[ours].dtype.kind != "f"
        }
    keys = [_keys(table[ours], other[theirs]) for ours, theirs in pairs.items()]
    left, right = (
        pd.Index(side[0].str.cat(list(side[1:]), sep=", ")) if side[1:] else side[0] for side in zip(*keys, strict=True)
    )
    if left.equals(right):
        return np.arange(len(left)), []
    name = " and ".join(map(repr, pairs))
    notes = [f"{what} is joined to the table on {name}."]
    positions = _positions(left, right, name, what, "the table")
    if len(extra := right[~right.isin(left)]):
        notes.append(
            Caution(f"{len(extra):,} row(s) of {what} are not in the table, and are not used: {name_some(extra)}.")
        )
    return positions, notes


def _by_shared_values(table: pd.DataFrame, other: pd.DataFrame, what: str) -> np.ndarray:
    """Pairs by position, unless a column of both tables has the same values in another order."""
    for ours, theirs in _shared(table, other).items():
        left, right = _keys(table[ours], other[theirs])
        if not left.equals(right) and left.sort_values().equals(right.sort_values()):
            if left.is_unique:
                return right.get_indexer(left)
            raise UserError(
                f"{what} has the table's {ours!r} in another order, so their rows do not match. "
                "Put an ID column in both, and pass it as --id."
            )
    return np.arange(len(table))


def _refuse_other_ids(table: pd.DataFrame, other: pd.DataFrame, what: str) -> None:
    """Tables that both say who their rows are, and agree on none, cannot be trusted to be in one order."""

    def tells_apart(column: pd.Series) -> bool:
        return column.dtype.kind in "iuO" and column.is_unique and not is_row_number(str(column.name))

    pairs = list(_shared(table, other).items())
    if (ours := own_id(table)) and not other.columns.empty:
        first = other.iloc[:, 0]  # FreeSurfer heads its IDs with the name of the measure.
        is_names = first.dtype.kind == "O" and not first.astype(str).str.contains(r"[./\\]").any()
        if (theirs := own_id(other) or (is_names and str(first.name))) and not is_counter(other[theirs]):
            pairs.append((ours, theirs))
    for ours, theirs in pairs:
        if tells_apart(table[ours]) and tells_apart(other[theirs]):
            left, right = _keys(table[ours], other[theirs])
            if left.equals(right):
                return
            raise UserError(
                f"{what} has {name_some(right[:3])} in {theirs!r}, where the table has {name_some(left[:3])} in "
                f"{ours!r}, so their rows cannot be paired. Give both the same IDs and pass that column as --id. "
                f"If the rows are in the same order, delete {theirs!r} to pair them by position."
            )


def _positions(ours: pd.Index, theirs: pd.Index, key: str, what: str, main: str) -> np.ndarray:
    wanted = np.flatnonzero(theirs.isin(ours))
    for labels, where in ((ours, main), (theirs[wanted], what)):
        if labels.has_duplicates:
            raise UserError(
                f"Cannot pair {what} with {main}: the {key} repeats {name_some(labels[labels.duplicated()].unique())} "
                f"in {where}. Give each row an ID of its own in both, and pass its column as --id."
            )
    positions = theirs[wanted].get_indexer(ours)
    if len(absent := np.flatnonzero(positions < 0)):
        spare = theirs[~theirs.isin(ours)]
        raise UserError(
            f"{what} has no row for the {key} {name_some(ours[absent])} ({name_rows(absent)} of {main}). "
            + (f"It has {name_some(spare)}, which {main} lacks. " if len(spare) else "")
            + "Correct the IDs, delete those rows, or name the column to join on with --id."
        )
    return wanted[positions]


def _keys(ours: pd.Series, theirs: pd.Series) -> tuple[pd.Index, pd.Index]:
    """Both columns as text. Where one side holds numbers, it has lost any leading zeros, so the other's go too."""
    left, right = (pd.Index([spell(cell) for cell in column.tolist()], dtype=str) for column in (ours, theirs))
    if (ours.dtype.kind in "iuf") != (theirs.dtype.kind in "iuf"):
        left, right = (side.str.replace(r"^0+(?=\d+$)", "", regex=True) for side in (left, right))
    return left, right


def _shared(table: pd.DataFrame, other: pd.DataFrame) -> dict[str, str]:
    theirs = {fold(name): name for name in other.columns}
    return {name: theirs[fold(name)] for name in table.columns if fold(name) in theirs and name != _SAVED_INDEX}


def _identifies(column: pd.Series) -> bool:
    return is_id(column) or (column.dtype.kind == "O" and column.is_unique)


def _index(table: pd.DataFrame, source: object) -> pd.Index:
    """A DataFrame's index, or the one that pandas or R saved as a file's first column."""
    if isinstance(source, pd.DataFrame):
        return source.index
    if _SAVED_INDEX not in table.columns:
        return pd.RangeIndex(len(table))
    saved = pd.Index(table[_SAVED_INDEX])
    from_one = saved.dtype.kind in "iu" and saved.sort_values().equals(pd.RangeIndex(1, len(saved) + 1))
    return saved - 1 if from_one else saved


def _index_names(source: object) -> set[str]:
    names = source.index.names if isinstance(source, pd.DataFrame) else ()
    return {str(name).strip() for name in names if name is not None}


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))
