"""Mistakes that the user can put right."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UserError(ValueError):
    """A mistake in flags or data. The command line prints its message and no traceback."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that does not exist, suggesting the nearest one that does."""
    by_folded = {str(option).casefold(): str(option) for option in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return UserError(f"Unknown {kind} {name!r}. Did you mean {by_folded[nearest[0]]!r}?")
    options = list(by_folded.values())
    listed = ", ".join(options[:20]) + (", …" if len(options) > 20 else "")
    return UserError(f"Unknown {kind} {name!r}. Choose from: {listed}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f'This needs {module}. In the cibp_jax checkout, run: pip install ".[{extra}]"') from error


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint was saved. The same call resumes."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class DataWarning(UserWarning):
    """Something about the data that the user should know, though the result stands."""


class Caution(str):
    """A note on the data that is shown even when the job is quiet. Other notes are plain strings."""

    __slots__ = ()


def as_line(note: str) -> str:
    """A note as it is printed, or listed in a JSON file."""
    return f"Warning: {note}" if isinstance(note, Caution) else note
