"""Reads a server's `/metrics` and `/timings` while it is under load."""

import json
import struct
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from clients.profiler.load_generator import LoadTarget
from clients.profiler.polling_websocket import TIMEOUT_SECONDS
from engines.common.types import Array
from realtime.protocols.types import StreamError
from realtime.runtime.metrics import TIMING_COLUMNS

_POLL_SECONDS = 0.25
_TIMING_COUNT = struct.Struct("<Q")


def parse_metrics(text: str) -> dict[str, float]:
    """Return the unlabelled samples of `text`, which is in the Prometheus text format, by name."""
    families = text_string_to_metric_families(text)
    return {
        sample.name: sample.value for family in families for sample in family.samples if not sample.labels
    }


@dataclass(frozen=True)
class ServerUsage:
    """What the server did in `elapsed_seconds`, on all of its streams."""

    timings: Array
    """[frames, TIMING_COLUMNS]"""
    elapsed_seconds: float
    cpu_seconds: float
    retargeted_frame_count: int
    memory_bytes: float
    """Resident at the end, without worker processes."""

    def get_column(self, name: str) -> Array:
        """Return the column [frames] of `timings` that `TIMING_COLUMNS` calls `name`."""
        return self.timings[:, TIMING_COLUMNS.index(name)]


class MetricsPoller:
    """Polls the server of `target` from a thread, between `start` and `stop`."""

    def __init__(self, target: LoadTarget) -> None:
        self._base_url = target.url.replace("ws", "http", 1)
        self._headers = {"Authorization": f"Bearer {target.token}"} if target.token else {}
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._stop_event = threading.Event()

    def start(self, delay_seconds: float) -> None:
        """Begin measuring after `delay_seconds`."""
        executor = ThreadPoolExecutor(1)
        self._usage = executor.submit(self._poll, delay_seconds)
        executor.shutdown(wait=False)

    def stop(self) -> ServerUsage:
        """Return the measurements, or raise StreamError if a request failed."""
        self._stop_event.set()
        return self._usage.result()

    def fetch_metrics(self) -> dict[str, float]:
        """Return the unlabelled samples at `/metrics`, by name."""
        return parse_metrics(self._fetch("/metrics").decode())

    def fetch_backend_name(self) -> str:
        """Return the backend that `/healthz` names, whether or not the server is healthy."""
        return str(json.loads(self._fetch("/healthz", HTTPStatus.SERVICE_UNAVAILABLE))["backend"])

    def _poll(self, delay_seconds: float) -> ServerUsage:
        self._stop_event.wait(delay_seconds)
        response, chunks, is_stopped = self._fetch("/timings"), [], False
        # Parsed after the run, since parsing holds the GIL and would delay the load generator.
        start_time, initial_text = time.perf_counter(), self._fetch("/metrics").decode()
        while not is_stopped:
            is_stopped = self._stop_event.wait(_POLL_SECONDS)
            response = self._fetch(f"/timings?since={_TIMING_COUNT.unpack_from(response)[0]}")
            chunks.append(np.frombuffer(response, "<f8", offset=_TIMING_COUNT.size))
        final_text, elapsed_seconds = self._fetch("/metrics").decode(), time.perf_counter() - start_time
        before, after = parse_metrics(initial_text), parse_metrics(final_text)
        cpu_seconds, frame_count = (
            after[name] - before[name]
            for name in ("process_cpu_seconds_total", "signcast_frames_retargeted_total")
        )
        return ServerUsage(
            np.concatenate(chunks).reshape(-1, len(TIMING_COLUMNS)),
            elapsed_seconds,
            cpu_seconds,
            int(frame_count),
            after["process_resident_memory_bytes"],
        )

    def _fetch(self, path: str, accepted_error: HTTPStatus | None = None) -> bytes:
        request = urllib.request.Request(self._base_url + path, headers=self._headers)
        try:
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                return response.read()
        except OSError as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == accepted_error:
                with error:
                    return error.read()
            raise StreamError(f"{self._base_url}{path}: {error}") from None
