"""setup.cfg names what the package imports."""

import ast
import configparser
import importlib.metadata
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def normalised(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages():
    for path in (ROOT / "cibp_jax").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_import_is_a_requirement():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    required = {normalised(line) for line in setup["options"]["install_requires"].split()}
    providers = importlib.metadata.packages_distributions()
    others = set(imported_packages()) - sys.stdlib_module_names - {"cibp_jax"}
    assert not {name for name in others if required.isdisjoint(map(normalised, providers.get(name, ())))}
