"""One module for each method, named as in `--method`. Its `build(settings, problem)` returns a `Method`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from cibp_jax.errors import unknown_name

if TYPE_CHECKING:
    from cibp_jax.config.settings import Settings
    from cibp_jax.protocol import Method, Problem


def method_names() -> list[str]:
    """Found without importing any, so that a misspelt name is refused at once."""
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg)


def check_method_name(name: str) -> None:
    if name not in method_names():
        raise unknown_name("--method", name, method_names())


def build_method(name: str, settings: Settings, problem: Problem) -> Method:
    check_method_name(name)
    return importlib.import_module(f"{__name__}.{name}").build(settings, problem)
