"""The launch scripts that need no Slurm. slurm.sh tests the others."""

import os
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from cibp_jax.api.request import TRAIN_OPTIONS, Request
from cibp_jax.cli import flags
from cibp_jax.data.builtin.catalog import builtin_names

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("launch/flags/*.flags")), ids=lambda path: path.stem)
def test_a_flagfile_is_a_valid_job(path):
    keywords, rest = flags.parse(TRAIN_OPTIONS, [f"--flagfile={path}"])
    request = Request.of(keywords)
    assert request.data.dataset in builtin_names() and request.sweep.method and not rest


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="The script sends the last commit.")
def test_the_tpu_script_hands_its_flags_whole_to_every_host(tmp_path):
    """Against a stand-in for gcloud, so it shows the quoting and nothing about TPUs."""
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    gcloud.chmod(0o755)
    command = [ROOT / "launch/tpu/train.sh", "pod", "zone-a", "--workdir=/mnt/my runs", "--inputs=x*"]
    done = subprocess.run(command, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, capture_output=True)
    lines = done.stdout.decode().splitlines()
    assert lines.count("--worker=all") == 3 and b"not been tested on real TPUs" in done.stderr
    assert shlex.split(lines[-1])[-4:] == ["train", "--cluster=tpu", *command[-2:]]


def test_the_vae_example_learns_under_pmap(capsys):
    runpy.run_path(str(ROOT / "examples/pmap_vae.py"))["main"](steps=150)
    devices, *_, accuracy = capsys.readouterr().out.splitlines()[-1].split()
    assert devices == "4" and float(accuracy) > 0.9
