"""The worker pool, with real processes."""

import logging
import math
import os
import signal
import sys
import time
from importlib import import_module
from itertools import count
from pathlib import Path

import psutil
import pytest

from realtime.runtime import clock, worker_priority, workers
from realtime.runtime.workers import JobQueue, WorkerPool
from signcast import StreamError
from tests.support.servers import wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses FIFOs and SIGSTOP")


@pytest.fixture
def pool():
    pool = WorkerPool()
    yield pool
    for pid in pool.pids:
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
def fifo(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "STALL_TIMEOUT_SECONDS", 60)
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def get_worker_pid(pool, queue):
    return pool.submit(queue, os.getpid).result(30)


def test_a_blocked_queue_delays_no_other_queue(pool, fifo):
    blocked = pool.submit(JobQueue.LARGE_SETUP, Path.read_text, fifo)
    with fifo.open("w") as writer:
        for queue in (JobQueue.FRAMES, JobQueue.SIGNS, JobQueue.SMALL_SETUP):
            assert pool.submit(queue, abs, -1).result(30) == 1
        assert not blocked.done()
        writer.write("done")
    assert blocked.result(30) == "done"


def test_setup_jobs_do_not_use_the_frame_worker(pool):
    frames_pid = get_worker_pid(pool, JobQueue.FRAMES)
    assert get_worker_pid(pool, JobQueue.SMALL_SETUP) != frames_pid
    assert get_worker_pid(pool, JobQueue.LARGE_SETUP) != frames_pid
    assert get_worker_pid(pool, JobQueue.FRAMES) == frames_pid


def test_extra_workers_start_on_demand_and_exit_when_idle(pool, monkeypatch):
    assert pool.pids == [get_worker_pid(pool, JobQueue.SMALL_SETUP)]
    pids = [get_worker_pid(pool, queue) for queue in (JobQueue.FRAMES, JobQueue.SMALL_SETUP)]
    monkeypatch.setattr(workers, "IDLE_TIMEOUT_SECONDS", 0)
    wait_until(lambda: sum(map(psutil.pid_exists, pids)) == 1)
    assert get_worker_pid(pool, JobQueue.SMALL_SETUP) in pids


