"""Nothing is lost, and nothing wrong is kept."""

import errno
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orbax.checkpoint as ocp
import pytest

import cibp_jax
from cibp_jax import UserError
from cibp_jax.api import results
from cibp_jax.engine.checkpoint import Checkpoints
from cibp_jax.engine.signals import stop_requests
from cibp_jax.engine.workdir import Workdir
from tests.engine import tiny

PART = "checkpoints/plain/0-0"


def log_of(workdir):
    return (workdir / "train.log").read_text()


def damage(checkpoint):
    for path in checkpoint.glob("arrays/**/d/*"):
        path.write_bytes(path.read_bytes()[:20])


@pytest.mark.parametrize(("number", "at"), [(signal.SIGTERM, 2), (signal.SIGUSR1, 6), (signal.SIGINT, 12)])
def test_a_signal_saves_and_the_same_call_resumes(number, at, tmp_path, uninterrupted):
    handler = signal.getsignal(number)
    stopped = tiny.interrupt(tmp_path, at, number)
    assert stopped.signal == number and f"saved at step {at}" in str(stopped)
    assert signal.getsignal(number) == handler
    with pytest.raises(UserError, match="Only 0 of the 1 runs"):
        cibp_jax.load(tmp_path).predict(tiny.table())
    tiny.assert_identical(tiny.results(tiny.train(tmp_path)), uninterrupted)
    assert f"resuming from step {at}." in log_of(tmp_path)
    assert not (tmp_path / PART / "progress").exists()


def test_a_signal_during_the_last_save_is_not_lost(tmp_path):
    def finalize(model, *_):
        signal.raise_signal(signal.SIGTERM)
        return model

    with pytest.raises(cibp_jax.Interrupted, match="run 0 saved"):
        tiny.train(tmp_path, tiny.altered(finalize=finalize), seeds=2, wave=1)
    assert [part.runs for part in Workdir(tmp_path).parts("plain")] == [range(1)]


def test_a_second_ctrl_c_does_not_wait():
    with stop_requests() as received:
        signal.raise_signal(signal.SIGINT)
        assert received == [signal.SIGINT]
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_training_works_outside_the_main_thread(uninterrupted):
    with ThreadPoolExecutor(1) as thread:
        tiny.assert_identical(tiny.results(thread.submit(tiny.train).result()), uninterrupted)


def test_a_finished_job_is_not_trained_again(tmp_path):
    tiny.train(tmp_path)
    before = tiny.contents(tmp_path / "checkpoints")
    tiny.train(tmp_path, tiny.altered(step=None))
    assert tiny.contents(tmp_path / "checkpoints") == before


def test_a_checkpoint_from_four_devices_resumes_on_one_in_another_folder(tmp_path, uninterrupted):
    tiny.interrupt(tmp_path / "here", data_parallel=4)
    (tmp_path / "here").rename(tmp_path / "there")
    tiny.assert_close(tiny.results(tiny.train(tmp_path / "there")), uninterrupted)
    assert "resuming from step 6." in log_of(tmp_path / "there")


@pytest.mark.parametrize(("damaged", "then"), [([6], "resuming from step 4."), ([6, 4], "training up to 12 steps.")])
def test_damaged_checkpoints_are_named_and_passed_over(damaged, then, tmp_path, uninterrupted, capsys):
    tiny.interrupt(tmp_path, checkpoint_seconds=0)
    (tmp_path / "train.log").unlink()
    assert Checkpoints(tmp_path / PART / "progress").steps() == [6, 4]
    for step in damaged:
        damage(tmp_path / PART / f"progress/{step}")
    tiny.assert_identical(tiny.results(tiny.train(tmp_path, checkpoint_seconds=0)), uninterrupted)
    assert "progress/6 is damaged" in capsys.readouterr().err and then in log_of(tmp_path)


def test_a_damaged_final_model_never_predicts_and_is_trained_again(tmp_path, uninterrupted):
    tiny.train(tmp_path)
    damage(tmp_path / PART / "final/12")
    with pytest.raises(UserError, match=r"final/12 is damaged.*Run the same `cibp train`"):
        cibp_jax.load(tmp_path).predict(tiny.table())
    tiny.assert_identical(tiny.results(tiny.train(tmp_path)), uninterrupted)


@pytest.mark.parametrize("harm", ["flip", "empty", "delete"])
def test_harm_to_any_file_gives_a_true_checkpoint(harm, tmp_path):
    checkpoints, rng = Checkpoints(tmp_path), np.random.default_rng(0)
    arrays = {step: {"a": {"w": rng.random(900)}, "empty": np.zeros((1, 0)), "none": {}} for step in (1, 2)}
    for step in arrays:
        checkpoints.save(step, arrays[step], {"step": step})
    used = set()
    for path, data in tiny.contents(tmp_path / "2").items():
        path, middle = tmp_path / "2" / path, len(data) // 2
        path.unlink()
        if harm != "delete":
            path.write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :] if harm == "flip" else b"")
        warnings = []
        found, record = checkpoints.newest(warnings.append)
        tiny.assert_identical(found, arrays[record["step"]])
        assert len(warnings) == 2 - record["step"]
        used.add(record["step"])
        path.write_bytes(data)
    assert 1 in used


