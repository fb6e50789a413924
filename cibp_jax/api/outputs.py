"""Checking that `--output` is free to write."""

import contextlib
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from cibp_jax.api.record import Config
from cibp_jax.api.study import own_files
from cibp_jax.config.job import ApplyOptions
from cibp_jax.data.cells import fold
from cibp_jax.data.overwrite import files_in_table, refuse_overwrite
from cibp_jax.data.table import read_table
from cibp_jax.engine.workdir import Workdir
from cibp_jax.errors import UserError

_OUR_COLUMN = re.compile(r"prediction(_.+)?|(switch|axis)_(.+_)?\d+|feature_.+")


def check_output(options: ApplyOptions, suffixes: tuple[str, ...], workdir: Workdir, config: Config) -> str | None:
    """The suffix of `options.output`, if there is one. It may replace an earlier output, but never data."""
    if options.output is None:
        return None
    path = Path(options.output).expanduser().resolve()
    suffix = Path(options.output).suffix.lower()
    if suffix not in suffixes:
        raise UserError(f"--output must end in {' or '.join(suffixes)}, not {Path(options.output).name!r}.")
    refuse_overwrite([options.output], _kept(options, suffix, workdir, config), "--output")
    if path.is_file() and _holds_data(path, suffix, config):
        raise UserError(
            f"Writing {options.output} would overwrite data, not an earlier output. Choose another --output."
        )
    return suffix


def _kept(options: ApplyOptions, suffix: str, workdir: Workdir, config: Config) -> Iterator[object]:
    yield from (options.table, options.inputs, config.data.get("table"), config.data.get("inputs"))
    workdir = workdir.outer if config.is_inner else workdir
    # Format 1 wrote no predictions.csv, so one that is there came from `predict`.
    yield from (path for path in own_files(workdir) if config.format_version > 1 or path.suffix != ".csv")
    new, old = options.table, config.data.get("table")
    yield from files_in_table(new, suffix)
    if not (isinstance(new, str | Path) and isinstance(old, str) and Path(new).absolute() == Path(old)):
        yield from files_in_table(old, suffix)


def _holds_data(path: Path, suffix: str, config: Config) -> bool:
    """Finds by its contents the data that has moved since training, or that reached it through Python."""
    with contextlib.suppress(UserError, OSError, zipfile.BadZipFile):
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return "features.npy" not in archive.namelist()
        columns, spec = set(map(fold, read_table(path).columns)), config.problem.spec
        used = {fold(name) for name in (config.label, *config.labels, spec.column, *spec.channels) if name}
        ours = {name for name in columns - used if _OUR_COLUMN.fullmatch(name)}
        return bool(columns & used) and not ours
    return False
