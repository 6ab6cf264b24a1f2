"""Runs healthy streams at 80% of capacity among visitors. Exits with 1 if they are late or memory drifts.

An hour's frame times take about 3 GB in this process.
"""

import argparse
import gc
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing.synchronize import Barrier

import numpy as np
import psutil

from benchmarks.capacity import CASES, search_case
from benchmarks.misbehaving import MisbehavingClients
from benchmarks.pinned_server import (
    PinnedServer,
    ServerOptions,
    add_server_arguments,
    lower_priority,
    run_pinned_server,
)
from benchmarks.visitors import StageVisitors
from clients.profiler.frame_times import FrameTimes
from clients.profiler.load_generator import SEGMENT_SECONDS, connect_streams
from clients.profiler.profile import ON_TIME_MS, WARM_UP_SECONDS
from clients.profiler.workload import FPS
from engines.common.types import Array

_CAPACITY_FRACTION, _MIN_ON_TIME_FRACTION, _MAX_MEMORY_DRIFT = 0.8, 0.999, 0.03
_MEMORY_WARM_UP_SECONDS, _SAMPLE_SECONDS, _CAPACITY_RUN_SECONDS = 300, 5, 10
_MAX_SEND_DELAY_SECONDS = 0.002
_STAGE_VISITOR_COUNT, _START_TIMEOUT_SECONDS = 2, 120
_RESOURCE_NAMES = ("server, MB", "without mapped files, MB", "with its workers, MB", "sockets")


def initialize_visitor_process(barrier: Barrier) -> None:
    """Lower this process's priority, and wait at `barrier` until the others have too."""
    lower_priority()
    barrier.wait(_START_TIMEOUT_SECONDS)


def run_misbehaving_clients(port: int, osc_port: int, seconds: float) -> None:
    """Run each kind of misbehaving client in rotation for `seconds`."""
    MisbehavingClients(port, osc_port).run(seconds)


def sample_resources(pid: int, seconds: float) -> Array:
    """Return samples [N, 4] of the server `pid`, in the order of `_RESOURCE_NAMES`."""
    server, samples = PinnedServer(psutil.Process(pid), 0, []), []
    started = time.monotonic()
    for elapsed_seconds in np.arange(0, seconds + 1, _SAMPLE_SECONDS):
        time.sleep(max(started + elapsed_seconds - time.monotonic(), 0))
        memory, socket_count = server.process.memory_info(), len(server.process.net_connections())
        anonymous_bytes = memory.rss - getattr(memory, "shared", 0)  # The kernel may evict the others.
        samples.append((memory.rss / 1e6, anonymous_bytes / 1e6, server.measure_memory_mb(), socket_count))
    return np.array(samples)


