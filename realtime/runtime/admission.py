"""Decides how much load the frame loop accepts, and detects when it has accepted too much.

A load is an estimate of the CPU seconds needed per second, so 1.0 is one core. Estimates are inexact, and
other programs may use the core, so the capacity is corrected from the measured throughput.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from realtime.protocols.types import StreamError

_INITIAL_CAPACITY = 1.0
_SAMPLE_SECONDS = 0.1
_LATE_SAMPLES_BEFORE_SHEDDING, _SAMPLES_BEFORE_RAISING = 3, 10
_SATURATED_BUSY_FRACTION, _SATURATED_CPU_FRACTION = 0.9, 0.95
_UTILIZATION_AFTER_SHEDDING, _MAX_UTILIZATION = 0.9, 0.95
# If frames use less of a core than this, something else is making them late, and shedding would not help.
_MIN_CPU_FRACTION = 0.25
# Reading and decoding precede a batch and are not timed. CPU time beyond this multiple is not for frames.
_MAX_CPU_TO_BATCH_RATIO = 3
_CAPACITY_RESET_SECONDS = 30.0
_UNHEALTHY_SECONDS = 1.0
_MIN_PAUSE_SECONDS, _MAX_CATCH_UP_SECONDS = 0.0055, 1.0


class Limits(NamedTuple):
    """The values of --max-connections and --max-streams."""

    connections: int = 2048
    streams: int = 1024


class OverloadError(StreamError):
    """A temporary rejection: the client may retry."""

    def __init__(self, reason: str = "the server is overloaded") -> None:
        super().__init__(f"{reason}; try again later")


class _Sample(NamedTuple):
    """Seconds of estimated work done, the CPU and wall time that it took, and the sample's duration."""

    work_seconds: float
    cpu_seconds: float
    wall_seconds: float
    elapsed_seconds: float


