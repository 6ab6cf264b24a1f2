"""Runs a server on one core and the benchmark on another. Linux and Windows support the pinning."""

import argparse
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from clients.profiler.load_generator import LoadTarget
from clients.profiler.profile import Profile
from clients.profiler.server_process import run_server_process
from realtime.runtime.worker_priority import set_scheduling_policy

LOOPBACK = "127.0.0.1"
SERVER_CORE, CLIENT_CORE = 0, 1


class ServerOptions(NamedTuple):
    """Which server to run: a backend's name, and a checkout's directory. None selects the default."""

    backend: str | None = None
    checkout: Path | None = None


class PinnedServer(NamedTuple):
    """A running server, with `osc_ports[0]` for the stream `default`."""

    process: psutil.Process
    port: int
    osc_ports: list[int]

    @property
    def target(self) -> LoadTarget:
        """Plain streams over WebSocket."""
        return LoadTarget(f"ws://{LOOPBACK}:{self.port}")

    def measure_memory_mb(self) -> float:
        """Return the resident memory of the server and its child processes, counting shared pages in each."""
        total_bytes = self.process.memory_info().rss
        for child in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # An idle worker may exit.
                total_bytes += child.memory_info().rss
        return total_bytes / 1e6


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the fields of `ServerOptions` to `parser`."""
    parser.add_argument("--backend", metavar="NAME", help="the server's backend")
    parser.add_argument("--checkout", type=Path, metavar="DIRECTORY", help="run another checkout's server")


@contextmanager
def run_pinned_server(options: ServerOptions, *arguments: object) -> Iterator[PinnedServer]:
    """Yield a server that shares `SERVER_CORE` with its workers, and move this process to `CLIENT_CORE`."""
    arguments = ("--vmc-in", 0, *(("--backend", options.backend) if options.backend else ()), *arguments)
    current_process = psutil.Process()
    current_process.cpu_affinity([SERVER_CORE])
    with run_server_process(*arguments, working_directory=options.checkout) as server:
        current_process.cpu_affinity([CLIENT_CORE])
        yield PinnedServer(psutil.Process(server.process.pid), server.port, server.osc_ports)


@contextmanager
def sample_periodically[Sample](measure: Callable[[], Sample], seconds: float) -> Iterator[list[Sample]]:
    """Yield a list, to which a thread appends `measure()` at once and then every `seconds`."""
    samples, stop_event = [measure()], threading.Event()

    def collect_samples() -> None:
        while not stop_event.wait(seconds):
            samples.append(measure())

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(collect_samples)
        try:
            yield samples
        finally:
            stop_event.set()
        future.result()


def lower_priority() -> None:
    """Give this process the lowest priority, so that it does not delay the measuring process."""
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
    set_scheduling_policy(os.getpid(), is_idle=True)


def format_summary(profile: Profile) -> str:
    """Return the main figures of `profile` on one line, and the generator's warning if there is one."""
    figures = profile.compute_figures()
    summary = "{on_time_fraction:.2%} on time, p50 {p50} ms, p99 {p99}, worst {worst}, {cpu_percent}% CPU"
    warning = profile.generator_warning
    return summary.format(**figures, **figures["latency_ms"]) + (f"\n  WARNING: {warning}" if warning else "")
