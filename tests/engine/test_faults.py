"""Nothing is lost, and nothing wrong is kept."""

import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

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
    before = {f"{step}.damaged1": tiny.contents(tmp_path / PART / f"progress/{step}") for step in damaged}
    tiny.assert_identical(tiny.results(tiny.train(tmp_path, checkpoint_seconds=0)), uninterrupted)
    assert "progress/6 is damaged" in capsys.readouterr().err and then in log_of(tmp_path)
    assert {path.name: tiny.contents(path) for path in (tmp_path / PART / "progress").iterdir()} == before


def failing_disk(how, number):
    """The ways in which a disk's error reaches the reader of a checkpoint."""
    error, listdir, read = OSError(number, os.strerror(number)), os.listdir, Path.read_bytes
    if how == "python":
        yield mock.patch.object(ocp.CheckpointManager, "restore", side_effect=error)
    elif how == "tensorstore":
        quoted = ValueError(f"UNAVAILABLE: Error reading local file [os_error_code='{number}']")
        yield mock.patch.object(ocp.CheckpointManager, "restore", side_effect=quoted)
    elif how == "as a missing file":
        yield mock.patch.object(ocp.CheckpointManager, "restore", side_effect=FileNotFoundError("No manifest."))
        yield mock.patch.object(
            Path, "read_bytes", lambda path: fail(error) if "progress" in path.parts else read(path)
        )
    else:
        yield mock.patch("os.listdir", lambda path: fail(error) if Path(path).name == how else listdir(path))


def fail(error):
    raise error


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE])
def test_a_failing_disk_stops_the_job_and_loses_nothing(number, tmp_path, uninterrupted):
    tiny.interrupt(tmp_path, checkpoint_seconds=0)
    before = tiny.contents(tmp_path / "checkpoints")
    for how in ("python", "tensorstore", "as a missing file", "progress", "plain"):
        with contextlib.ExitStack() as stack, pytest.raises(UserError, match=f"Could not read.*{os.strerror(number)}"):
            for patch in failing_disk(how, number):
                stack.enter_context(patch)
            tiny.train(tmp_path)
        assert tiny.contents(tmp_path / "checkpoints") == before, how
    tiny.assert_identical(tiny.results(tiny.train(tmp_path)), uninterrupted)
    assert "resuming from step 6." in log_of(tmp_path)


def test_an_error_that_does_not_repeat_is_not_damage(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, {"w": np.ones(2)}, {"step": 1})
    with mock.patch.object(Checkpoints, "_read", side_effect=[FileNotFoundError(), checkpoints.newest(pytest.fail)]):
        assert checkpoints.newest(pytest.fail).step == 1


def test_a_damaged_final_model_never_predicts_and_is_trained_again(tmp_path, uninterrupted):
    tiny.train(tmp_path)
    damage(tmp_path / PART / "final/12")
    with pytest.raises(UserError, match=r"final/12 is damaged.*Run the same `cibp train`"):
        cibp_jax.load(tmp_path).predict(tiny.table())
    tiny.assert_identical(tiny.results(tiny.train(tmp_path)), uninterrupted)
    assert sorted(os.listdir(tmp_path / PART / "final")) == ["12", "12.damaged1"]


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
        ("config.json", '{"format_version": 1}', "is damaged: .*missing .*`asked`. Restore it"),
        ("config.json", '{"format_version": 99, "version": "9.0"}', r"a newer cibp_jax \(9.0\)"),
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


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_flock_still_keeps_two_jobs_apart(number, tmp_path, uninterrupted, monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: fail(OSError(number, os.strerror(number))))
    for share in (None, "0/2"):
        with Workdir(tmp_path).claim(), pytest.raises(UserError, match=r"Another job.*delete .*0-of-1\.held"):
            tiny.train(tmp_path, slice=share)
    tiny.assert_identical(tiny.results(tiny.train(tmp_path)), uninterrupted)


def test_a_job_killed_on_a_disk_without_flock_does_not_block_the_next(tmp_path, monkeypatch):
    code = "import filelock, os, sys; lock = filelock.SoftFileLock(sys.argv[1]); lock.acquire(); os._exit(0)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "locks/0-of-1.held"], check=True)
    assert os.listdir(tmp_path / "locks") == ["0-of-1.held"]
    monkeypatch.setattr("fcntl.flock", lambda *_: fail(OSError(errno.ENOLCK, "No locks available")))
    with Workdir(tmp_path).claim():
        pass
    assert not list(tmp_path.glob("locks/*.held"))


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
    # tests/cluster/slurm.sh merges with the real report.
    monkeypatch.setattr(results, "evaluate", lambda metrics, *_: results.Results(metrics, {}))
    monkeypatch.setattr(results, "_draw", lambda *_: None)
    cibp_jax.report(workdir)
    whole = tiny.train(**job)
    assert json.loads((workdir / "metrics.json").read_text())["methods"] == whole.metrics["methods"]
    tiny.assert_identical(tiny.results(cibp_jax.load(workdir)), tiny.results(whole))
