"""Typed results, and the one place where they become JSON and are read back.

A figure that the rows do not define is None, and null in JSON. NaN is written as null too, so a field that can be
either is typed `float | None`.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cibp_jax.data.atomic import replacing
from cibp_jax.errors import UserError


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """A frozen dataclass that is saved as a JSON object. A field that holds its default is left out."""


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str):  # A subclass, such as `Caution`.
        return str(value)
    raise NotImplementedError(f"{type(value).__name__} has no JSON form.")


_encode = msgspec.json.Encoder(enc_hook=_from_numpy).encode


def jsonable(value: Any) -> Any:
    """`value` made of dicts, lists, text, finite numbers and None.

    >>> jsonable({"scores": np.array([0.5, np.nan])})
    {'scores': [0.5, None]}
    """
    return msgspec.json.decode(_encode(value))


def as_saved[T](record: T) -> T:
    """`record` as it would be read back: checked against its types, with Python's numbers, and None for NaN."""
    return msgspec.json.decode(_encode(record), type=type(record))


def write_record(path: Path, record: Any) -> None:
    """Replaces an earlier file only when the new one is complete."""
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(_encode(record), indent=1))


def read_record[T](path: Path, kind: type[T]) -> T:
    """Keys that `kind` does not know are skipped, and fields that the file lacks take their defaults."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
