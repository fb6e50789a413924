"""What must hold on accelerators, as far as a CPU can show it."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from cibp_jax.core.backend import accelerator_paths, on_cpu
from cibp_jax.data.scaling import store
from cibp_jax.engine import hardware
from cibp_jax.engine.rows import on_stored
from tests.engine import tiny


def test_a_trace_for_one_side_of_the_switch_is_not_reused_for_the_other():
    side = jax.jit(lambda: on_cpu())
    assert side()
    with accelerator_paths(True):
        assert not side()
    assert side()


def test_every_product_of_a_prediction_asks_for_full_precision():
    inputs = np.random.default_rng(0).normal(size=(120, 8, 2)).astype(np.float32)
    trained = tiny.train(inputs=inputs, network="conv", channels=9, steps=2).trained["plain"]
    arguments = trained.model(trained.best), trained.scaling(trained.best), store(inputs, None, (), trained.problem)
    with accelerator_paths(True):
        program = str(jax.make_jaxpr(on_stored(trained.method.apply))(*arguments))
    products = re.findall(r"\b(dot_general|conv_general_dilated)\[", program)
    assert set(products) == {"dot_general", "conv_general_dilated"}
    assert program.count("precision=(Precision.HIGHEST, Precision.HIGHEST)") == len(products)


@pytest.mark.parametrize(
    ("platforms", "visible", "plugins", "advice"),
    [
        (None, "0", [], 'pip install ".[cuda]"'),
        (None, "0", ["xla_cuda13"], "nvidia-smi"),
        (None, "", [], None),
        ("cpu", "0", [], None),
    ],
)
def test_a_job_names_its_devices_and_a_gpu_that_it_cannot_use(
    platforms, visible, plugins, advice, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(hardware, "_NVIDIA_DRIVER_FILES", [tmp_path])
    monkeypatch.setattr(type(jax.config), "jax_platforms", platforms)
    monkeypatch.setattr(hardware, "entry_points", lambda group: [SimpleNamespace(name=name) for name in plugins])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    tiny.train(tmp_path)
    shown = capsys.readouterr().err
    assert advice in shown if advice else "GPU" not in shown
    assert "Backend: cpu, with 4 devices." in (tmp_path / "train.log").read_text()


def test_a_cut_entry_of_the_compilation_cache_is_replaced_in_silence(tmp_path):
    code = """
import pathlib, sys, jax
from cibp_jax.engine.compilation_cache import use_compilation_cache
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
double = jax.jit(lambda x: 2 * x)
double(1)
(entry,) = pathlib.Path(sys.argv[1]).glob("compiled/*")
whole = entry.stat().st_size
for size in (whole // 2, 0):
    entry.write_bytes(entry.read_bytes()[:size])
    jax.clear_caches()
    assert double(2) == 4 and entry.stat().st_size > 0.9 * whole
"""
    environment = os.environ | {"CIBP_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code, tmp_path], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
