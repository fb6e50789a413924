import functools
import struct

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboardX.crc32c import crc32c
from tensorboardX.proto.event_pb2 import Event

import cibp_jax
from cibp_jax.core.backend import accelerator_paths
from cibp_jax.engine import capacity, placement, plan, sampling
from cibp_jax.engine.plan import Run, Schedule, choose
from cibp_jax.methods import build_method
from cibp_jax.protocol import State
from tests.engine import tiny


def counting(traces=None, criteria=None):
    """A method whose model records which steps it took. `criteria` gives each seed's validation curve."""

    def step(state, batches, told):
        if traces is not None:
            traces.append(told)
        model = {"taken": state.model["taken"] + 1, "sum": state.model["sum"] + told.number}
        return State(model, ()), {"loss": told.number.astype(np.float32)}

    def apply(model, batch):
        return {"scores": batch.x[:, :2], "features": batch.x}

    def validate(model, held, tuning):
        taken = int(model["taken"])
        return {"criterion": criteria[held.seed][taken // 2 - 1] if criteria else -taken}

    return tiny.altered(init=lambda *_: State({"taken": 0, "sum": 0}, ()), step=step, validate=validate, apply=apply)


def test_a_sweep_in_unequal_groups_is_compiled_once(tmp_path):
    traces, compiled = [], []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        tiny.train(tmp_path, counting(traces), sweep="learning_rate=1,2,3,4,5,6,7", wave=3)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert sorted(path.name for path in (tmp_path / "checkpoints/plain").iterdir()) == ["0-1", "2-3", "4-6"]
    assert len(traces) == sum("train_chunk" in name for name in compiled) == 1


@pytest.mark.parametrize(("steps", "every"), [(1, 5), (12, 4), (101, 8)])
def test_exactly_the_steps_asked_for_are_taken(steps, every):
    traces = []
    (found,) = tiny.results(tiny.train(None, counting(traces), steps=steps, validate_every=every))
    assert found["model"] == {"taken": steps, "sum": sum(range(steps))}
    ends = [*range(every, steps, every), steps]
    means = [[end, np.mean(range(start, end))] for start, end in zip([0, *ends], ends, strict=False)]
    np.testing.assert_allclose(found["history"]["train/loss"], means, rtol=1e-6)
    assert len(traces) == 1


def test_short_chunks_train_as_whole_ones_do():
    ragged, whole = (tiny.results(tiny.train(steps=43, validate_every=every, keep="last")) for every in (5, 43))
    tiny.assert_close(ragged[0]["model"], whole[0]["model"])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 400))
def test_chunks_reach_every_validation_and_the_last_step(total, every, chunk):
    schedule, ends = Schedule(total, every, chunk), [0]
    while ends[-1] < total:
        ends.append(schedule.end(ends[-1]))
    assert ends[-1] == total and set(range(every, total, every)) <= set(ends)
    assert 0 < min(np.diff(ends)) <= max(np.diff(ends)) <= chunk
    assert schedule.ragged or set(np.diff(ends)) == {chunk}


def test_a_prime_interval_does_not_force_single_steps(monkeypatch):
    trained = tiny.train(None, counting()).trained["plain"]
    monkeypatch.setattr(plan, "_CHUNK_VALUES", 100 * 8 * 3)
    method = build_method(
        "plain", type(trained.settings)(steps=1270, validate_every=127, batch_size=8), trained.problem
    )
    assert plan.plan_schedule(method, trained.problem) == Schedule(1270, 127, 64)


@pytest.mark.parametrize("vectorised", [False, True])
def test_each_run_keeps_its_own_best_step_and_has_its_own_patience(vectorised):
    criteria = [[3, 1, 2, 2, 0, 0], [5, 4, 4, 3, 3, 2], [1, 1, 1, 0, 0, 0], [2, np.nan, 1, 4, 4, 0], [1, 2, 0, 1, 1, 0]]
    with accelerator_paths(vectorised):
        model = tiny.train(None, counting(criteria=criteria), seeds=5, steps=None, max_steps=12, patience=2)
    trained = model.trained["plain"]
    assert [(run.best_step, run.steps) for run in trained.runs] == [(4, 8), (12, 12), (2, 6), (6, 10), (6, 10)]
    assert [trained.model(run)["taken"] for run in trained.runs] == [4, 12, 2, 6, 6]
    assert trained.best.index == 4


