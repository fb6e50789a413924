"""Imports point one way."""

import ast
from pathlib import Path

import cibp_jax

# A module may import its own layer and earlier ones. The longest matching name decides its layer.
LAYERS = [
    "errors",
    "config",
    "data.dataset",
    "protocol",
    "core",
    "statistics",
    "data",
    "nets",
    "training",
    "methods",
    "engine",
    "evaluation",
    "reporting",
    "api",
    "experiments",
    "cli",
]
PACKAGE = Path(cibp_jax.__file__).parent


def layer_of(module):
    name = module.removeprefix("cibp_jax.") + "."
    matches = [layer for layer in LAYERS if name.startswith(layer + ".")]
    return LAYERS.index(max(matches, key=len)) if matches else None


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_a_later_layer():
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        assert layer_of(module) is not None, f"Give {module} a place in LAYERS."
        ours = [name for name in imports_of(path) if name.startswith("cibp_jax.")]
        wrong += [f"{module} imports {name}" for name in ours if (layer_of(name) or 0) > layer_of(module)]
    assert not wrong


def test_the_engine_knows_no_method():
    imported = {name for path in (PACKAGE / "engine").glob("*.py") for name in imports_of(path)}
    assert not [name for name in imported if name.startswith(("cibp_jax.methods", "cibp_jax.nets"))]
