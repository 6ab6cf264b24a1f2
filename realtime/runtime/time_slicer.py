"""Spreads slow work over event loop iterations, so that frames are served in between."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator

from realtime.runtime import clock

SLICE_SECONDS = 0.001
BACKLOG_WAIT_FACTOR = 20
"""While frames have a backlog, a full slice is followed by a wait of this many times its duration."""
_MAX_BACKLOG_WAIT_SECONDS = 0.04


class TimeSlicer:
    """Runs jobs round-robin on the event loop, for about SLICE_SECONDS in each loop iteration.

    Args:
        min_step_seconds: the minimum cost charged for a step, where steps wake tasks that do further work.
        on_step: called with the seconds charged for each step.
        has_backlog: returns whether frames have a backlog. A nearly saturated loop cannot clear one
            if each iteration also runs a slice.
        has_slow_steps: whether one step takes milliseconds, so that even the first waits for a backlog.
    """

    def __init__(
        self,
        min_step_seconds: float = 0.0,
        on_step: Callable[[float], None] | None = None,
        has_backlog: Callable[[], bool] = lambda: False,
        has_slow_steps: bool = False,
    ) -> None:
        self._min_step_seconds, self._on_step, self.has_backlog = min_step_seconds, on_step, has_backlog
        self._has_slow_steps = has_slow_steps
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[Iterator[float | None]] = deque()
        self._used_seconds = self._stepped_at = 0.0
        self._is_running = self._is_scheduled = False

    def submit(self, job: Iterator[float | None]) -> None:
        """Queue a generator that yields between steps. It starts immediately if the slice has time left.

        A step that defers work to a task may yield the seconds to reserve for that work.
        """
        self._jobs.append(job)
        if not self._is_running:
            if self._has_slow_steps and self._used_seconds < SLICE_SECONDS and self.has_backlog():
                self._used_seconds, self._stepped_at = math.inf, clock.now()
            self._run_jobs()

    async def acquire_slice(self, seconds: float = SLICE_SECONDS) -> None:
        """Wait until the caller may do `seconds` of synchronous work."""
        granted = asyncio.Event()

        def grant_slice() -> Iterator[float]:
            granted.set()
            yield seconds

        self.submit(grant_slice())
        await granted.wait()

    def _start_slice(self) -> None:
        if self._used_seconds >= SLICE_SECONDS and self.has_backlog():
            wait_seconds = min(BACKLOG_WAIT_FACTOR * self._used_seconds, _MAX_BACKLOG_WAIT_SECONDS)
            if clock.now() < self._stepped_at + wait_seconds:
                self._loop.call_soon(self._start_slice)
                return
        self._used_seconds, self._is_scheduled = 0.0, False
        if self._jobs:
            self._run_jobs()

    def _run_jobs(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._start_slice)
        self._is_running = True
        while self._jobs and self._used_seconds < SLICE_SECONDS:
            job, started, reserved_seconds = self._jobs.popleft(), clock.now(), 0.0
            try:
                reserved_seconds = next(job) or 0.0
                self._jobs.append(job)
            except StopIteration:
                pass
            except Exception as error:  # The submitter on the stack may have nothing to do with this job.
                self._loop.call_exception_handler({"message": f"{job!r} failed", "exception": error})
            self._stepped_at = clock.now()
            seconds = max(self._stepped_at - started, reserved_seconds, self._min_step_seconds)
            self._used_seconds += seconds
            if self._on_step:
                self._on_step(seconds)
        self._is_running = False