def test_what_a_kill_leaves_in_mid_save_is_ignored_and_cleared(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, {"w": np.ones(2)}, {"step": 1})
    for name in ("2.orbax-checkpoint-tmp", "1.old"):
        shutil.copytree(tmp_path / "1", tmp_path / name)
    assert checkpoints.newest(pytest.fail)[1] == {"step": 1}
    checkpoints.save(2, {"w": np.ones(2)}, {"step": 2})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(tmp_path, uninterrupted, monkeypatch, caplog):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    tiny.interrupt(tmp_path)
    before = tiny.contents(tmp_path / PART / "progress/6")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="the disk is full"):
        patch.setattr(ocp.JsonCheckpointHandler, "_save_fn", full)
        tiny.train(tmp_path, checkpoint_seconds=0)
    assert tiny.contents(tmp_path / PART / "progress/6") == before
    assert Checkpoints(tmp_path / PART / "progress").steps() == [6]
    assert "Traceback" not in caplog.text
    tiny.assert_identical(tiny.results(tiny.train(tmp_path)), uninterrupted)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 14}, "--steps was 12 and is now 14"),
        ({"seeds": 2}, "--seeds was unset and is now 2"),
        ({"table": tiny.table().replace({"x2": {tiny.table().x2[7]: 0.5}})}, "the data differs in its inputs"),
        ({"table": tiny.table().assign(age=lambda table: table.age + 1)}, "the data differs in its confounders"),
    ],
)
def test_another_job_is_refused_and_changes_nothing(changes, message, tmp_path):
    tiny.interrupt(tmp_path)
    before = tiny.contents(tmp_path)
    with pytest.raises(UserError, match=message):
        tiny.train(tmp_path, **changes)
    assert tiny.contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("report.html", "mine", "report.html from something else"),
        ("config.json", '{"mine": 1}', "was not written by `cibp train`"),
        ("config.json", '{"format_ver', "is damaged"),
        ("config.json", '{"format_version": 2, "version": "9.0"}', r"a newer cibp_jax \(9.0\)"),
    ],
)
def test_files_that_are_not_ours_are_not_written_over(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        tiny.train(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_damaged_metrics_are_made_again(tmp_path):
    metrics = tiny.train(tmp_path).metrics
    (tmp_path / "metrics.json").write_text('{"data"')
    assert tiny.train(tmp_path).metrics == metrics


@pytest.mark.parametrize(("held", "share"), [((0, 1), None), ((0, 1), "0/2"), ((1, 2), None), ((1, 2), "1/2")])
def test_a_workdir_in_use_is_refused(held, share, tmp_path):
    with Workdir(tmp_path).claim(*held), pytest.raises(UserError, match="Another job is using"):
        tiny.train(tmp_path, slice=share)
    assert [path.name for path in tmp_path.iterdir()] == ["locks"]


def test_parts_that_overlap_give_each_run_its_own_model(tmp_path):
    expected = tiny.results(tiny.train(tmp_path / "a", seeds=3))
    tiny.train(tmp_path / "b", seeds=3, slice="0/3")
    shutil.copytree(tmp_path / "a/checkpoints", tmp_path / "b/checkpoints", dirs_exist_ok=True)
    tiny.assert_close(tiny.results(cibp_jax.load(tmp_path / "b")), expected)


def test_slices_merge_into_the_results_of_one_job(tmp_path, monkeypatch):
    tiny.table().to_csv(tmp_path / "table.csv", index=False)
    workdir, job = tmp_path / "array", {"table": tmp_path / "table.csv", "seeds": 3, "wave": 1}
    with Workdir(workdir).claim(0, 2):  # The other slice, at work.
        tiny.train(workdir, slice="1/2", **job)
        with pytest.raises(UserError, match="Another job is using"):
            cibp_jax.report(workdir)
    with pytest.raises(UserError, match="Only 2 of the 3 runs"):
        cibp_jax.report(workdir)
    for index in range(4):  # Cut another way, with a slice that is empty.
        tiny.train(workdir, slice=f"{index}/4", **job)
    assert log_of(workdir).count("training up to") == 3 and not (workdir / "metrics.json").exists()
    monkeypatch.setattr(results, "_analyse", lambda *_: {})  # tests/cluster/slurm.sh merges with the real report.
    monkeypatch.setattr(results, "_draw", lambda model: None)
    cibp_jax.report(workdir)
    whole = tiny.train(**job)
    assert json.loads((workdir / "metrics.json").read_text())["methods"] == whole.metrics["methods"]
    tiny.assert_identical(tiny.results(cibp_jax.load(workdir)), tiny.results(whole))
