"""launch/setup.sh, against stand-ins for uv and Python. check.sh does real installs."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = f"""#!/bin/sh
echo "$1" >>"$HOME/calls"
case "$1" in
  venv) rm -rf .venv && mkdir -p .venv/bin && ln -s {sys.executable} .venv/bin/python && touch .venv/bin/activate ;;
  pip) [ ! -e "$HOME/offline" ] ;;
esac
"""


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    for name in (".python-version", "setup.cfg", "constraints.txt", "launch/setup.sh"):
        shutil.copy(ROOT / name, tmp_path)
    program(tmp_path / "bin/uv", UV)
    for name in ("cat", "cksum", "cut", "touch", "mkdir", "rm", "ln", "cp", "sh"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def set_up(checkout):
    """As launch/tpu/train.sh calls it, without `set -e`. Returns its status, and the verbs that uv was given."""
    (checkout / "calls").write_text("")
    command = [shutil.which("bash"), "-c", ". ./setup.sh && set_up tpu"]
    done = subprocess.run(command, cwd=checkout, env={"PATH": checkout / "bin", "HOME": checkout}, capture_output=True)
    return done.returncode, (checkout / "calls").read_text().replace("--version", "").split()


def test_only_an_install_that_succeeded_is_recorded(checkout):
    (checkout / "offline").touch()
    assert set_up(checkout) == (1, ["venv", "pip"])
    (checkout / "offline").unlink()
    assert set_up(checkout) == (0, ["pip"])
    assert set_up(checkout) == (0, [])


def test_an_environment_of_another_python_is_rebuilt(checkout):
    set_up(checkout)
    (checkout / ".venv/bin/python").unlink()
    program(checkout / ".venv/bin/python", "#!/bin/sh\necho 3.12\n")
    assert set_up(checkout) == (0, ["venv", "pip"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("python3", 'mkdir -p "$HOME/.uv/bin"; [ "$3" != install ] || cp "$HOME/uv" "$HOME/.uv/bin"'),
        ("curl", """echo 'mkdir "$UV_UNMANAGED_INSTALL"; cp "$HOME/uv" "$UV_UNMANAGED_INSTALL"' >"$8" """),
    ],
)
def test_uv_is_fetched_by_whatever_the_machine_has(name, text, checkout):
    (checkout / "bin/uv").rename(checkout / "uv")
    assert set_up(checkout) == (1, []) and not (checkout / ".venv").exists()
    program(checkout / "bin" / name, f"#!/bin/sh\n{text}\n")
    assert set_up(checkout) == (0, ["venv", "pip"])


def test_a_newer_python_is_told_which_libraries_hold_it_back(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with pytest.raises(SystemExit, match=r"Python 3\.14.*array_record.*dm-tree"):
        runpy.run_path(str(ROOT / "setup.py"))
