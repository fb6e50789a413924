"""A job small enough that compiling it is nearly all of its cost, and ways to compare its results."""

import dataclasses
import functools
import signal
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest

import cibp_jax
from cibp_jax.engine.run_group import RunGroup
from cibp_jax.methods import build_method

JOB = {
    "inputs": "x0,x1,x2",
    "label": "y",
    "confounders": "age",
    "method": "plain",
    "widths": 4,
    "batch_size": 8,
    "steps": 12,
    "validate_every": 2,
    "report": False,
}
_build_once = functools.cache(build_method)  # So that equal jobs share a compilation.


def table(rows=120):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=rows)
    age = (rng.normal(size=rows) + y).round(3)
    x = (rng.normal(size=(rows, 3)) + np.stack([y, age, 0 * y], axis=1)).round(3)
    return pd.DataFrame({"y": y, "age": age, "x0": x[:, 0], "x1": x[:, 1], "x2": x[:, 2]})


def train(workdir=None, build=_build_once, **changes):
    with mock.patch("cibp_jax.api.train.build_method", build):
        return cibp_jax.train(**{**JOB, "table": table(), "quiet": True, "workdir": workdir, **changes})


def altered(**fields):
    """A `build` for `train`, whose method has these functions in place of its own."""
    return lambda *arguments: dataclasses.replace(_build_once(*arguments), **fields)


def interrupt(workdir, at=6, number=signal.SIGTERM, **changes):
    """Trains until a real signal arrives, just after step `at`."""
    advance = RunGroup.advance

    def signalled(group):
        diverged = advance(group)
        if group.step == at:
            signal.raise_signal(number)
        return diverged

    with mock.patch.object(RunGroup, "advance", signalled), pytest.raises(cibp_jax.Interrupted) as caught:
        train(workdir, **changes)
    return caught.value


def results(model):
    """Each run's weights and curves."""
    (trained,) = model.trained.values()
    return [{"model": trained.model(run), "history": jax.tree.map(float, run.history)} for run in trained.runs]


def assert_identical(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def assert_close(first, second, rtol=1e-4, atol=1e-5):
    def compare(path, a, b):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, err_msg=jax.tree_util.keystr(path))

    jax.tree.map_with_path(compare, first, second)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
