"""Refusing to write over the user's data, however its path is spelled."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from cibp_jax.data.table import folder_of, read_table
from cibp_jax.errors import UserError


def refuse_overwrite(outputs: Iterable[str | os.PathLike[str]], sources: Iterable[object], flag: str) -> None:
    """Raises if one of `outputs` is a file that `sources` name, or a link to one.

    Args:
        outputs: The files about to be written.
        sources: Values of flags such as --table and --inputs. Those that name no file, such as arrays, are skipped.
        flag: The flag that chose the outputs, for the message.
    """
    existing = {key: output for output in outputs if (key := _file_key(output))}
    if not existing:
        return
    for source in sources:
        for path in named_files(source):
            if output := existing.get(_file_key(path) or (0, 0)):
                raise UserError(f"Writing {output} would overwrite {path}, which must be kept. Choose another {flag}.")


def named_files(source: object) -> Iterator[Path]:
    """The existing files that a flag's value names: one path, `path:key`, or several in a list or with commas."""
    if isinstance(source, list | tuple):
        for item in source if source and isinstance(source[0], str | os.PathLike) else ():
            yield from named_files(item)
    elif isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        for part in dict.fromkeys([text, *map(str.strip, text.split(","))]):
            paths = (os.path.expanduser(name) for name in (part, part.rpartition(":")[0]))
            yield from (Path(path) for path in paths if os.path.isfile(path))


def files_in_table(source: object, suffix: str) -> Iterator[Path]:
    """The files ending in `suffix` that a table's cells name. None, if `source` is no table that can be read."""
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        return
    try:
        table = read_table(source)
    except UserError:
        return
    for _, column in table.select_dtypes(exclude=["number", "bool"]).items():
        cells = column.dropna().astype(str)
        yield from (
            folder_of(source) / os.path.expanduser(cell) for cell in cells[cells.str.lower().str.endswith(suffix)]
        )


def _file_key(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """What all the names of one file share. Resolving first gets through `absent/../file`."""
    try:
        status = os.stat(os.path.realpath(os.path.expanduser(path)))
    except OSError:
        return None
    return status.st_dev, status.st_ino
