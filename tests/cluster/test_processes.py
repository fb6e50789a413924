"""Real processes, on loopback: signals, kill -9, and jobs of two."""

import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import cibp_jax
from cibp_jax.engine.checkpoint import Checkpoints
from tests.engine import tiny

LONG = {"method": "cfnet", "steps": 40, "seeds": 3}
WAIT = 300  # Seconds: only a bound on a hang.


@pytest.fixture(scope="module")
def uninterrupted():
    return tiny.results(tiny.train(**LONG))


class Job:
    def __init__(self, folder):
        self.folder, self.workdir, self.started = folder, folder / "run", []
        self.progress = Checkpoints(self.workdir / "checkpoints/cfnet/0-2/progress")
        tiny.table().to_csv(folder / "table.csv", index=False)

    def start(self, environment=(), **changes):
        keywords = {**tiny.JOB, **LONG, "table": self.folder / "table.csv", "workdir": self.workdir, **changes}
        command = [sys.executable, Path(__file__).with_name("process.py"), "train"]
        command += [f"--{name}={value}" for name, value in keywords.items()]
        log = self.folder / f"{len(self.started)}.log"
        inherited = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
        inherited["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        with log.open("w") as file:
            process = subprocess.Popen(command, stdout=file, stderr=file, env=inherited | dict(environment))
        process.output = log.read_text
        self.started.append(process)
        return process

    def start_two(self, environment=(), **changes):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            changes |= {"coordinator": f"127.0.0.1:{probe.getsockname()[1]}", "num_processes": 2}
        environment = {"JAX_NUM_CPU_DEVICES": "1", **dict(environment)}
        return [self.start(environment, process_id=index, **changes) for index in range(2)]

    def wait_for_checkpoint(self, process):
        before, deadline = self.progress.steps(), time.monotonic() + WAIT
        while self.progress.steps() == before:
            assert process.poll() is None and time.monotonic() < deadline, process.output()
            time.sleep(0.005)

    def finish_here(self, workdir=None):
        return tiny.results(tiny.train(workdir or self.workdir, table=self.folder / "table.csv", **LONG))


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    for process in job.started:
        process.kill()
        process.wait()


def internet_sockets(process):
    return psutil.Process(process.pid).net_connections("inet")


def test_one_process_uses_no_network_and_survives_a_kill_and_a_signal(job, uninterrupted):
    for number, delay in ((signal.SIGKILL, 0.03), (signal.SIGTERM, 0)):
        process = job.start(checkpoint_seconds=0)
        job.wait_for_checkpoint(process)
        process.send_signal(signal.SIGSTOP)
        assert internet_sockets(process) == []
        with pytest.raises(cibp_jax.UserError, match="Another job is using"):
            job.finish_here()
        process.send_signal(signal.SIGCONT)
        time.sleep(delay)  # Into the next save, as a rule.
        process.send_signal(number)
        assert process.wait(WAIT) == (143 if number == signal.SIGTERM else -9), process.output()
        assert ("SIGTERM: saved at step" in process.output()) == (number == signal.SIGTERM)
        assert "NETWORK" not in process.output() and "Traceback" not in process.output()
    tiny.assert_identical(job.finish_here(), uninterrupted)
    assert (job.workdir / "train.log").read_text().count("resuming from step") == 2


def test_two_processes_outlive_a_signal_and_a_death_and_equal_one(job, uninterrupted):
    leader, other = job.start_two(checkpoint_seconds=0, data_parallel=2, stream=True)
    job.wait_for_checkpoint(leader)
    addresses = [ipaddress.ip_address(each.laddr.ip) for p in (leader, other) for each in internet_sockets(p)]
    other.terminate()
    assert addresses and all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)
    assert [leader.wait(WAIT), other.wait(WAIT)] == [143, 143], leader.output()
    on_one = shutil.copytree(job.workdir, job.folder / "copy")
    tiny.assert_close(job.finish_here(on_one), uninterrupted, rtol=2e-3, atol=2e-4)
    assert "resuming from step" in (on_one / "train.log").read_text()

    leader, other = job.start_two(checkpoint_seconds=0)
    job.wait_for_checkpoint(leader)
    other.kill()
    assert leader.wait(30) != 0
    assert "the same command resumes" in leader.output() and "Traceback" not in leader.output(), leader.output()

    leader, other = job.start_two({"WORK_ON": "1"})
    assert [leader.wait(WAIT), other.wait(WAIT)] == [0, 0], leader.output() + other.output()
    for line in ("Backend: cpu, with 2 devices in 2 processes.", "resuming from step", "Saved in"):
        assert line in leader.output() and line not in other.output()
    assert (job.workdir / "train.log").read_text().count("step 40/40") == 1
    model = cibp_jax.load(job.workdir)
    assert len(model.metrics["methods"]["cfnet"]["runs"]) == 3 and len(model.predict(tiny.table())) == 120
    tiny.assert_close(tiny.results(model), uninterrupted, rtol=2e-3, atol=2e-4)


def test_processes_with_different_flags_are_refused(tmp_path, monkeypatch):
    def with_a_second(value):
        return [value, {**value, "--slice": "1/2"} if isinstance(value, dict) else value]

    monkeypatch.setattr("cibp_jax.engine.runtime.from_all", with_a_second)
    with pytest.raises(cibp_jax.UserError, match="Processes 0 and 1 differ in --slice"):
        tiny.train(tmp_path, slice="0/2")
