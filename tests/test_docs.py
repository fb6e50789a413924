"""The manual's examples run, its commands parse, and its links lead somewhere."""

import inspect
import pydoc
import re
import shlex
import sys
import types
from pathlib import Path

import pytest

import cibp_jax
from cibp_jax import methods
from cibp_jax.cli import flags
from cibp_jax.cli.reference import reference, stub
from cibp_jax.cli.verbs import VERBS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def python_of(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S)
    assert blocks
    return "\n".join(blocks)


@pytest.mark.parametrize(("page", "leaves"), [("api.md", "features"), ("discovery.md", "right")])
def test_the_examples_run_and_their_asserts_hold(page, leaves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    exec(python_of(page), vars(module))
    assert len(getattr(module, leaves))


def test_a_new_method_takes_one_file(tmp_path, monkeypatch):
    (tmp_path / "decorrelate.py").write_text(python_of("adding-a-method.md"))
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    job = {"dataset": "blobs", "data_option": "test_rows=10", "network": "mlp", "steps": 90, "report": False}
    model = cibp_jax.train(method="decorrelate", sweep="lam=0,20", **job)
    free, held = (run.history["train/dependence"][-1][1] for run in model.trained["decorrelate"].runs)
    assert held < free / 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    for command in re.findall(r"^cibp (\w+ .*)$", text, re.M):
        name, *arguments = shlex.split(command, comments=True)
        own = [re.sub(r"^--flagfile=launch", f"--flagfile={ROOT}/launch", argument) for argument in arguments]
        flags.parse(VERBS[name].options, own)
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_flag_reference_is_current():
    assert (ROOT / "docs" / "flags.md").read_text(encoding="utf-8") == reference() + "\n"
    assert (ROOT / "cibp_jax" / "__init__.pyi").read_text(encoding="utf-8") == stub()


def test_help_shows_the_real_parameters():
    parameters = inspect.signature(cibp_jax.train).parameters
    assert parameters["seeds"].default == 1 and "keywords" not in parameters
    assert "seeds: How many seeds to train." in pydoc.render_doc(cibp_jax.train)
    assert list(inspect.signature(cibp_jax.audit).parameters)[:2] == ["table", "label"]
