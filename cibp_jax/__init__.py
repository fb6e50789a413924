"""Finds, measures and removes confounders in deep models."""

import importlib
from typing import Any

from cibp_jax.errors import Interrupted, UserError

__version__ = "0.4.0"
__all__ = [
    "Audit",
    "ConfounderEraser",
    "Interrupted",
    "Model",
    "UserError",
    "audit",
    "load",
    "prepare",
    "report",
    "reproduce",
    "train",
]

# Imported on first use, because JAX takes seconds and `cibp --help` does not need it. Editors read __init__.pyi.
_HOMES = {
    "Audit": "api.audit",
    "ConfounderEraser": "api.eraser",
    "Model": "api.model",
    "audit": "api.audit",
    "load": "api.model",
    "prepare": "experiments.prepare",
    "report": "api.results",
    "reproduce": "experiments.catalog",
    "train": "api.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
