"""Measures the server's CPU time for an idle frame, and the latency of queueing over HTTP.

python -m benchmarks.idle [STREAMS]
"""

import argparse
import http.client
import json
import time
from contextlib import ExitStack, closing
from statistics import median

import numpy as np

from clients.profiler.metrics_poller import parse_metrics
from clients.profiler.server_process import run_server_process
from engines.common.types import Array
from signcast import Director, Receiver

_SETTLING_SECONDS, _MEASURED_SECONDS, _REQUEST_COUNT = 2, 4, 30
_GLOSSES = ["fs-AB"]


def measure_idle_seconds(port: int, url: str, stream_count: int) -> float:
    """Return the server's CPU seconds for a frame, with `stream_count` idle streams at `url` + index."""

    def read_counters() -> Array:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            metrics = parse_metrics(connection.getresponse().read().decode())
        return np.array([metrics["process_cpu_seconds_total"], metrics["signcast_frames_sent_total"]])

    with ExitStack() as stack:
        for index in range(stream_count):
            stack.enter_context(Receiver(f"{url}{index}", idle=True)).receive(30)
        time.sleep(_SETTLING_SECONDS)
        start = read_counters()
        time.sleep(_MEASURED_SECONDS)
        cpu_seconds, frame_count = read_counters() - start
    return cpu_seconds / frame_count


def measure_request_seconds(port: int, url: str) -> dict[str, float]:
    """Return the median seconds until a cached utterance is accepted, by protocol."""

    def post_utterance() -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            body = json.dumps({"glosses": _GLOSSES, "interrupt": True})
            connection.request("POST", "/streams/idle/utterances", body)
            if (status := connection.getresponse().status) != 202:
                raise RuntimeError(f"expected the status 202, not {status}")

    results = {}
    with Director(url) as director:
        requests = {"HTTP": post_utterance, "WebSocket": lambda: director.play(_GLOSSES, interrupt=True)}
        for name, send_request in requests.items():
            durations = []
            for _ in range(_REQUEST_COUNT):
                started = time.perf_counter()
                send_request()
                durations.append(time.perf_counter() - started)
            results[name] = median(durations)
    return results


def main() -> None:
    """Print the cost of an idle frame, and the latency of each protocol."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="?", type=int, default=100)
    stream_count = parser.parse_args().streams
    with run_server_process("--port", 0, "--alphabet", "asl") as server:
        url = f"ws://127.0.0.1:{server.port}/streams/idle"
        seconds = measure_idle_seconds(server.port, url, stream_count)
        print(f"{stream_count} idle streams: {seconds * 1000:.3f} ms of CPU time a frame")
        for name, seconds in measure_request_seconds(server.port, url).items():
            print(f"Queueing over {name}: {seconds * 1000:.1f} ms")


if __name__ == "__main__":
    main()