def test_idle_worker_above_the_memory_limit_is_replaced(pool, monkeypatch):
    pid = get_worker_pid(pool, JobQueue.SIGNS)
    monkeypatch.setattr(workers, "IDLE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(workers, "MAX_IDLE_RESIDENT_BYTES", 2**24)
    wait_until(lambda: not psutil.pid_exists(pid))
    monkeypatch.undo()
    assert get_worker_pid(pool, JobQueue.SIGNS) != pid


def test_a_frozen_worker_is_reported_and_replaced_and_its_job_is_retried(pool, monkeypatch, caplog):
    monkeypatch.setattr(workers, "STALL_TIMEOUT_SECONDS", 60)
    os.kill(frozen_pid := get_worker_pid(pool, JobQueue.SMALL_SETUP), signal.SIGSTOP)
    assert pool.get_health_error() is None
    job = pool.submit(JobQueue.SMALL_SETUP, len, bytes(2**20))  # Larger than the pipe's buffer.
    wait_until(pool.get_health_error)
    assert "stalled" in pool.get_health_error()
    monkeypatch.setattr(workers, "STALL_TIMEOUT_SECONDS", 2)
    assert job.result(30) == 2**20
    assert pool.get_health_error() is None
    assert not psutil.pid_exists(frozen_pid)
    assert f"Replacing worker process {frozen_pid}: it stalled" in caplog.text


def test_a_retry_avoids_other_frozen_workers(pool, monkeypatch):
    for pid in [get_worker_pid(pool, queue) for queue in (JobQueue.FRAMES, JobQueue.SMALL_SETUP)]:
        os.kill(pid, signal.SIGSTOP)
    monkeypatch.setattr(workers, "STALL_TIMEOUT_SECONDS", 2)
    assert pool.submit(JobQueue.FRAMES, abs, -1).result(30) == 1


def test_a_job_that_exceeds_the_timeout_fails_without_a_retry(pool, monkeypatch, caplog):
    monkeypatch.setattr(workers, "JOB_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(StreamError, match=r"exceeded the timeout of 0\.5 s"):
        pool.submit(JobQueue.SIGNS, time.sleep, 20).result(30)
    monkeypatch.undo()
    assert caplog.text.count("Replacing worker process") == 1
    assert pool.submit(JobQueue.SIGNS, abs, -1).result(30) == 1


def test_a_killed_worker_is_replaced_and_its_job_is_retried(pool, fifo, caplog):
    pid = get_worker_pid(pool, JobQueue.SIGNS)
    future = pool.submit(JobQueue.SIGNS, Path.read_text, fifo)
    with fifo.open("w"):  # Returns once the job has opened the other end.
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: pid not in pool.pids)
    fifo.write_text("retried")
    assert future.result(30) == "retried"
    assert f"Replacing worker process {pid}: it exited" in caplog.text


@pytest.mark.parametrize(("level", "expected_messages"), [("WARNING", ["a 1"]), ("ERROR", [])])
def test_worker_logs_at_the_level_of_the_server(pool, caplog, capfd, level, expected_messages):
    caplog.set_level(level, "signcast")
    caplog.handler.setLevel(logging.NOTSET)
    pool.submit(JobQueue.SIGNS, logging.getLogger("signcast").warning, "a %d", 1).result(30)
    assert (caplog.messages, capfd.readouterr().err) == (expected_messages, "")


def test_a_job_that_crashes_two_workers_fails(pool, caplog):
    with pytest.raises(StreamError, match="worker process exited"):
        pool.submit(JobQueue.SIGNS, os._exit, 1).result(30)
    assert caplog.text.count("Replacing worker process") == 2


def test_exceptions_and_printed_output_leave_the_worker_usable(pool):
    pid = get_worker_pid(pool, JobQueue.SIGNS)
    with pytest.raises(ValueError, match="invalid literal"):
        pool.submit(JobQueue.SIGNS, int, "x").result(30)
    with pytest.raises(TypeError, match="pickle"):
        pool.submit(JobQueue.SIGNS, import_module, "os").result(30)
    assert pool.submit(JobQueue.SIGNS, os.write, 1, b"output\n").result(30) == 7
    assert get_worker_pid(pool, JobQueue.SIGNS) == pid


def test_a_worker_imports_no_inference_runtime_and_no_event_loop(pool):
    modules = pool.submit(JobQueue.SMALL_SETUP, eval, "[*__import__('sys').modules]").result(30)
    assert "engines.motion.rig" in modules
    assert not {"onnxruntime", "llvmlite", "asyncio", "signcast", "prometheus_client"} & {*modules}


def test_preloaded_module_is_imported_by_the_current_and_later_workers(pool, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "preloaded.py").write_text("import os\nopen(f'{__file__}.{os.getpid()}', 'w').close()")
    os.kill(*pool.pids, signal.SIGKILL)  # It started before the module's directory was on the path.
    pool.preload_module("preloaded")
    os.kill(first_pid := get_worker_pid(pool, JobQueue.SIGNS), signal.SIGKILL)
    second_pid = get_worker_pid(pool, JobQueue.SIGNS)
    assert all((tmp_path / f"preloaded.py.{pid}").exists() for pid in (first_pid, second_pid))


@pytest.mark.skipif(sys.platform != "linux", reason="uses SCHED_IDLE")
@pytest.mark.parametrize(
    ("load", "idle_step", "worker_has_progressed", "expected"),
    [(0.8, 1, False, True), (0.1, 1, True, False), (0.8, 0, False, False), (0.8, 0, True, True)],
)
def test_idle_policy_needs_a_busy_server_and_spare_cpu_time(
    monkeypatch, load, idle_step, worker_has_progressed, expected
):
    assert worker_priority._measure_idle_seconds() >= 0
    monkeypatch.setattr(worker_priority, "_measure_idle_seconds", count(0, idle_step).__next__)
    priority = worker_priority.WorkerPriority()
    with priority.monitor_load(lambda: load):
        for _ in range(2):
            priority.sample_cores(clock.now() if worker_has_progressed else -math.inf)
    assert priority.is_idle == expected


@pytest.mark.skipif(sys.platform != "linux", reason="uses SCHED_IDLE")
def test_an_idle_policy_worker_is_replaced_when_the_server_is_no_longer_busy(pool, monkeypatch):
    monkeypatch.setattr(worker_priority, "_measure_idle_seconds", count().__next__)
    pid = get_worker_pid(pool, JobQueue.SIGNS)
    with pool.priority.monitor_load(lambda: 0.8):
        wait_until(lambda: os.sched_getscheduler(pid) == os.SCHED_IDLE)
    wait_until(lambda: pid not in pool.pids)
    assert pool.submit(JobQueue.SIGNS, os.sched_getscheduler, 0).result(30) == os.SCHED_BATCH


@pytest.mark.skipif(sys.platform != "linux", reason="uses SCHED_IDLE")
def test_a_starved_job_is_retried_without_the_idle_policy(pool, monkeypatch, caplog):
    monkeypatch.setattr(worker_priority, "_measure_idle_seconds", count().__next__)
    monkeypatch.setattr(worker_priority, "MIN_PROGRESS_SECONDS", math.inf)
    monkeypatch.setattr(worker_priority, "STARVATION_TIMEOUT_SECONDS", 0.3)
    pid = get_worker_pid(pool, JobQueue.SIGNS)
    with pool.priority.monitor_load(lambda: 0.8):
        wait_until(lambda: os.sched_getscheduler(pid) == os.SCHED_IDLE)
        code = "import os\nif os.sched_getscheduler(0) == os.SCHED_IDLE: sum(range(10**9))"
        pool.submit(JobQueue.SIGNS, exec, code, {}).result(60)
    assert f"Replacing worker process {pid}: it starved" in caplog.text