@pytest.mark.parametrize(("keep", "kept"), [("best", 2), ("last", 12)])
def test_steps_overrides_patience(keep, kept):
    trained = tiny.train(None, counting(criteria=[range(6)]), patience=1, keep=keep).trained["plain"]
    assert (trained.best.steps, trained.model(trained.best)["taken"]) == (12, kept)


def test_a_run_that_goes_non_finite_is_named_and_the_others_go_on(uninterrupted, capsys):
    model = tiny.train(sweep="learning_rate=1e38,0.002")
    assert "run 0 (seed 0, fold 0, learning_rate=1e+38) went non-finite" in capsys.readouterr().err
    trained = model.trained["plain"]
    assert [(run.status, run.steps) for run in trained.runs] == [("diverged", 2), ("done", 12)]
    tiny.assert_close(tiny.results(model)[1:], uninterrupted)
    assert trained.chosen == trained.runs[1:]
    with pytest.raises(cibp_jax.UserError, match="--run=0 went non-finite"):
        model.predict(tiny.table(), run=0)


def test_a_run_with_no_finite_validation_is_named_too(capsys):
    with pytest.raises(cibp_jax.UserError, match="Every run of plain went non-finite"):
        tiny.train(None, counting(criteria=[[np.nan] * 6]))
    assert "run 0 (seed 0, fold 0) went non-finite" in capsys.readouterr().err


def test_the_setting_is_chosen_for_each_fold_and_divergence_counts_against_it():
    criteria = {(0, 1): [1, 3], (0, 2): [0, None], (1, 1): [2, 2], (1, 2): [1, 2]}
    runs = [
        Run(0, seed, fold, {"lam": lam}, "diverged" if score is None else "done", criterion=score)
        for (fold, lam), scores in criteria.items()
        for seed, score in enumerate(scores)
    ]
    assert [(run.fold, run.setting["lam"]) for run in choose(runs)] == [(0, 1), (0, 1), (1, 2), (1, 2)]


def test_results_depend_on_the_seed_and_not_on_groups_or_position(uninterrupted):
    five = tiny.results(tiny.train(seeds=5))  # Five runs do not divide four devices.
    tiny.assert_close(five, tiny.results(tiny.train(seeds=5, wave=1)))
    tiny.assert_close(five[:1], uninterrupted)
    tiny.assert_close(five[3:4], tiny.results(tiny.train(seed=3)))
    assert len({run["history"]["train/loss"][0][1] for run in five}) == 5


def test_a_sweep_on_a_mesh_of_two_by_two_equals_its_runs_alone():
    job = {"method": "deconfound", "seed": 1, "steps": 4}
    swept = tiny.results(tiny.train(sweep="lam=0,1,4", data_parallel=2, **job))
    tiny.assert_close(swept[2]["history"], tiny.results(tiny.train(lam=4, **job))[0]["history"], rtol=2e-3, atol=2e-4)


def test_groups_are_sized_to_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "device_bytes", lambda: 10**6)
    monkeypatch.setattr(capacity, "_run_bytes", lambda *_: 300_000)  # Two fit on each of four devices.
    tiny.train(tmp_path, counting(), seeds=17, steps=2)
    assert {path.name for path in (tmp_path / "checkpoints/plain").iterdir()} == {"0-4", "5-10", "11-16"}


def test_an_accelerator_counts_the_activations_too(monkeypatch):
    sizes, estimate = [], capacity._run_bytes

    def both_ways(task, run, state):
        for forced in (False, True):
            with accelerator_paths(forced):
                sizes.append(estimate(task, run, state))
        return sizes[-1]

    monkeypatch.setattr(capacity, "_run_bytes", both_ways)
    tiny.train(seeds=5)
    weights = 3 * 4 + 4 + 4 * 2 + 2
    assert 4 * 3 * weights < sizes[0] < sizes[1] < 10**5


