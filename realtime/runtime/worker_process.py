"""The server's handle on one worker process."""

import logging
import math
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any, cast

import psutil

from realtime.runtime import clock, worker_priority


class WorkerProcess:
    """A child interpreter that imports `preloaded_modules`, and then runs one job at a time.

    It does not use `multiprocessing`, which imports the main module into each child and starts a resource
    tracker process. Together they double the memory.
    """

    def __init__(self, preloaded_modules: Iterable[str]) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "realtime.runtime.worker_main", *preloaded_modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        self._jobs, self._replies = cast(IO[bytes], self._child.stdin), cast(IO[bytes], self._child.stdout)
        self.pid = self._child.pid
        self._is_ready = False
        self._cpu_seconds, self._progressed_at = 0.0, clock.now()
        self.has_idle_policy = False
        self.had_spare_time_at = -math.inf
        """When `measure_stall_seconds` last found that it had progressed in spite of the idle policy."""
        self._unstarved_cpu_seconds, self._unstarved_at = 0.0, clock.now()
        worker_priority.set_scheduling_policy(self.pid, is_idle=False)

    def set_idle_policy(self) -> None:
        """Let it run only while its core would be idle. This cannot be undone."""
        if not self.has_idle_policy:
            self.has_idle_policy, self._unstarved_at = True, clock.now()
            worker_priority.set_scheduling_policy(self.pid, is_idle=True)

    def run_job(self, job: bytes) -> tuple[Any, Exception | None]:
        """Run the pickled `job`, blocking until it returns `(result, None)` or `(None, exception)`.

        The job's log records pass through this process's loggers.

        Raises:
            ChildProcessError: the process exited or was killed.
        """
        try:
            if not self._is_ready:
                # On Windows, a virtual environment's executable is a launcher with a different process ID.
                self.pid, self._is_ready = pickle.load(self._replies), True
            self._jobs.write(job)
            self._jobs.flush()
            # Loading from the pipe releases the GIL every 64 KiB, which `pickle.loads` would not.
            reply, records = pickle.load(self._replies), pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise ChildProcessError(f"worker process {self.pid} exited") from error
        for record in records:
            if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
                logger.handle(record)
        return reply

    def reset_stall_timer(self) -> None:
        """Make `measure_stall_seconds` and `is_starved` count from now."""
        self._progressed_at = self._unstarved_at = clock.now()

    def measure_stall_seconds(self) -> float:
        """Return the time since a call last found that the process had consumed CPU time.

        With the idle policy, waiting for the CPU is not a stall.
        """
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            is_launcher = os.name == "nt" and not self._is_ready
            processes = [process, *process.children()] if is_launcher else [process]
            cpu_seconds = sum(sum(member.cpu_times()[:2]) for member in processes)
            is_waiting_for_cpu = self.has_idle_policy and process.status() == psutil.STATUS_RUNNING
            if cpu_seconds != self._cpu_seconds or is_waiting_for_cpu:
                self._cpu_seconds, self._progressed_at = cpu_seconds, clock.now()
            has_progressed = cpu_seconds - self._unstarved_cpu_seconds >= worker_priority.MIN_PROGRESS_SECONDS
            if has_progressed and self.has_idle_policy:
                self.had_spare_time_at = clock.now()
            if has_progressed or not is_waiting_for_cpu:
                self._unstarved_cpu_seconds, self._unstarved_at = cpu_seconds, clock.now()
        return clock.now() - self._progressed_at

    @property
    def is_starved(self) -> bool:
        """Whether `measure_stall_seconds` has found that the idle policy leaves it almost no CPU time."""
        is_overdue = clock.now() - self._unstarved_at > worker_priority.STARVATION_TIMEOUT_SECONDS
        return self.has_idle_policy and is_overdue

    def measure_resident_bytes(self) -> int:
        """Return the resident set size, or 0 if the process has exited."""
        try:
            return psutil.Process(self.pid).memory_info().rss
        except psutil.Error:
            return 0

    def kill(self) -> None:
        """Kill the process, which makes a blocked `run_job` raise."""
        self._child.kill()

    def close(self) -> None:
        """Kill the process and release its pipes. No `run_job` may be in progress."""
        self.kill()
        with suppress(OSError):
            self._jobs.close()
        self._replies.close()
        if self.has_idle_policy and threading.main_thread().is_alive():  # Exiting needs CPU time too.
            threading.Thread(target=self._child.wait, daemon=True).start()
        else:
            self._child.wait()
