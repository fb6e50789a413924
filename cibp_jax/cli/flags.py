"""absl flags, and their reference, derived from the options."""

import dataclasses
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

from cibp_jax.config.options import Options
from cibp_jax.errors import UserError, unknown_name

Groups = Sequence[type[Options]]


def parse(groups: Groups, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags given, as keywords, and the other arguments. Values stay text: the options convert and check them."""
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for group, field in _fields(groups):
        define: Any = flags.DEFINE_multi_string if field.metadata["repeated"] else flags.DEFINE_string
        define = flags.DEFINE_bool if group.kind(field.name)[0] is bool else define
        define(field.name, None, field.metadata["help"], flag_values=values)
    try:
        rest = values(["cibp", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown_name("flag", f"--{error.flagname}", [f"--{name}" for name in values]) from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    return {name: value for name, value in values.flag_values_dict().items() if value is not None}, rest


def help_text(groups: Groups) -> str:
    lines = []
    for group, field in _fields(groups):
        text = textwrap.fill(_describe(group, field), 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        lines.append(f"  --{field.name}\n{text}")
    return "\n".join(lines)


def markdown_table(groups: Groups) -> str:
    rows = [f"| `--{field.name}` | {_describe(group, field)} |" for group, field in _fields(groups)]
    return "\n".join(["| Flag | Meaning |", "|---|---|", *rows])


def _fields(groups: Groups) -> Iterator[tuple[type[Options], dataclasses.Field]]:
    return ((group, field) for group in groups for field in dataclasses.fields(group))


def _describe(group: type[Options], field: dataclasses.Field) -> str:
    parts = [field.metadata["help"]]
    if field.metadata["choices"]:
        parts.append(f"One of: {', '.join(field.metadata['choices'])}.")
    if field.metadata["repeated"]:
        parts.append("Repeatable.")
    elif group.kind(field.name)[1]:
        parts.append("A list, with commas.")
    if field.default not in (None, ()):
        parts.append(f"Default: {str(field.default).lower()}.")
    if field.metadata["traced"]:
        parts.append("Sweepable.")
    return " ".join(parts)
