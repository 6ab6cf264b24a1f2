"""Drives streams on a fixed schedule, and records when each frame is sent and received."""

import math
import secrets
import selectors
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from urllib.parse import urlsplit

import numpy as np
from msgspec.structs import replace

from clients.profiler.frame_times import FrameTimes, get_output_fps, match_frames
from clients.profiler.polling_websocket import TIMEOUT_SECONDS, PollingWebSocket
from clients.profiler.senders import STREAM_NAME_LENGTH, OscSender, WebSocketSender
from clients.profiler.workload import DEFAULT_WORKLOAD, Workload
from engines.common.types import Array
from realtime.protocols import websocket as wire
from realtime.protocols.types import State, StreamError

_START_DELAY_SECONDS = 0.01
_DRAIN_SECONDS = 0.1  # After the last frame is due. Less than the server's stall timeout.
_TRAILING_SECONDS = 0.05  # Sent after the measured frames, which may be interpolated from later ones.
_SELECT_MARGIN_SECONDS = 0.002  # A selector rounds its timeout up to a millisecond.
_SLEEP_SECONDS = 0.00005
# Times are stored in segments, since reallocating those of a long run would delay its frames.
SEGMENT_SECONDS = 10
_MAX_SEND_BURST = 16  # When behind schedule, read the sockets after this many frames.
_LIVE_STATES = (State.LIVE, State.RESUMING)
_PRIMING_FRAME_INDEX = 10**8  # So far ahead that the server resets its timeline when the run starts.


@dataclass(frozen=True)
class LoadTarget:
    """A server, and the options of each stream that is sent to it."""

    url: str
    """ws://HOST:PORT or wss://HOST:PORT"""
    token: str | None = None
    osc_port: int | None = None
    """If given, frames are sent to this port over OSC, and still received over WebSocket."""
    receivers_per_stream: int = 1
    style: str | None = None
    workload: Workload = DEFAULT_WORKLOAD


