"""Loads and faults for `benchmarks.isolation`. Each is bounded, and returns a description of its outcome."""

import selectors
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import psutil

import signcast
from benchmarks.pinned_server import LOOPBACK, SERVER_CORE
from clients.profiler.polling_websocket import PollingWebSocket
from clients.profiler.senders import STREAM_NAME_LENGTH, OscSender, WebSocketSender
from clients.profiler.workload import FPS, generate_avatar, generate_source_clip
from engines.procedural.bodies import generate_random_rig
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import State

VMC_SENDER_COUNT = OSC_SENDER_COUNT = 20
PROTECTED_AGE_SECONDS = 5.5
"""The server does not evict a stream that has played for 5 s."""
_VIEWER_COUNT, _BUSY_STREAM_COUNT, _BUSY_PROCESS_COUNT, _SKIN_COUNT = 200, 6, 6, 5
_PLAY_SECONDS, _REST_SECONDS, _HELLO_TIMEOUT_SECONDS = 4, 1.5, 15
_MIN_SERVED_FRAMES = 0.8 * FPS
_SKIN_ROWS, _SKIN_COLUMNS = 200, 250  # Of each of two ellipsoids, which makes 100,000 vertices.
_BUSY_LOOP = "import time\nend = time.monotonic() + 30\nwhile time.monotonic() < end: pass"


class Scenario(NamedTuple):
    """The server to disturb. `osc_ports[1 + n]` feeds VMC to the stream `get_stream_name(n)`."""

    pid: int
    port: int
    osc_ports: list[int]
    burst_size: int

    def get_url(self, stream_index: int) -> str:
        """Return the WebSocket URL of stream `stream_index`."""
        return f"ws://{LOOPBACK}:{self.port}/streams/{get_stream_name(stream_index)}"


def get_stream_name(stream_index: int) -> str:
    """Return a name that `OscSender` accepts."""
    return str(stream_index).zfill(STREAM_NAME_LENGTH)


class ClientGroup(ExitStack):
    """Sources and receivers that tolerate being rejected or evicted."""

    def __init__(self) -> None:
        super().__init__()
        self.senders: list[Callable[[int], object]] = []
        """Each is called with the frame's index."""
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._frame_index = self._receiver_count = self._rejected_count = self._evicted_count = 0
        self._live_frame_counts: Counter[PollingWebSocket] = Counter()

    def add_receiver(self, url: str, **hello_fields: Any) -> None:
        """Connect a receiver to `url`, or count its rejection."""
        self._receiver_count += 1
        with self._count_rejection():
            self._register_connection(PollingWebSocket(url, messages.ReceiverHello(1, **hello_fields), self))

    def add_stream(self, url: str, stream_index: int) -> None:
        """Connect a source and a receiver that have distinct rigs."""
        self._receiver_count += 1
        hello = messages.ReceiverHello(1, skeleton=messages.to_skeleton(generate_avatar(stream_index)))
        with self._count_rejection():
            self._register_connection(PollingWebSocket(url, hello, self))
            self._register_connection((sender := WebSocketSender(url, None, stream_index, self)).connection)
            self.senders.append(sender.send_frame)

    def play_frames(self, seconds: float) -> str:
        """Send frames for `seconds`, spread evenly over the senders, and describe what was received."""
        start_time, frame_count = time.perf_counter(), round(seconds * FPS)
        for step in range(frame_count):
            if step == frame_count - FPS:
                self._live_frame_counts.clear()
            for position, send_frame in enumerate(self.senders):
                due_time = start_time + (step + position / len(self.senders)) / FPS
                if (delay := due_time - time.perf_counter()) > 0:
                    time.sleep(delay)
                with suppress(OSError, signcast.StreamError):
                    send_frame(self._frame_index)
            self._frame_index += 1
            self._receive_frames()
        served_count = sum(count >= _MIN_SERVED_FRAMES for count in self._live_frame_counts.values())
        return (
            f"{self._rejected_count} of {self._receiver_count} rejected, {self._evicted_count} connections "
            f"evicted, {served_count} served in the last second"
        )

    @contextmanager
    def _count_rejection(self) -> Iterator[None]:
        try:
            yield
        except signcast.StreamError:
            self._rejected_count += 1
        self._receive_frames()  # Answers pings.

    def _register_connection(self, connection: PollingWebSocket) -> None:
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)

    def _receive_frames(self) -> None:
        for key, _ in self._selector.select(0) if self._selector.get_map() else ():
            connection = key.data
            try:
                states = [wire.decode_output_header(payload)[0] for payload in connection.receive()]
                self._live_frame_counts[connection] += states.count(State.LIVE)
            except OSError, signcast.StreamError:
                connection.is_evicted = True
            if connection.is_evicted:
                self._evicted_count += 1
                self._selector.unregister(key.fileobj)


def wait_idle(_: Scenario) -> str:
    """Do nothing, which shows the machine's own noise."""
    time.sleep(_PLAY_SECONDS)
    return "no disturbance"


def add_styled_viewers(scenario: Scenario) -> str:
    """Join a resting stream with 200 different style strengths, and then play it."""
    with ClientGroup() as group:
        group.add_stream(url := scenario.get_url(0), 0)
        group.play_frames(PROTECTED_AGE_SECONDS)
        time.sleep(_REST_SECONDS)
        for index in range(_VIEWER_COUNT):
            group.add_receiver(url, style="emphatic", style_strength=(index + 1) / _VIEWER_COUNT)
        return "one plain receiver and 200 styled: " + group.play_frames(_PLAY_SECONDS)