def test_a_control_groups_memory_limit_is_kept_to(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("4096\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "own").write_text("1:cpu:/\n0::/job/step\n")
    monkeypatch.setattr(placement, "_CGROUPS", tmp_path)
    monkeypatch.setattr(placement, "_OWN_CGROUPS", tmp_path / "own")
    assert placement.host_bytes() == 4096


@pytest.mark.parametrize("placing", [{}, {"seeds": 3, "data_parallel": 2, "folds": 2}])
def test_streamed_rows_give_the_results_of_resident_ones(placing):
    streamed, resident = (tiny.results(tiny.train(stream=stream, **placing)) for stream in (True, False))
    tiny.assert_close(streamed, resident)


def test_data_too_large_for_a_device_is_streamed_unasked(monkeypatch):
    placed, put = [], placement.Placement.put
    monkeypatch.setattr(placement.Placement, "put", lambda *a: placed.append(a[2]) or put(*a))
    tiny.train()
    assert placement.EVERYWHERE in placed
    placed.clear()
    monkeypatch.setattr(placement, "device_bytes", lambda: 1000)
    tiny.train()
    assert placement.EVERYWHERE not in placed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_parallel": 3}, "must divide the number of devices, which is 4"),
        ({"data_parallel": 4, "batch_size": 6}, "must divide the 6 rows"),
        ({"slice": "2/2"}, "--slice must be i/n"),
        ({"coordinator": "localhost", "num_processes": 2, "process_id": 0}, "must be host:port"),
        ({"cluster": "slurm"}, "only under srun"),
    ],
)
def test_a_placement_that_cannot_work_is_refused(changes, message, tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    with pytest.raises(cibp_jax.UserError, match=message):
        tiny.train(tmp_path / "run", **changes)
    assert not (tmp_path / "run/config.json").exists()


@pytest.mark.parametrize("weights", [None, np.array([0.0, 1, 1, 2, 4, 1, 1])])
def test_rows_are_drawn_with_the_right_chances(weights):
    train = np.arange(10, 17)
    draw = functools.partial(
        sampling.draw_batches, sampling.run_key(0, 0), "task", sampling.make_pool(train, weights, 0)
    )
    rows = draw(3, range(4000))
    np.testing.assert_array_equal(draw(3, range(1234, 1240)), rows[1234:1240])
    chances = np.full(7, 1 / 7) if weights is None else weights / weights.sum()
    np.testing.assert_allclose(np.bincount(rows.ravel(), minlength=17), np.r_[[0] * 10, chances * rows.size], rtol=0.1)
    assert weights is not None or all(len(set(batch)) == 3 for batch in rows)


def read_events(path):
    data = path.read_bytes()
    while data:
        size = struct.unpack("<Q", data[:8])[0]
        for start, stop in ((0, 8), (12, 12 + size)):
            check = crc32c(data[start:stop])
            assert struct.unpack_from("<I", data, stop)[0] == ((check >> 15 | check << 17) + 0xA282EAD8) % 2**32
        yield Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]


def test_tensorboard_has_each_step_once_after_a_resume(tmp_path):
    tiny.interrupt(tmp_path)
    history = tiny.train(tmp_path).trained["plain"].best.history
    (path,) = (tmp_path / "tensorboard/plain/run_0").glob("*tfevents*")
    header, *events = read_events(path)
    found = {}
    for event in events:
        found.setdefault(event.summary.value[0].tag, []).append([event.step, event.summary.value[0].simple_value])
    assert header.file_version == "brain.Event:2" and len(found["val/accuracy"]) == 6
    tiny.assert_close(found, history)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_gets_a_bar_and_a_log_gets_plain_lines(terminal, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "160")
    tiny.train(tmp_path, quiet=False)
    shown, log = capsys.readouterr().err, (tmp_path / "train.log").read_text()
    assert "12/12" in shown and "plain step 12/12  train/loss" in log and "\x1b" not in log
    assert ("\x1b" in shown, "━" in shown, "plain step 12/12" in shown) == (terminal, terminal, not terminal)