class ProgressPrinter:
    """Prints the timeliness of `stream_count` streams and the memory of `server`, once a minute."""

    def __init__(self, server: PinnedServer, stream_count: int) -> None:
        self._process, self._frames_per_segment = server.process, stream_count * FPS * SEGMENT_SECONDS
        self._fractions: list[float] = []

    def record_segment(self, latencies: Array) -> None:
        """Add the `latencies`, in seconds, of the frames that arrived in one segment."""
        # The count of arrivals varies at a segment's ends, so the final report is the exact figure.
        on_time_count = np.count_nonzero(latencies <= ON_TIME_MS / 1000)
        self._fractions.append(on_time_count / self._frames_per_segment)
        minutes, remainder = divmod(len(self._fractions), segment_count := 60 // SEGMENT_SECONDS)
        if not remainder:
            fraction, server_mb = (
                np.mean(self._fractions[-segment_count:]),
                self._process.memory_info().rss / 1e6,
            )
            print(
                f"minute {minutes}: about {min(fraction, 1):.2%} on time, "
                f"{np.mean(self._fractions):.3%} so far; server {server_mb:.1f} MB",
                flush=True,
            )


def drive_server(
    server: PinnedServer, stream_count: int, seconds: float
) -> tuple[FrameTimes, Array, Counter[str]]:
    """Return the frame times, the resource samples [N, 4] and the stage visitors' outcomes of `seconds`."""
    barrier = multiprocessing.Barrier(process_count := 2 + _STAGE_VISITOR_COUNT)
    with ExitStack() as stack:
        executor = stack.enter_context(
            ProcessPoolExecutor(process_count, initializer=initialize_visitor_process, initargs=(barrier,))
        )
        # Start them now: their imports run at normal priority, and would delay the load generator.
        list(executor.map(abs, range(process_count)))
        generator = stack.enter_context(connect_streams(server.target, stream_count))
        clients = executor.submit(run_misbehaving_clients, server.port, server.osc_ports[0], seconds)
        visitors = [
            executor.submit(StageVisitors(server.port, index).run, seconds)
            for index in range(_STAGE_VISITOR_COUNT)
        ]
        # In a thread, reading the process and socket tables would delay the load generator.
        samples = executor.submit(sample_resources, server.process.pid, seconds)
        gc.freeze()  # A full collection in this process would count against the server.
        times = generator.run(WARM_UP_SECONDS, seconds, ProgressPrinter(server, stream_count).record_segment)
    clients.result()
    return times, samples.result(), sum((visitor.result() for visitor in visitors), Counter())


def report_latency(times: FrameTimes, minutes: float) -> float:
    """Print the latency of `times`, which cover `minutes`, and return the fraction of frames on time."""
    latencies_ms = (times.received - times.due) * 1000
    is_on_time = latencies_ms <= ON_TIME_MS
    by_minute = [minute.mean() for minute in np.array_split(is_on_time, max(round(minutes), 1), axis=1)]
    print(
        f"{is_on_time.mean():.3%} on time; the worst stream {is_on_time.mean(axis=1).min():.2%}, the worst "
        f"minute {min(by_minute):.2%}; {np.isnan(latencies_ms).sum():,} frames dropped, and the latest took "
        f"{np.nanmax(latencies_ms):.0f} ms"
    )
    late_fraction = (times.sent - times.due > _MAX_SEND_DELAY_SECONDS).mean()
    print(f"the load generator sent {late_fraction:.2%} of frames over 2 ms late, which counts as lateness")
    return float(is_on_time.mean())


def report_resources(samples: Array) -> float:
    """Print `samples` [N, 4] after warm-up, and return the server's largest relative change in memory."""
    warm_samples = samples[min(_MEMORY_WARM_UP_SECONDS // _SAMPLE_SECONDS, len(samples) // 2) :]
    for name, values in zip(_RESOURCE_NAMES, warm_samples.T, strict=True):
        print(
            f"{name}: {values[0]:.1f} after warm-up, {values[-1]:.1f} at the end, {values.max():.1f} at most"
        )
    drift = float(np.abs(warm_samples[:, 0] / warm_samples[0, 0] - 1).max())
    print(f"the server's memory stayed within {drift:.2%} of its value after warm-up")
    return drift


def run_soak(options: ServerOptions, stream_count: int, minutes: float) -> bool:
    """Print the results of `stream_count` streams over `minutes`, and return whether they pass."""
    with run_pinned_server(options, "--alphabet", "asl") as server:
        times, samples, outcomes = drive_server(server, stream_count, minutes * 60)
    print("stage visitors:", "; ".join(f"{total} {outcome}" for outcome, total in outcomes.most_common()))
    on_time_fraction, drift = report_latency(times, minutes), report_resources(samples)
    has_visitors = outcomes["saw the utterance finished"] > 0
    return on_time_fraction >= _MIN_ON_TIME_FRACTION and drift <= _MAX_MEMORY_DRIFT and has_visitors


def main() -> None:
    """Run the soak that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="default: %(default)s")
    parser.add_argument("--capacity", type=int, metavar="STREAMS", help="default: search for it first")
    add_server_arguments(parser)
    arguments = parser.parse_args()
    options, capacity = ServerOptions(arguments.backend, arguments.checkout), arguments.capacity
    if not capacity:
        if not (result := search_case(options, CASES["websocket"], _CAPACITY_RUN_SECONDS)):
            sys.exit("a single stream is late")
        capacity = result.profile.stream_count
    stream_count = max(round(_CAPACITY_FRACTION * capacity), 1)
    print(f"{stream_count} streams, of a capacity of {capacity}", flush=True)
    has_passed = run_soak(options, stream_count, arguments.minutes)
    print("passed" if has_passed else "FAILED")
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
