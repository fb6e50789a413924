"""Typed results, and the one place where they become JSON and are read back.

A figure that the rows do not define is null in JSON. It reads back as NaN in a `float`, and None in a `float | None`.
"""

import json
import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import inspect

from cibp_jax.data.atomic import replacing
from cibp_jax.errors import UserError


class Record(msgspec.Struct, omit_defaults=True):
    """A dataclass that is saved as a JSON object. A field that holds its default is left out."""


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


def from_json[T](data: Any, kind: type[T]) -> T:
    """The inverse of `jsonable`. Keys that `kind` does not know are skipped, and absent fields take their defaults.

    >>> from_json({"auc": None}, dict[str, float])
    {'auc': nan}
    """
    return msgspec.convert(_with_nan(data, inspect.type_info(kind)), kind)


def _with_nan(data: Any, kind: inspect.Type) -> Any:
    """JSON has no NaN, so only the type can tell it from None."""
    match kind, data:
        case inspect.FloatType(), None:
            return math.nan
        case inspect.UnionType(), dict() | list():
            for option in kind.types:
                data = _with_nan(data, option)
        case inspect.StructType() | inspect.DataclassType(), dict():
            kinds = {field.encode_name: field.type for field in kind.fields}
            return {key: _with_nan(item, kinds[key]) for key, item in data.items() if key in kinds}
        case inspect.DictType(), dict():
            return {key: _with_nan(item, kind.value_type) for key, item in data.items()}
        case inspect.CollectionType(), list():
            return [_with_nan(item, kind.item_type) for item in data]
        case inspect.TupleType(), list() if len(data) == len(kind.item_types):
            return list(map(_with_nan, data, kind.item_types, strict=True))
    return data


def as_saved[T](record: T) -> T:
    """`record` as it would be read back: checked against its types, and with Python's own numbers."""
    return from_json(jsonable(record), type(record))


def write_record(path: Path, record: Any) -> None:
    """Replaces an earlier file only when the new one is complete."""
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(_encode(record), indent=1))


def read_record[T](path: Path, kind: type[T]) -> T:
    try:
        return from_json(json.loads(path.read_bytes()), kind)  # Format 1 can hold NaN, which msgspec will not parse.
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
