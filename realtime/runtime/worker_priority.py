"""Gives workers only idle CPU time while the server is busy, on Linux.

A worker with a high niceness still takes a fixed fraction of a core that it shares with the server, in slices
of milliseconds. The server preempts one with SCHED_IDLE at once, but other programs can starve it, and an
unprivileged process cannot leave that policy. It is therefore used only while there is spare CPU time, and a
starved worker is replaced.
"""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from realtime.runtime import clock

MIN_BUSY_LOAD = 0.4
"""The estimated fraction of a core from which the server is busy."""
STARVATION_TIMEOUT_SECONDS, MIN_PROGRESS_SECONDS = 2.0, 0.03
"""A runnable worker is starved if it gets less than the second in CPU time during the first."""
_SPARE_TIME_TIMEOUT_SECONDS, _COOLDOWN_SECONDS = 2.0, 30.0


class WorkerPriority:
    """Decides whether workers should have the idle policy."""

    def __init__(self) -> None:
        self._get_load: Callable[[], float] | None = None
        self._starved_at = self._had_spare_time_at = -math.inf
        self._idle_seconds = math.inf

    @property
    def is_idle(self) -> bool:
        """Whether the server is busy, its cores have spare time, and no worker has starved recently."""
        now = clock.now()
        has_spare_time = now - self._had_spare_time_at < _SPARE_TIME_TIMEOUT_SECONDS
        return has_spare_time and now - self._starved_at > _COOLDOWN_SECONDS

    def sample_cores(self, worker_progressed_at: float) -> None:
        """Update `is_idle`. An idle-policy worker last got CPU time at `worker_progressed_at`."""
        get_load = self._get_load
        if not (sys.platform == "linux" and get_load and get_load() >= MIN_BUSY_LOAD):
            self._had_spare_time_at, self._idle_seconds = -math.inf, math.inf
            return
        idle_seconds = _measure_idle_seconds()
        has_idled = idle_seconds > self._idle_seconds
        self._had_spare_time_at = max(
            self._had_spare_time_at, clock.now() if has_idled else worker_progressed_at
        )
        self._idle_seconds = idle_seconds

    @contextmanager
    def monitor_load(self, get_load: Callable[[], float]) -> Iterator[None]:
        """Within the block, any thread may call `get_load` for the server's load, where 1 is a core."""
        self._get_load = get_load
        try:
            yield
        finally:
            self._get_load = None

    def record_starvation(self) -> None:
        """Make `is_idle` false for a while, so that a starved job's retry completes."""
        self._starved_at = clock.now()


def _measure_idle_seconds() -> float:
    """Return the idle time since boot of the cores that this process may use."""
    cores = psutil.Process().cpu_affinity()
    return sum(times.idle for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores)


def set_scheduling_policy(pid: int, is_idle: bool) -> None:
    """Give process `pid` SCHED_IDLE, or else SCHED_BATCH, with which it never preempts the server."""
    if sys.platform == "linux":
        with suppress(OSError):  # It has exited, or has inherited SCHED_IDLE.
            os.sched_setscheduler(pid, os.SCHED_IDLE if is_idle else os.SCHED_BATCH, os.sched_param(0))
