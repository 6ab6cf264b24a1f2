"""Measures one run under load, and searches for the largest stream count that stays on time."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clients.profiler.frame_times import FrameTimes
from clients.profiler.load_generator import LoadTarget, connect_streams
from clients.profiler.metrics_poller import MetricsPoller, ServerUsage
from clients.profiler.workload import FPS
from engines.common.types import Array
from realtime.protocols.types import StreamError
from realtime.runtime.metrics import STAGES

ON_TIME_MS = 16.7
MIN_ON_TIME_FRACTION = 0.99
WARM_UP_SECONDS = 1.0
PERCENTILES = {"p50": 50, "p99": 99, "p99.9": 99.9, "worst": 100}
SEARCH_TOLERANCE = 0.04
_MAX_SEND_DELAY_MS = 2.0


@dataclass(frozen=True)
class Profile:
    """The measurements of one run, without its warm-up."""

    stream_count: int
    times: FrameTimes
    usage: ServerUsage
    output_fps: float = FPS

    @property
    def latencies_ms(self) -> Array:
        """[receivers, frames]: from when each frame was due until it was received; NaN if it was dropped."""
        return (self.times.received - self.times.due) * 1000

    @property
    def stage_durations_ms(self) -> dict[str, Array]:
        """Each output frame's time in each of the server's `STAGES`."""
        # A stream's last frame waits for a next one that is never sent.
        streams = self.usage.get_column("stream")
        last_rows = len(streams) - 1 - np.unique(streams[::-1], return_index=True)[1]
        return {stage: np.delete(self.usage.get_column(stage), last_rows) * 1000 for stage in STAGES}

    @property
    def generator_warning(self) -> str | None:
        """A message if the load generator's own delays were frequent enough to affect the result."""
        delays_ms = (self.times.sent - self.times.due) * 1000
        if (late_fraction := (delays_ms > _MAX_SEND_DELAY_MS).mean()) <= 1 - MIN_ON_TIME_FRACTION:
            return None
        return (
            f"the load generator sent {late_fraction:.1%} of frames over {_MAX_SEND_DELAY_MS:g} ms late "
            f"(at worst {delays_ms.max():.0f} ms), which counts against the server: give it an idle core"
        )

    def compute_on_time_fraction(self, budget_ms: float = ON_TIME_MS) -> float:
        """Return the fraction of frames whose latency is at most `budget_ms`."""
        return float((self.latencies_ms <= budget_ms).mean())

    def compute_figures(self, budget_ms: float = ON_TIME_MS) -> dict[str, Any]:
        """Return the figures of `signcast profile --json`, for `budget_ms`. The keys are public."""
        received = self.times.received
        is_received = ~np.isnan(received)
        intervals = np.concatenate([np.diff(row[~np.isnan(row)]) for row in received])
        return {
            "streams": self.stream_count,
            "receivers": len(received),
            "seconds": round(received.shape[1] / self.output_fps, 3),
            "fps": round(float(is_received.mean()) * self.output_fps, 2),
            "budget_ms": budget_ms,
            "on_time_fraction": (on_time_fraction := self.compute_on_time_fraction(budget_ms)),
            "passed": on_time_fraction >= MIN_ON_TIME_FRACTION,
            "frames": received.size,
            "dropped": int((~is_received).sum()),
            "latency_ms": _compute_percentiles(self.latencies_ms[is_received]),
            "lag_ms": _compute_percentiles((received - self.times.performed)[is_received] * 1000),
            "stages_ms": {stage: _compute_percentiles(ms) for stage, ms in self.stage_durations_ms.items()},
            "jitter_ms": _compute_percentiles(np.abs(intervals - 1 / self.output_fps) * 1000),
            "cpu_percent": round(self.usage.cpu_seconds / self.usage.elapsed_seconds * 100, 1),
            "memory_mb": round(self.usage.memory_bytes / 1e6, 1),
        }


def measure_profile(target: LoadTarget, stream_count: int, seconds: float) -> Profile:
    """Drive `stream_count` streams for `WARM_UP_SECONDS`, and then measure them for `seconds`."""
    poller = MetricsPoller(target)
    with connect_streams(target, stream_count) as generator:
        poller.fetch_metrics()  # Fail before the run if access is denied.
        gc.collect()
        gc.freeze()  # A full collection in this process would count against the server.
        poller.start(WARM_UP_SECONDS)
        try:
            times = generator.run(WARM_UP_SECONDS, seconds)
        finally:
            gc.unfreeze()
            usage = poller.stop()
    return Profile(stream_count, times, usage, generator.output_fps)


def find_capacity(
    measure: Callable[[int], Profile], initial_count: int, budget_ms: float, log: Callable[[str], None]
) -> Profile | None:
    """Return the run with the most streams that met `budget_ms`, or None if one stream does not.

    `measure` runs a given number of streams. The count doubles from `initial_count` until a run fails, and
    is then bisected to within `SEARCH_TOLERANCE`. `log` gets a line for each run.
    """
    passed_count, failed_count, best, count = 0, None, None, initial_count
    while failed_count is None or failed_count - passed_count > max(1, passed_count * SEARCH_TOLERANCE):
        try:
            fraction = (run := measure(count)).compute_on_time_fraction(budget_ms)
            log("; ".join(filter(None, (f"{count} streams: {fraction:.2%} on time", run.generator_warning))))
        except StreamError as error:
            if best is None and count == 1:
                raise
            log(f"{count} streams: {error}")
            fraction = 0
        if fraction >= MIN_ON_TIME_FRACTION:
            passed_count, best = count, run
        else:
            failed_count = count
        count = 2 * passed_count if failed_count is None else (passed_count + failed_count) // 2
    return best


def _compute_percentiles(values: Array) -> dict[str, float | None]:
    return {
        name: round(float(np.percentile(values, percent)), 3) if len(values) else None
        for name, percent in PERCENTILES.items()
    }