def occupy_server_core(scenario: Scenario) -> str:
    """Play six new streams while other processes keep the server's core busy."""
    with ClientGroup() as group:
        for index in range(_BUSY_STREAM_COUNT):
            group.add_stream(scenario.get_url(index), index)
        for _ in range(_BUSY_PROCESS_COUNT):
            process = group.enter_context(subprocess.Popen([sys.executable, "-c", _BUSY_LOOP]))
            group.callback(process.kill)
            psutil.Process(process.pid).cpu_affinity([SERVER_CORE])
        return f"beside {_BUSY_PROCESS_COUNT} busy loops: " + group.play_frames(_PLAY_SECONDS)


def send_large_skins(scenario: Scenario) -> str:
    """Send several hellos in sequence, each with a different skin of 100,000 vertices."""
    rigs = [generate_random_rig(np.random.default_rng(seed)) for seed in range(_SKIN_COUNT)]
    hellos = [
        messages.ReceiverHello(1, skeleton=messages.to_skeleton(rig), skin=_build_skin(rig)) for rig in rigs
    ]
    return "; ".join(_time_hello(scenario.get_url(0), hello) for hello in hellos)


def start_udp_senders(scenario: Scenario) -> str:
    """Start OSC and VMC senders in the same frame, each with its own rig and a receiver."""
    with ClientGroup() as group:
        for index in range(VMC_SENDER_COUNT):
            clip = generate_source_clip(index)
            source = signcast.Source(clip.rig, f"vmc://{LOOPBACK}:{scenario.osc_ports[1 + index]}")
            group.callback(source.close)
            group.senders.append(_bind_source(source, clip))
        osc_senders = [
            OscSender(LOOPBACK, scenario.osc_ports[0], get_stream_name(index), index, group)
            for index in range(VMC_SENDER_COUNT, VMC_SENDER_COUNT + OSC_SENDER_COUNT)
        ]
        for index in range(VMC_SENDER_COUNT + OSC_SENDER_COUNT):
            group.add_receiver(scenario.get_url(index))
        for sender in osc_senders:
            sender.send_skeleton()
            group.senders.append(sender.send_frame)
        return group.play_frames(_PLAY_SECONDS)


def freeze_workers(scenario: Scenario) -> str:
    """Suspend the server's child processes, and send a hello that needs one. Resume them afterwards."""
    children = psutil.Process(scenario.pid).children(recursive=True)
    try:
        _apply_to_processes(psutil.Process.suspend, children)
        hello = messages.ReceiverHello(1, skeleton=messages.to_skeleton(generate_avatar(0)))
        outcome = _time_hello(scenario.get_url(0), hello)
        time.sleep(_REST_SECONDS)
        return outcome
    finally:
        _apply_to_processes(psutil.Process.resume, children)


def start_stream_burst(scenario: Scenario) -> str:
    """Connect `burst_size` streams, and start them all in the same frame."""
    with ClientGroup() as group:
        for index in range(scenario.burst_size):
            group.add_stream(scenario.get_url(index), index)
        return group.play_frames(_PLAY_SECONDS)


def _apply_to_processes(action: Callable[[psutil.Process], None], processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # The server may have replaced it.
            action(process)


def _bind_source(source: signcast.Source, clip: signcast.Clip) -> Callable[[int], object]:
    return lambda index: source.send(index / FPS, clip.rotations[index % len(clip)], clip.root[0])


def _time_hello(url: str, hello: messages.Hello) -> str:
    start_time, outcome = time.perf_counter(), "accepted"
    with ExitStack() as stack:
        try:
            PollingWebSocket(url, hello, stack, _HELLO_TIMEOUT_SECONDS)
        except (OSError, signcast.StreamError) as error:
            outcome = f"failed ({error})"
    return f"hello {outcome} after {time.perf_counter() - start_time:.1f} s"


def _build_skin(rig: signcast.Rig) -> messages.SkinMessage:
    """Return ellipsoids for the head and the torso of `rig`, which is in metres with Y up."""
    polar, azimuth = np.meshgrid(
        np.linspace(0, np.pi, _SKIN_ROWS), np.linspace(0, 2 * np.pi, _SKIN_COLUMNS), indexing="ij"
    )
    sphere = np.stack([np.sin(polar) * np.sin(azimuth), np.cos(polar), np.sin(polar) * np.cos(azimuth)], -1)
    grid = np.arange(polar.size).reshape(polar.shape)
    corners = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], -1)
    triangles = corners[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    head, chest = rig.bones["head"], rig.bones["chest"]
    vertices = [
        rig.rest_positions[head] + (0, 0.08, 0.02) + sphere * (0.08, 0.12, 0.1),
        rig.rest_positions[chest] + sphere * (0.17, 0.33, 0.12),
    ]
    return messages.SkinMessage(
        np.reshape(vertices, (-1, 3)).round(4).tolist(),
        [(a, b, c) for a, b, c in np.vstack([triangles, triangles + grid.size]).tolist()],
        [[head]] * grid.size + [[chest]] * grid.size,
        [[1.0]] * 2 * grid.size,
    )
