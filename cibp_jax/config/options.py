"""How an option is declared and checked. Flags, keywords and the flag reference all derive from this."""

import dataclasses
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping
from typing import Any, Self

from cibp_jax.errors import UserError, unknown_name


def option(
    default: Any,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    low: float | None = None,
    high: float | None = None,
    traced: bool = False,
    repeated: bool = False,
) -> Any:
    """A dataclass field that is also a flag.

    `traced` marks a number that changes no shape, so a sweep over it compiles once. A tuple is written with commas,
    unless it is `repeated`: then the flag is given once for each item.
    """
    metadata = {"help": help, "choices": choices, "low": low, "high": high, "traced": traced, "repeated": repeated}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Options:
    """A group of options that converts its values from text and checks them on construction."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, self.parse(field.name, getattr(self, field.name)))

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick(cls, keywords: Mapping[str, Any]) -> Self:
        """Builds the group from those of `keywords` that belong to it. None stands for the default."""
        return cls(**{name: keywords[name] for name in cls.names() if keywords.get(name) is not None})

    @classmethod
    def parse(cls, name: str, value: Any) -> Any:
        """`value` as the option's type, within its bounds."""
        kind, many = cls.kind(name)
        metadata = cls.__dataclass_fields__[name].metadata
        if value is None or kind is Any:
            return value
        if not many:
            return _parse_one(name, value, kind, metadata)
        if isinstance(value, str):
            value = [value] if metadata["repeated"] else [item.strip() for item in value.split(",") if item.strip()]
        elif isinstance(value, numbers.Number):
            value = [value]
        return tuple(_parse_one(name, item, kind, metadata) for item in value)

    @classmethod
    @functools.cache
    def kind(cls, name: str) -> tuple[Any, bool]:
        """The type of the option's items, and whether it holds several."""
        hint = typing.get_type_hints(cls)[name]
        if isinstance(hint, types.UnionType):
            hint = typing.get_args(hint)[0]
        return (typing.get_args(hint)[0], True) if typing.get_origin(hint) is tuple else (hint, False)


def _parse_one(name: str, value: Any, kind: type, metadata: Mapping[str, Any]) -> Any:
    if kind is str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if metadata["choices"] and text not in metadata["choices"]:
            raise unknown_name(f"--{name}", text, metadata["choices"])
        return text
    if kind is bool:
        if value not in (True, False):
            raise UserError(f"--{name} must be true or false, not {value!r}.")
        return bool(value)
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise UserError(f"--{name} must be {'a whole' if kind is int else 'a finite'} number, not {value!r}.")
    if metadata["low"] is not None and number < metadata["low"]:
        raise UserError(f"--{name} must be at least {metadata['low']}, not {value}.")
    if metadata["high"] is not None and number > metadata["high"]:
        raise UserError(f"--{name} must be at most {metadata['high']}, not {value}.")
    return kind(number)


def refuse_unknown(keywords: Mapping[str, Any], *groups: type[Options]) -> None:
    """Raises for a keyword that belongs to none of `groups`."""
    known = [name for group in groups for name in group.names()]
    for name in keywords:
        if name not in known:
            raise unknown_name("option", name, known)


def given(options: Options) -> dict[str, Any]:
    """The options that differ from their defaults."""
    values = {field: getattr(options, field.name) for field in dataclasses.fields(options)}
    return {
        field.name: value
        for field, value in values.items()
        if value is not None and (field.default is None or value != field.default)
    }
