"""Measures a healthy stream's longest gap between frames while something else disturbs the server."""

import argparse
import multiprocessing
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from typing import Self

import numpy as np

import signcast
from benchmarks import disturbances
from benchmarks.disturbances import PROTECTED_AGE_SECONDS, VMC_SENDER_COUNT, Scenario, get_stream_name
from benchmarks.pinned_server import (
    LOOPBACK,
    ServerOptions,
    add_server_arguments,
    lower_priority,
    run_pinned_server,
    sample_periodically,
)
from clients.profiler.metrics_poller import MetricsPoller
from clients.profiler.workload import FPS, generate_avatar, generate_source_clip
from engines.common.types import Array

DISTURBANCES: dict[str, Callable[[Scenario], str]] = {
    "idle": disturbances.wait_idle,
    "viewers": disturbances.add_styled_viewers,
    "busy": disturbances.occupy_server_core,
    "skin": disturbances.send_large_skins,
    "senders": disturbances.start_udp_senders,
    "frozen": disturbances.freeze_workers,
    "burst": disturbances.start_stream_burst,
}
_WINDOW_SIZES = {"single frames": 1, "windows of 8": 8, "windows of 64 (70 kB)": 64}
_RESAMPLING = "resampling"
_FAST_SOURCE_RATES = (72, 90)
_UNEVEN_STEP_ERROR = 0.25  # Of the output interval.
_RESAMPLING_SECONDS = 4
_HEALTH_SAMPLE_SECONDS, _HEALTH_TIMEOUT_SECONDS = 0.25, 2
_CLOCK_SAMPLE_SECONDS = 0.005
_RECEIVE_TIMEOUT_SECONDS = 0.1
_FIRST_PROBE_INDEX = 10**6  # Beyond the rigs that the disturbances use.


class ProbeStream(ExitStack):
    """A healthy stream on the Python client, which sends `window_size` frames at a time, just when due."""

    def __init__(self, port: int, probe_index: int, window_size: int = 1, fps: float = FPS) -> None:
        super().__init__()
        self._url = f"ws://{LOOPBACK}:{port}/streams/probe{probe_index}"
        self._clip = generate_source_clip(_FIRST_PROBE_INDEX + probe_index)
        self._avatar = generate_avatar(_FIRST_PROBE_INDEX + probe_index)
        self._window_size, self._fps, self._stop_event = window_size, fps, threading.Event()
        self._arrivals: list[tuple[float, float]] = []

    def __enter__(self) -> Self:
        receiver = self.enter_context(signcast.Receiver(self._url, self._avatar))
        source = signcast.Source(self._clip.rig, self._url)
        self.callback(source.close)
        executor = self.enter_context(ThreadPoolExecutor(2))
        for future in (
            executor.submit(self._send_frames, source),
            executor.submit(self._receive_frames, receiver),
        ):
            self.callback(future.result)
        self.callback(self._stop_event.set)
        return self

    def get_arrivals(self, start_time: float, end_time: float) -> Array:
        """Return [frames, 2]: the arrival time and the timestamp of each live frame in the interval."""
        arrivals = np.reshape(self._arrivals[:], (-1, 2))
        return arrivals[(start_time <= arrivals[:, 0]) & (arrivals[:, 0] <= end_time)]

    def _send_frames(self, source: signcast.Source) -> None:
        start_time = time.perf_counter()
        for first_index in count(0, self._window_size):
            if self._stop_event.wait(start_time + first_index / self._fps - time.perf_counter()):
                return
            indices = first_index + np.arange(self._window_size)
            clip_indices = indices % len(self._clip)
            source.send(
                indices / self._fps, self._clip.rotations[clip_indices], self._clip.root[clip_indices]
            )

    def _receive_frames(self, receiver: signcast.Receiver) -> None:
        while not self._stop_event.is_set():
            with suppress(TimeoutError):
                if (frame := receiver.receive(_RECEIVE_TIMEOUT_SECONDS)).state in ("live", "resuming"):
                    self._arrivals.append((time.perf_counter(), frame.time))


