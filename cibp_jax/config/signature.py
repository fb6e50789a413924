"""Shows a function's options as its real parameters, to `help`, `inspect` and the stub that editors read."""

import dataclasses
import inspect
import textwrap
from collections.abc import Callable

from cibp_jax.config.options import Options

_PATHS = ("workdir", "data_dir", "download_dir", "output_dir", "backbone")


class _Source(str):
    """An annotation that prints as it is written."""

    def __repr__(self) -> str:
        return str(self)


def takes[Function: Callable](*groups: type[Options]) -> Callable[[Function], Function]:
    """Declares that a function's `**keywords` are the options of `groups`, and adds their help to its docstring."""

    def declare(function: Function) -> Function:
        signature = inspect.signature(function)
        own = {name: each for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD}
        fields = [(group, field) for group in groups for field in dataclasses.fields(group)]
        added = [
            inspect.Parameter(
                field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=_accepted(group, field)
            )
            for group, field in fields
            if field.name not in own
        ]
        lines = (
            textwrap.fill(
                f"{field.name}: {field.metadata['help']}", 110, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
            for _, field in fields
        )
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])
        function.__signature__ = signature.replace(parameters=[*own.values(), *added])  # type: ignore[attr-defined]
        return function

    return declare


def _accepted(group: type[Options], field: dataclasses.Field) -> _Source:
    """What the option is parsed from, which is wider than what it becomes."""
    kind, many = group.kind(field.name)
    if kind not in (str, int, float, bool):
        return _Source("Any")
    forms = [kind.__name__]
    if many or field.name == "label":
        forms += [f"Sequence[{kind.__name__}]", "str"]
    if field.name in _PATHS:
        forms.append("PathLike[str]")
    if field.name == "sweep":
        forms.append("Mapping[str, float | Sequence[float]]")
    return _Source(" | ".join(dict.fromkeys([*forms, "None"])))
