"""One module for each method, named as in `--method`. Its `build(settings, problem)` returns a `Method`."""

import pkgutil


def method_names() -> list[str]:
    """Found without importing any, so that a misspelt name is refused at once."""
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg)