def fetch_health(port: int) -> str:
    """Return the outcome of a request for `/healthz`."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{LOOPBACK}:{port}/healthz", timeout=_HEALTH_TIMEOUT_SECONDS):
            return "ok"
    except urllib.error.HTTPError as error:
        with error:
            return f"HTTP {error.code}"
    except OSError:
        return "no response"


def measure_gaps(options: ServerOptions, name: str, burst_size: int) -> None:
    """Print each probe stream's longest gap and lowest frame rate during the disturbance `name`."""
    vmc_arguments = [f"--vmc-in=0,stream={get_stream_name(index)}" for index in range(VMC_SENDER_COUNT)]
    with run_pinned_server(options, *vmc_arguments) as server, ExitStack() as stack:
        # Busy loops inherit their parent's priority, and must compete with the server as equals.
        initializer = None if name == "busy" else lower_priority
        executor = stack.enter_context(
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer)
        )
        executor.submit(get_stream_name, 0).result()  # Start the process before anything is timed.
        probes = {
            label: stack.enter_context(ProbeStream(server.port, index, window_size))
            for index, (label, window_size) in enumerate(_WINDOW_SIZES.items())
        }
        time.sleep(PROTECTED_AGE_SECONDS)
        scenario = Scenario(server.process.pid, server.port, server.osc_ports, burst_size)
        with (
            sample_periodically(partial(fetch_health, server.port), _HEALTH_SAMPLE_SECONDS) as health_samples,
            sample_periodically(time.perf_counter, _CLOCK_SAMPLE_SECONDS) as clock_samples,
        ):
            outcome = executor.submit(DISTURBANCES[name], scenario).result()
            time.sleep(1)  # Closing the disturbance's connections is part of it.
        start_time, end_time = clock_samples[0], clock_samples[-1]
        print(f"{name}: {outcome}")
        for label, probe in probes.items():
            arrival_times = probe.get_arrivals(start_time, end_time)[:, 0]
            gap_ms = np.diff([start_time, *arrival_times, end_time]).max() * 1000
            min_fps = np.histogram(arrival_times, np.arange(start_time, end_time))[0].min()
            print(f"  {label:24}longest gap {gap_ms:7.1f} ms, {min_fps} frames in the worst second")
        evicted_count = MetricsPoller(server.target).fetch_metrics()["signcast_streams_turned_away_total"]
        health = ", ".join(f"{status} x {total}" for status, total in Counter(health_samples).items())
        pause_ms = (np.diff(clock_samples).max() - _CLOCK_SAMPLE_SECONDS) * 1000
        print(f"  streams evicted: {evicted_count:.0f}; /healthz: {health}")
        print(f"  longest pause in the benchmark process: {pause_ms:.1f} ms", flush=True)


def measure_resampling(options: ServerOptions) -> None:
    """Print the fraction of uneven output steps for sources that are faster than the output."""
    with run_pinned_server(options) as server:
        for index, fps in enumerate(_FAST_SOURCE_RATES):
            with ProbeStream(server.port, index, fps=fps) as probe:
                start_time = time.perf_counter() + 1
                time.sleep(1 + _RESAMPLING_SECONDS)
                steps = np.diff(probe.get_arrivals(start_time, time.perf_counter()), axis=0)
            errors = np.abs(steps * FPS - 1)
            by_arrival, by_timestamp = (errors > _UNEVEN_STEP_ERROR).mean(axis=0)
            print(
                f"{fps} Hz source: {1 / steps[:, 0].mean():.1f} fps; "
                f"steps over {_UNEVEN_STEP_ERROR:.0%} off: "
                f"{by_timestamp:.1%} by timestamp (worst {errors[:, 1].max():.0%} off), "
                f"{by_arrival:.1%} by arrival"
            )


def main() -> None:
    """Run the cases that the command line names, each on a new server."""
    names = [*DISTURBANCES, _RESAMPLING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=names, default=names, help="default: all")
    parser.add_argument("--burst", type=int, default=300, metavar="N", help="streams (default: %(default)s)")
    add_server_arguments(parser)
    arguments = parser.parse_args()
    options = ServerOptions(arguments.backend, arguments.checkout)
    for name in arguments.cases:
        if name == _RESAMPLING:
            measure_resampling(options)
        else:
            measure_gaps(options, name, arguments.burst)


if __name__ == "__main__":
    main()
