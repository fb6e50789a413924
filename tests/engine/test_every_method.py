"""What every method must do, so that the engine may place its runs as it likes."""

import contextlib
import dataclasses
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest

from cibp_jax.api import record
from cibp_jax.api.request import Request
from cibp_jax.api.train import plan_jobs
from cibp_jax.core.backend import accelerator_paths
from cibp_jax.data.load import load_dataset
from cibp_jax.data.scaling import describe_problem
from cibp_jax.data.splits import make_folds
from cibp_jax.engine import runtime
from cibp_jax.engine.checkpoint import Checkpoints
from cibp_jax.engine.placement import unstack
from cibp_jax.engine.run_group import RunGroup
from cibp_jax.engine.sampling import draw_batches, key_for, make_pool, run_key
from cibp_jax.methods import method_names
from cibp_jax.protocol import Step
from tests.engine import tiny

STEPS = 3
UNDER_PMAP = ["cfnet", "cibp_vae"]  # Those of examples/. They come first, so that their jobs are made once.
CLOSED_FORM = ["linear", "regress_out", "combat"]  # They take no steps: see tests/methods/test_closed_form.py.
CASES = {name: {"method": name} for name in (*UNDER_PMAP, *method_names()) if name not in CLOSED_FORM}
CASES["batch norm, dropout and shifts"] = {
    "method": "cfnet",
    "batch_norm": True,
    "dropout": 0.2,
    "shift": 1,
}
CASES["debias"] |= {"shape": (2,), "network": "mlp", "channels": None}  # Its two networks are those of other cases.
CASES["cvae"]["shape"] = (10, 8, 2)  # Large enough for the decoder to convolve too.
# One block, just wide enough for an accelerator to use XLA's own convolution.
NETWORK = {"network": "conv", "channels": 9, "units": 4}


@pytest.fixture(scope="module", params=CASES)
def job(request):
    """A sweep, and its last run trained alone on one device."""
    table, case = tiny.table(), dict(CASES[request.param])
    noise = np.random.default_rng(1).normal(size=(*case.pop("shape", (8, 2))[:-1], len(table), 2))
    inputs = np.moveaxis(noise + table[["x0", "x1"]].to_numpy(), -2, 0)
    keywords = {**tiny.JOB, **NETWORK, "table": table, "inputs": inputs.astype(np.float32)}
    keywords |= {"steps": STEPS, "validate_every": STEPS, "batch_size": 16, "seeds": 2}
    asked = Request.of({**keywords, "sweep": "learning_rate=0.01,0.003", **case})
    runtime.start(asked.job)
    dataset = load_dataset(asked.data)
    folds = make_folds(dataset, None, 0)
    config = record.new_config(asked, dataset, describe_problem(dataset, folds[0].train))
    with mock.patch.object(Request, "refuse_unread"):  # Each method takes what it reads of one set of flags.
        ((task, runs),), _ = plan_jobs(asked, dataset, folds, config)
    runs = [runs[0], runs[-2], runs[-1]]
    return SimpleNamespace(task=task, runs=runs, alone=last_run(task, runs[-1:], data_parallel=1))


def last_run(task, runs, data_parallel):
    task.options = dataclasses.replace(task.options, data_parallel=data_parallel)
    with contextlib.closing(RunGroup(task, [dataclasses.replace(run, history={}) for run in runs])) as group:
        traced = str(group._program.trace(group._states, *group._arguments()).jaxpr)
        group.advance()
        group.validate()
        snapshot, run = group.snapshot(), group.runs[-1]
        delivered = unstack(group.finish()[0], len(runs))[-1]["model"]
    assert run.status == "done"
    return SimpleNamespace(
        snapshot=snapshot,
        used_xla_convolution="conv_general_dilated" in traced,
        optimizer=jax.tree.leaves(unstack(jax.device_get(group._states.optimizer), len(runs))[-1]),
        history=run.history,
        validated=task.method.validate(delivered, task.held(run), task.tuning(run)),
    )


def assert_same_gradients(optimizer, expected):
    """Adam's steps hide a gradient's scale, but its moments are running means of the gradients themselves."""
    largest = max(np.abs(leaf).max() for leaf in expected if leaf.ndim)
    assert largest > 1e-4
    tiny.assert_close(optimizer, expected, rtol=2e-3, atol=2e-5 * largest)


def test_a_run_in_a_vmapped_sweep_split_over_four_devices_equals_it_alone_on_one(job):
    """The sweep takes the accelerators' path, and the run alone took the CPU's."""
    with accelerator_paths(True):
        found = last_run(job.task, job.runs, data_parallel=4)
    assert found.used_xla_convolution == ("ConvBlock" in str(jax.tree.structure(found.snapshot.arrays)))
    assert job.alone.used_xla_convolution == (job.task.name == "cvae")  # Only its decoder reads many channels.
    assert_same_gradients(found.optimizer, job.alone.optimizer)
    tiny.assert_close((found.history, found.validated), (job.alone.history, job.alone.validated), rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("job", UNDER_PMAP, indirect=True)
def test_the_same_step_runs_under_pmap(job):
    task, run = job.task, job.runs[-1]
    key, prepared, train = run_key(run.seed, run.fold), task.prepared(run), task.folds[0].train
    drawn = {
        name: draw_batches(key, name, make_pool(train, prepared.weights.get(name), run.seed), size, range(STEPS))
        for name, size in task.method.batches.items()
    }

    def step(state, batches, number):
        told = Step(number, jax.random.fold_in(key_for(key, "step"), number), task.tuning(run), context, "batch")
        return task.method.step(state, batches, told)[0]

    context = jax.device_put(prepared.context)
    mapped = jax.pmap(step, "batch", in_axes=(0, 0, None))
    states = jax.tree.map(lambda leaf: np.stack([leaf] * 4), task.init(key, prepared.context))
    for number in range(STEPS):
        rows = {name: task.stored.take(drawn[name][number].reshape(4, -1)) for name in drawn}
        batches = {name: task.rows(run).scaling.batch(stored) for name, stored in rows.items()}
        states = jax.device_get(mapped(states, batches, np.int32(number)))
    first, *_, last = unstack(states, 4)
    tiny.assert_identical(first, last)
    assert_same_gradients(jax.tree.leaves(last.optimizer), job.alone.optimizer)


def test_its_state_comes_back_from_a_checkpoint(job, tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(STEPS, *job.alone.snapshot)
    with contextlib.closing(RunGroup(job.task, job.runs[-1:], checkpoints.newest(pytest.fail))) as group:
        tiny.assert_identical(group.snapshot()[0], job.alone.snapshot[0])
