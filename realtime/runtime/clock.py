"""A precise clock, and a timer that wakes the event loop on time.

An event loop's own timeouts are rounded up to 1 ms, and on Windows to 15.6 ms, which is most of a frame.
"""

import asyncio
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

now = time.perf_counter
HAS_TIMERFD = hasattr(os, "timerfd_create")
_MAX_SLEEP_SECONDS = 0.004  # A sleep cannot be interrupted, so an earlier deadline is noticed this late.
_MAX_WAIT_OVERRUN_SECONDS = 0.02  # An interruptible wait may overrun by this.


class DeadlineTimer:
    """Calls `callback` once on the running loop, at the earliest deadline set since the last call.

    It uses a timerfd where there is one, and elsewhere a thread, since `time.sleep` is precise everywhere.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._loop, self._callback = asyncio.get_running_loop(), callback
        self._deadline = math.inf
        self._is_closed = False
        self._descriptor: int | None = None
        if sys.platform == "linux" and HAS_TIMERFD:
            descriptor = os.timerfd_create(time.CLOCK_MONOTONIC, flags=os.TFD_NONBLOCK)
            try:
                self._loop.add_reader(descriptor, self._read_expiration, descriptor)
                self._descriptor = descriptor
            except NotImplementedError:  # The loop cannot poll descriptors.
                os.close(descriptor)
        if self._descriptor is None:
            self._changed = threading.Condition()
            self._thread = threading.Thread(target=self._run_thread, name="signcast-timer", daemon=True)
            self._thread.start()

    def set(self, deadline: float) -> None:
        """Bring the deadline forward to `deadline`, in seconds of `now`. A later one is ignored."""
        if deadline >= self._deadline or self._is_closed:
            return
        if self._descriptor is None:
            with self._changed:
                self._deadline = min(deadline, self._deadline)
                self._changed.notify()
        elif sys.platform == "linux":
            self._deadline = deadline
            os.timerfd_settime(self._descriptor, initial=max(deadline - now(), 1e-6))  # 0 would disarm it.

    def close(self) -> None:
        """Stop the timer, and release its descriptor or thread."""
        if self._is_closed:
            return
        self._is_closed = True
        if self._descriptor is None:
            with self._changed:
                self._changed.notify()
            self._thread.join()
        else:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read_expiration(self, descriptor: int) -> None:
        with suppress(BlockingIOError):  # `set` has re-armed it since the loop polled.
            os.read(descriptor, 8)
            self._deadline = math.inf
        if self._deadline == math.inf:
            self._callback()

    def _run_thread(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._deadline < math.inf or self._is_closed)
                if self._is_closed:
                    return
                remaining = self._deadline - now()
                if remaining > _MAX_WAIT_OVERRUN_SECONDS:
                    self._changed.wait(remaining - _MAX_WAIT_OVERRUN_SECONDS)
                    continue
                if remaining <= 0:
                    self._deadline = math.inf
            if remaining > 0:
                time.sleep(min(remaining, _MAX_SLEEP_SECONDS))
            else:
                self._loop.call_soon_threadsafe(self._callback)