class AdmissionController[Key]:
    """Holds the load of each playing stream, by `Key`, against the measured capacity.

    Args:
        frame_period: seconds between output frames; a frame that takes longer is late.
        get_cpu_time: returns the event loop thread's CPU seconds.
    """

    def __init__(self, frame_period: float, get_cpu_time: Callable[[], float] = time.thread_time) -> None:
        self.loads: dict[Key, float] = {}
        self.idle_loads: dict[Key, float] = {}
        """The loads of the streams that send only idle frames."""
        self.capacity = _INITIAL_CAPACITY
        self.work_seconds = 0.0
        """Streams add the estimated cost of each frame that they process."""
        self.behind_until = -math.inf
        """Until this time, messages may have waited in their sockets because the server paused."""
        self.late_until = -math.inf
        """Until this time, frames are late, so stale ones should be dropped."""
        self._frame_period, self._get_cpu_time = frame_period, get_cpu_time
        self._samples: deque[_Sample] = deque(maxlen=_SAMPLES_BEFORE_RAISING)
        self._sample_start = self._late_since = self._rejected_at = -math.inf
        self._sample_cpu_start = self._setup_seconds = 0.0
        self._busy_seconds = self._squared_seconds = self._running_seconds = 0.0
        self._late_sample_count = 0

    def get_available_load(self, now: float) -> float:
        """Return the load that could be added at `now`; it is negative if there is too much already."""
        if now - self._rejected_at > _CAPACITY_RESET_SECONDS:
            self.capacity = max(self.capacity, _INITIAL_CAPACITY)
        return self.capacity - self.sum_loads()

    def require_load(self, load: float, now: float) -> None:
        """Raise OverloadError unless `load` could be added at `now`."""
        if load > self.get_available_load(now):
            self._rejected_at = now
            raise OverloadError

    def get_health_error(self, now: float) -> str | None:
        """Describe the overload if frames have been late for a second."""
        if now < self.late_until and now - self._late_since > _UNHEALTHY_SECONDS:
            return "frames are late: the server or its machine is overloaded"
        return None

    def record_setup(self, seconds: float) -> None:
        """Exclude `seconds` of set-up work from the measurement of capacity."""
        self._setup_seconds += seconds

    def record_batch(self, woken_at: float, started: float, ended: float) -> float:
        """Record a batch whose first frame was read at `woken_at`, and return the load to shed."""
        seconds = ended - woken_at
        self._running_seconds += ended - started
        self._busy_seconds += seconds
        self._squared_seconds += seconds * seconds
        if seconds > _MIN_PAUSE_SECONDS:
            catch_up_end = max(self.behind_until, ended) + 2 * seconds
            self.behind_until = min(catch_up_end, ended + _MAX_CATCH_UP_SECONDS)
        if ended - self._sample_start < _SAMPLE_SECONDS:
            return 0.0
        self._end_sample(ended)
        return self._update_capacity(ended)

    def sum_loads(self) -> float:
        """Return the load of all streams."""
        return sum(self.loads.values()) + sum(self.idle_loads.values())

    def _end_sample(self, now: float) -> None:
        cpu_time, busy_seconds = self._get_cpu_time(), self._busy_seconds
        seconds = min(now - self._sample_start, busy_seconds + _SAMPLE_SECONDS)  # Excludes a long idle time.
        cpu_seconds = cpu_time - self._sample_cpu_start
        # Weighted by duration, since a long batch delays more frames.
        batch_seconds = self._squared_seconds / max(busy_seconds, 1e-9)
        is_saturated = (
            busy_seconds > _SATURATED_BUSY_FRACTION * seconds
            and cpu_seconds > _SATURATED_CPU_FRACTION * seconds
        )
        # When batches run back to back, a frame waits for one batch and then runs in the next.
        if batch_seconds * (2 if is_saturated else 1) > self._frame_period:
            if now > self.late_until + busy_seconds or not self._late_sample_count:
                self._late_since, self._late_sample_count = now - busy_seconds, 0
            self._late_sample_count += 1
            self.late_until = now + 2 * _SAMPLE_SECONDS
        else:
            self._late_sample_count, self.late_until = 0, -math.inf
        frame_cpu_seconds = min(
            max(cpu_seconds - self._setup_seconds, min(cpu_seconds, self._running_seconds)),
            _MAX_CPU_TO_BATCH_RATIO * self._running_seconds,
        )
        wall_seconds = frame_cpu_seconds + max(busy_seconds - cpu_seconds, 0)
        self._samples.append(_Sample(self.work_seconds, frame_cpu_seconds, wall_seconds, seconds))
        self._sample_start, self._sample_cpu_start = now, cpu_time
        self.work_seconds = self._setup_seconds = 0.0
        self._busy_seconds = self._squared_seconds = self._running_seconds = 0.0

    def _update_capacity(self, now: float) -> float:
        if not self._late_sample_count:
            if len(self._samples) == _SAMPLES_BEFORE_RAISING:
                total = _sum_samples(self._samples)
                self.capacity = max(self.capacity, _MAX_UTILIZATION * total.work_seconds / total.wall_seconds)
            return 0.0
        if self._late_sample_count % _LATE_SAMPLES_BEFORE_SHEDDING:
            return 0.0
        total = _sum_samples([*self._samples][-_LATE_SAMPLES_BEFORE_SHEDDING:])
        load, throughput = self.sum_loads(), total.work_seconds / total.wall_seconds
        if total.cpu_seconds < _MIN_CPU_FRACTION * total.elapsed_seconds:
            return 0.0
        if not 0 < _MAX_UTILIZATION * throughput < load:
            return 0.0  # The load fits, and the loop is catching up after a pause.
        self.capacity, self._rejected_at = _UTILIZATION_AFTER_SHEDDING * throughput, now
        self._samples.clear()
        return load - self.capacity


def _sum_samples(samples: Sequence[_Sample]) -> _Sample:
    total = _Sample(*map(sum, zip(*samples, strict=True)))
    return total._replace(wall_seconds=max(total.wall_seconds, 1e-9))
