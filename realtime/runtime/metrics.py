"""Counters, and each frame's time in each stage, for Prometheus and for the profiler."""

import struct
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

import numpy as np
import psutil
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from engines.common.types import Array

STAGES = ("decode", "wait", "inference", "encode", "send")
TIMING_COLUMNS = ("stream", "arrived", "inferred_from", *STAGES)
"""One output frame of one avatar: the stream's number, two timestamps, and then durations, in seconds."""
_BUCKET_BOUNDS = np.array([float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 2, 5)])
_MAX_STORED_TIMINGS = 2**15
_MAX_PENDING_TIMINGS = 512
_pack_timing = struct.Struct(f"{len(TIMING_COLUMNS)}d").pack
_DESCRIPTIONS = {
    "frames_received": "Source frames queued for playback.",
    "frames_retargeted": "Frames computed, counted once for each avatar.",
    "frames_sent": "Frames sent, counted once for each receiver.",
    "frames_dropped": "Frames skipped because of a slow receiver or an overloaded server.",
    "batches": "Inference batches run.",
    "bad_messages": "Messages rejected as invalid.",
    "streams_turned_away": "Sources evicted because of overload.",
    "receivers_turned_away": "Receivers evicted because of overload.",
}


@dataclass
class Counters:
    """Each field is exported as `signcast_FIELD_total`, so its name is public."""

    frames_received: int = 0
    frames_retargeted: int = 0
    frames_sent: int = 0
    frames_dropped: int = 0
    batches: int = 0
    bad_messages: int = 0
    streams_turned_away: int = 0
    receivers_turned_away: int = 0


class Metrics(Counters):
    """The counters, a histogram for each stage, and a ring buffer of recent timings."""

    def __init__(self) -> None:
        super().__init__()
        self._pending_rows: list[bytes] = []
        # np.full commits the pages now, so that filling the buffer does not look like a leak.
        self._ring_buffer = np.full((_MAX_STORED_TIMINGS, len(TIMING_COLUMNS)), 0.0)
        self._row_count = 0
        self._buckets = np.zeros((len(STAGES), len(_BUCKET_BOUNDS) + 1), int)
        self._sums = np.zeros(len(STAGES))

    def record_timing(self, *timing: float) -> None:
        """Record one row, in the order of TIMING_COLUMNS."""
        self._pending_rows.append(_pack_timing(*timing))
        if len(self._pending_rows) >= _MAX_PENDING_TIMINGS:
            self._flush_timings()

    def get_timings(self, first_row: int) -> tuple[int, Array]:
        """Return the number of rows ever recorded, and those from `first_row` on that are still stored."""
        self._flush_timings()
        start = min(max(first_row, self._row_count - _MAX_STORED_TIMINGS, 0), self._row_count)
        return self._row_count, self._ring_buffer[np.arange(start, self._row_count) % _MAX_STORED_TIMINGS]

    def build_families(self) -> Iterator[Metric]:
        """Yield the counters and the stage histogram as Prometheus metric families."""
        self._flush_timings()
        for name, value in asdict(self).items():
            yield CounterMetricFamily(f"signcast_{name}", _DESCRIPTIONS[name], value)
        histogram = HistogramMetricFamily(
            "signcast_stage_seconds", "Time that a frame spent in each stage.", labels=["stage"]
        )
        upper_bounds = [*map(str, _BUCKET_BOUNDS), "+Inf"]
        for stage, counts, total in zip(STAGES, self._buckets.cumsum(axis=1), self._sums, strict=True):
            histogram.add_metric([stage], [*zip(upper_bounds, counts.tolist(), strict=True)], total)
        yield histogram

    def _flush_timings(self) -> None:
        rows = np.frombuffer(b"".join(self._pending_rows)).reshape(-1, len(TIMING_COLUMNS))
        self._pending_rows.clear()
        self._ring_buffer[(self._row_count + np.arange(len(rows))) % _MAX_STORED_TIMINGS] = rows
        self._row_count += len(rows)
        durations = rows[:, -len(STAGES) :]
        self._sums += durations.sum(axis=0)
        for buckets, column in zip(self._buckets, durations.T, strict=True):
            buckets += np.bincount(np.searchsorted(_BUCKET_BOUNDS, column), minlength=len(buckets))


class MetricsCollector(Collector):
    """Exports `metrics`, the process's resource use, and each of `gauges` as `signcast_NAME`."""

    def __init__(self, metrics: Metrics, gauges: Mapping[str, float]) -> None:
        self._metrics, self._gauges = metrics, gauges

    def collect(self) -> Iterator[Metric]:
        """Yield every metric family."""
        yield from self._metrics.build_families()
        for name, value in self._gauges.items():
            yield GaugeMetricFamily(f"signcast_{name}", f"Current number of {name}.", value)
        # The library's ProcessCollector reads /proc, so it would export nothing on Windows or macOS.
        yield CounterMetricFamily("process_cpu_seconds", "CPU time, without workers.", time.process_time())
        resident_bytes = psutil.Process().memory_info().rss
        yield GaugeMetricFamily("process_resident_memory_bytes", "Memory, without workers.", resident_bytes)