class LoadGenerator:
    """`stream_count` streams to `target`, each with its own clock phase. `stack` closes the sockets."""

    def __init__(self, target: LoadTarget, stream_count: int, stack: ExitStack) -> None:
        self._target, self._stack = target, stack
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._senders: list[WebSocketSender | OscSender] = []
        self._arrivals: list[array[float]] = []
        """For each receiver, the timestamp and then the arrival time of each frame."""
        self.output_fps = 0.0
        prefix = f"profile-{secrets.token_hex(3)}-"
        for index in range(stream_count):
            self._connect_stream(prefix + str(index).zfill(STREAM_NAME_LENGTH - len(prefix)), index)
            self._poll(0)  # Answers pings, however long the set-up takes.
        for index, sender in enumerate(self._senders):
            if isinstance(sender, OscSender):
                self._prime_sender(sender, index * target.receivers_per_stream)

    def run(
        self, warm_up_seconds: float, seconds: float, on_segment: Callable[[Array], None] | None = None
    ) -> FrameTimes:
        """Send frames on each stream, and return the times of `seconds` of output after `warm_up_seconds`.

        Every `SEGMENT_SECONDS`, `on_segment` gets the seconds from timestamp to arrival of each new frame.
        """
        stream_count, get_time, workload = len(self._senders), time.perf_counter, self._target.workload
        first_index, frame_count = (round(value * self.output_fps) for value in (warm_up_seconds, seconds))
        expected = (first_index + np.arange(max(frame_count, 1))) / self.output_fps
        frame_indices = range(
            0, math.ceil((expected[-1] + _TRAILING_SECONDS) * workload.fps) + 1, workload.stride
        )
        message_interval, rng = workload.stride / workload.fps, np.random.default_rng(stream_count)
        phases = rng.uniform(0, message_interval, stream_count) + get_time() + _START_DELAY_SECONDS
        order = phases.argsort()  # Independent of the order of connection.
        schedule = [(self._senders[index].send_frame, float(phases[index])) for index in order]
        send_delays, burst_length = array("d"), 0
        delay_segments: list[array[float]] = []
        arrival_segments: list[list[array[float]]] = []
        for frame_index in frame_indices:
            timestamp = frame_index / workload.fps
            if timestamp >= SEGMENT_SECONDS * (len(delay_segments) + 1):
                delay_segments.append(send_delays)
                arrival_segments.append(self._arrivals)
                send_delays, self._arrivals = array("d"), [array("d") for _ in self._arrivals]
                if on_segment:
                    on_segment(self._compute_latencies(arrival_segments[-1], phases))
            for send_frame, phase in schedule:
                burst_length += 1
                if (due := phase + timestamp) > get_time() or burst_length > _MAX_SEND_BURST:
                    self._receive_until(due)
                    burst_length = 0
                send_delays.append(get_time() - due)
                send_frame(frame_index)
        self._receive_until(get_time() + message_interval + _DRAIN_SECONDS)
        delays = np.concatenate([*delay_segments, send_delays]).reshape(-1, stream_count).T[order.argsort()]
        times = np.empty((len(FrameTimes._fields), len(self._arrivals), len(expected)))
        for row, segments in enumerate(zip(*arrival_segments, self._arrivals, strict=True)):
            stream = row // self._target.receivers_per_stream
            arrivals = np.concatenate(segments).reshape(-1, 2) - [0, phases[stream]]
            arrivals = arrivals[arrivals[:, 0] < _PRIMING_FRAME_INDEX / workload.fps / 2]
            times[:, row] = match_frames(workload, self.output_fps, expected, arrivals, delays[stream])
            times[:, row] += phases[stream]
        return FrameTimes(*times)

    def _compute_latencies(self, arrivals: list[array[float]], phases: Array) -> Array:
        timestamps, received = np.frombuffer(b"".join(arrivals)).reshape(-1, 2).T
        frame_counts = [len(values) // 2 for values in arrivals]
        return received - timestamps - phases.repeat(self._target.receivers_per_stream).repeat(frame_counts)

    def _connect_stream(self, name: str, index: int) -> None:
        target, url, workload = self._target, f"{self._target.url}/streams/{name}", self._target.workload
        hello = replace(workload.build_receiver_hello(index), token=target.token, style=target.style)
        for _ in range(target.receivers_per_stream):
            self._register(connection := PollingWebSocket(url, hello, self._stack), len(self._arrivals))
            self._arrivals.append(array("d"))
            self.output_fps = get_output_fps(workload, connection.server_fps)
        if target.osc_port is None:
            self._senders.append(sender := WebSocketSender(url, target.token, index, self._stack, workload))
            self._register(sender.connection, -1)
        else:
            host = urlsplit(url).hostname or ""
            self._senders.append(OscSender(host, target.osc_port, name, index, self._stack, workload))

    def _register(self, connection: PollingWebSocket, row: int) -> None:
        self._selector.register(connection.socket, selectors.EVENT_READ, (connection, row))

    def _prime_sender(self, sender: OscSender, row: int) -> None:
        """Send frames until receiver `row` gets one. OSC has no `ready`, and set-up is not under test."""
        sender.send_skeleton()
        workload, deadline = self._target.workload, time.perf_counter() + TIMEOUT_SECONDS
        for frame_index in count(_PRIMING_FRAME_INDEX, workload.stride):
            if self._arrivals[row]:
                return
            if time.perf_counter() > deadline:
                raise StreamError(
                    f"no frame sent to OSC port {self._target.osc_port} returned in {TIMEOUT_SECONDS} s"
                )
            sender.send_frame(frame_index)
            self._receive_until(time.perf_counter() + workload.stride / workload.fps)

    def _receive_until(self, deadline: float) -> None:
        """Read the sockets at least once, and until `perf_counter` reaches `deadline`."""
        while True:
            has_read = self._poll(deadline - time.perf_counter() - _SELECT_MARGIN_SECONDS)
            if time.perf_counter() >= deadline:
                return
            if not has_read:
                time.sleep(_SLEEP_SECONDS)

    def _poll(self, timeout: float) -> bool:
        """Record the frames that arrive within `timeout` seconds. Return whether any socket was readable."""
        events = self._selector.select(timeout)
        for key, _ in events:
            connection, row = key.data
            for payload in connection.receive():
                state, timestamp = wire.decode_output_header(payload)
                if state in _LIVE_STATES:
                    self._arrivals[row].extend((timestamp, time.perf_counter()))
            if connection.is_evicted:  # Its remaining frames count as dropped.
                self._selector.unregister(connection.socket)
        return bool(events)


@contextmanager
def connect_streams(target: LoadTarget, stream_count: int) -> Iterator[LoadGenerator]:
    """Yield a generator with `stream_count` streams connected. Socket errors become StreamError."""
    try:
        with ExitStack() as stack:
            yield LoadGenerator(target, stream_count, stack)
    except OSError as error:
        raise StreamError(f"{target.url}: {error.strerror or error}") from None
