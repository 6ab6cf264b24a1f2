"""Measures how many streams one core serves at 99% on time, beside placo. Needs the `bench` extra."""

import argparse
import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.ik_problem import FRAME_COUNT, build_problem
from benchmarks.pinned_server import (
    ServerOptions,
    add_server_arguments,
    format_summary,
    run_pinned_server,
    sample_periodically,
)
from benchmarks.placo_peer import PlacoSolver
from benchmarks.timing import measure_median_ms
from clients.profiler.metrics_poller import ServerUsage
from clients.profiler.profile import (
    MIN_ON_TIME_FRACTION,
    ON_TIME_MS,
    SEARCH_TOLERANCE,
    Profile,
    find_capacity,
    measure_profile,
)
from clients.profiler.workload import FPS
from realtime.protocols.types import StreamError

_SEARCH_SECONDS = 3
_MEMORY_SAMPLE_SECONDS = 1


class LoadCase(NamedTuple):
    """A load of `stream_count` streams, which is the initial count if `is_search`."""

    stream_count: int
    is_search: bool = False
    uses_osc: bool = False
    style: str | None = None
    receivers_per_stream: int = 1


CASES = {
    "single": LoadCase(1),
    "light": LoadCase(8),
    "receivers": LoadCase(1, receivers_per_stream=200),
    "websocket": LoadCase(120, is_search=True),
    "osc": LoadCase(100, is_search=True, uses_osc=True),
    "styled": LoadCase(40, is_search=True, style="emphatic"),
}


class CaseResult(NamedTuple):
    """A run and its memory use."""

    profile: Profile
    baseline_mb: float
    """The server process alone, with one stream."""
    total_mb: float
    """The peak of the server and its child processes together, including the streams' set-up."""


def measure_placo_ms() -> float:
    """Return placo's median time for a frame."""
    problem = build_problem()
    solver = PlacoSolver(problem.body)
    return measure_median_ms({"placo": lambda index: solver.step(problem.targets[index])}, 1, FRAME_COUNT)[
        "placo"
    ]


def compute_frame_costs_ms(usage: ServerUsage) -> tuple[float, float]:
    """Return the time for a frame inside the graph, and the rest of the server's CPU time for a frame."""
    _, first_rows = np.unique(usage.get_column("inferred_from"), return_index=True)
    inference_seconds = usage.get_column("inference")[first_rows].sum()  # Each batch counts once.
    scale = 1000 / max(usage.retargeted_frame_count, 1)
    return inference_seconds * scale, (usage.cpu_seconds - inference_seconds) * scale


def run_case(options: ServerOptions, case: LoadCase, stream_count: int, seconds: float) -> CaseResult:
    """Measure `stream_count` streams on a new server, which no earlier overload has affected."""
    with run_pinned_server(options) as server:
        target = replace(
            server.target,
            osc_port=server.osc_ports[0] if case.uses_osc else None,
            receivers_per_stream=case.receivers_per_stream,
            style=case.style,
        )
        # One stream first, so that the baseline includes everything that loads lazily.
        baseline_mb = measure_profile(target, 1, 0).usage.memory_bytes / 1e6
        with sample_periodically(server.measure_memory_mb, _MEMORY_SAMPLE_SECONDS) as samples:
            profile = measure_profile(target, stream_count, seconds)
        return CaseResult(profile, baseline_mb, max(samples))


def search_case(options: ServerOptions, case: LoadCase, seconds: float) -> CaseResult | None:
    """Search with short runs, then lower the count until a run of `seconds` confirms it."""
    log = partial(print, " ", file=sys.stderr, flush=True)
    best = find_capacity(
        lambda count: run_case(options, case, count, _SEARCH_SECONDS).profile,
        case.stream_count,
        ON_TIME_MS,
        log,
    )
    count = best.stream_count if best else 0
    while count:
        try:
            result = run_case(options, case, count, seconds)
            if result.profile.compute_on_time_fraction() >= MIN_ON_TIME_FRACTION:
                return result
            log(f"{count} streams not confirmed: {format_summary(result.profile)}")
        except StreamError as error:
            log(f"{count} streams not confirmed: {error}")
        count = int(count * (1 - SEARCH_TOLERANCE))
    return None


def print_result(name: str, result: CaseResult, placo_streams: float) -> None:
    """Print the figures of case `name`, with its stream count as a multiple of `placo_streams`."""
    profile, count = result.profile, result.profile.stream_count
    graph_ms, overhead_ms = compute_frame_costs_ms(profile.usage)
    print(f"{name}: {count} streams, {count / placo_streams:.2f} x placo's; {format_summary(profile)}")
    print(f"  ms a frame: {graph_ms:.4f} in the graph, {overhead_ms:.4f} of CPU outside it")
    server_mb = profile.usage.memory_bytes / 1e6
    per_stream = f", {(server_mb - result.baseline_mb) / (count - 1):.2f} a stream" if count > 1 else ""
    print(f"  MB: {result.total_mb:.0f} in all, {server_mb:.0f} in the server itself{per_stream}", flush=True)


def main() -> None:
    """Run the cases that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, default=[*CASES], help="default: all")
    parser.add_argument("--streams", type=int, metavar="N", help="run this many streams, with no search")
    parser.add_argument("--start", type=int, metavar="N", help="the search's initial stream count")
    parser.add_argument(
        "--seconds", type=float, default=10, help="duration of each reported run (default: 10)"
    )
    add_server_arguments(parser)
    arguments = parser.parse_args()
    options = ServerOptions(arguments.backend, arguments.checkout)
    placo_ms = measure_placo_ms()
    placo_streams = 1000 / FPS / placo_ms
    print(f"placo: {placo_ms:.3f} ms a frame, or {placo_streams:.1f} streams with no sockets", flush=True)
    for name in arguments.cases:
        case = CASES[name]
        if case.is_search and not arguments.streams:
            case = case._replace(stream_count=arguments.start or case.stream_count)
            result = search_case(options, case, arguments.seconds)
        else:
            result = run_case(options, case, arguments.streams or case.stream_count, arguments.seconds)
        if result:
            print_result(name, result, placo_streams)
        else:
            print(f"{name}: a single stream is late")


if __name__ == "__main__":
    main()
