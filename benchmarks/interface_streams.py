"""The cases of `benchmarks.interfaces` that use a server. Each run has a new stream."""

import http.client
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from websockets.sync.client import connect

import signcast
from benchmarks.interface_files import SIGNCAST_COMMAND, run_command
from benchmarks.interface_inputs import FPS, LANDMARK_FPS, LARGE, Inputs, InterfaceCase, list_glosses
from benchmarks.pinned_server import LOOPBACK
from clients.python.reconnection import sleep_until
from clients.python.recorder import record_stream
from realtime.protocols import osc
from realtime.protocols import websocket as wire
from realtime.protocols.messages import Play

_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.05
_MIN_RECEIVED_FRACTION = 0.25  # A tracker's first frames only measure the signer.


class StreamCases:
    """Cases for a server on `port`, with the files of `Inputs`; `osc_port` feeds `Inputs.name`."""

    def __init__(self, port: int, osc_port: int) -> None:
        self._port, self._osc_port = port, osc_port

    def generate_cases(self, inputs: Inputs) -> Iterator[InterfaceCase]:
        """Yield the cases on `inputs`."""
        yield from self._generate_live_cases(inputs)
        yield from self._generate_queue_cases(inputs)

    def _generate_live_cases(self, inputs: Inputs) -> Iterator[InterfaceCase]:
        seconds, frames = inputs.size.live_seconds, inputs.encode_landmarks()
        clip, face_clip = inputs.build_clip(seconds), inputs.build_clip(seconds, has_face=True)
        signcast.save(clip, path := inputs.directory / "live.bvh")
        for feature, interface, send, style in (
            ("Track landmarks", "WebSocket", partial(self._send_landmarks, frames), None),
            ("Track landmarks", "Command line (relay)", partial(self._relay_landmarks, frames), None),
            ("Stream", "WebSocket", partial(self._send_clip, clip, "ws"), None),
            ("Stream", "WebSocket (JSON)", partial(self._send_clip, clip, "ws", binary=False), None),
            ("Stream", "OSC", partial(self._send_clip, clip, "osc"), None),
            ("Stream", "OSC (VMC)", partial(self._send_clip, clip, "vmc"), None),
            (
                "Stream",
                "Command line",
                lambda name: run_command("send", path, self._format_url_option(name)),
                None,
            ),
            ("Stream, with a face", "WebSocket", partial(self._send_clip, face_clip, "ws"), None),
            ("Stream, with a face", "OSC", partial(self._send_clip, face_clip, "osc"), None),
            ("Stream, with a style", "WebSocket", partial(self._send_clip, clip, "ws"), "calm"),
        ):
            name = inputs.name if "VMC" in interface else None  # In VMC, the port selects the stream.
            operation = partial(self._receive_stream, send, seconds, style, name)
            yield InterfaceCase(feature, interface, f"{seconds} s", operation, is_real_time=True)
        for interface, record in (("Python", self._record_in_python), ("Command line", self._run_recorder)):
            operation = partial(self._record_stream, record, inputs.directory, seconds)
            yield InterfaceCase("Record", interface, f"{seconds} s", operation, is_real_time=True)

    def _generate_queue_cases(self, inputs: Inputs) -> Iterator[InterfaceCase]:
        size = inputs.size
        for feature, label, glosses in (
            ("Queue glosses", f"{size.gloss_count} signs", list_glosses(size.gloss_count)),
            ("Queue fingerspelling", f"{size.letter_count} letters", inputs.spelled_glosses),
        ):
            for interface, queue in (
                ("WebSocket", self._queue_over_websocket),
                ("OSC", self._queue_over_osc),
                ("HTTP", self._queue_over_http),
                ("Command line", self._run_play),
            ):
                yield InterfaceCase(
                    feature, interface, label, partial(self._queue_and_cancel, queue, glosses)
                )
        clip, label = inputs.build_clip(size.queued_seconds), f"{size.queued_seconds} s"
        for interface, queue in (("WebSocket", self._queue_over_websocket), ("HTTP", self._queue_over_http)):
            yield InterfaceCase(
                "Queue a clip", interface, label, partial(self._queue_and_cancel, queue, clip)
            )
        yield InterfaceCase(
            "Download an avatar",
            "HTTP",
            f"{inputs.avatar_path.stat().st_size / 1e6:.1f} MB",
            partial(self._send_request, "GET", f"/avatars/{inputs.name}"),
        )

    def _get_url(self, name: str, scheme: str = "ws") -> str:
        return f"{scheme}://{LOOPBACK}:{self._port if scheme == 'ws' else self._osc_port}/streams/{name}"

    def _format_url_option(self, name: str) -> str:
        return f"--url={self._get_url(name)}"

    def _receive_stream(
        self, send: Callable[[str], object], seconds: int, style: str | None, name: str | None
    ) -> None:
        """Call `send` with `name` or a new stream's, and check that `seconds` of frames arrive."""
        name, live_count = name or uuid4().hex, 0
        with signcast.Receiver(self._get_url(name), style=style) as receiver, ThreadPoolExecutor(1) as pool:
            future = pool.submit(send, name)
            while not future.done():
                with suppress(TimeoutError):
                    live_count += receiver.receive(_POLL_SECONDS).state == "live"
            future.result()
        if live_count < _MIN_RECEIVED_FRACTION * seconds * FPS:
            raise RuntimeError(f"received {live_count} live frames of a {seconds} s stream")

    def _send_clip(self, clip: signcast.Clip, scheme: str, name: str, binary: bool = True) -> None:
        with signcast.Source(
            clip.rig, self._get_url(name, scheme), face=[*clip.face], binary=binary
        ) as source:
            source.play(clip)

    def _send_landmarks(self, frames: list[bytes], name: str) -> None:
        with connect(self._get_url(name), proxy=None) as websocket:
            websocket.send('{"type": "source", "version": 1, "landmarks": true}')
            websocket.recv(_TIMEOUT_SECONDS)
            _send_in_real_time(frames, lambda frame: websocket.send(frame, text=True))

    def _relay_landmarks(self, frames: list[bytes], name: str) -> None:
        command = [*SIGNCAST_COMMAND, "relay", "landmarks,port=0", self._format_url_option(name)]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as relay,
            socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
        ):
            try:
                assert relay.stdout
                address = LOOPBACK, int(relay.stdout.readline().split()[-1])
                _send_in_real_time(frames, lambda frame: sender.sendto(frame, address))
            finally:
                relay.terminate()

    def _record_stream(self, record: Callable[[str, Path, int], None], directory: Path, seconds: int) -> None:
        """Call `record` while a queue plays, which unlike a live source costs this process nothing."""
        path = directory / f"{(name := uuid4().hex)}.signcast"
        with self._cancel_on_exit(name):
            self._queue_over_http(list_glosses(LARGE.gloss_count), name)
            record(name, path, seconds)
        if (frame_count := len(signcast.load(path))) != seconds * FPS:
            raise RuntimeError(f"{path} has {frame_count} frames; expected {seconds * FPS}")

    def _record_in_python(self, name: str, path: Path, seconds: int) -> None:
        record_stream(self._get_url(name), None, path, seconds, lambda _path: None)

    def _run_recorder(self, name: str, path: Path, seconds: int) -> None:
        run_command("record", "-o", path, "--seconds", seconds, self._format_url_option(name))

    @contextmanager
    def _cancel_on_exit(self, name: str) -> Iterator[None]:
        yield
        self._send_request("DELETE", f"/streams/{name}/utterances")

    def _queue_and_cancel[Signs](self, queue: Callable[[Signs, str], None], signs: Signs) -> None:
        with self._cancel_on_exit(name := uuid4().hex):
            queue(signs, name)

    def _queue_over_websocket(self, signs: list[str] | signcast.Clip, name: str) -> None:
        rig = signs.rig if isinstance(signs, signcast.Clip) else None
        with signcast.Director(self._get_url(name), rig) as director:
            director.play(signs)

    def _queue_over_http(self, signs: list[str] | signcast.Clip, name: str) -> None:
        if isinstance(signs, signcast.Clip):
            request = Play("1", frames=wire.to_json_frames(signs))
        else:
            request = Play("1", glosses=tuple(signs))
        self._send_request("POST", f"/streams/{name}/utterances", wire.encode_message(request))

    def _queue_over_osc(self, glosses: list[str], name: str) -> None:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.settimeout(_TIMEOUT_SECONDS)
            message = osc.build_message("/signcast/1/play", "ss" + "s" * len(glosses), name, "1", *glosses)
            sender.sendto(message, (LOOPBACK, self._osc_port))
            if b"queued" not in (reply := sender.recv(2048)):
                raise RuntimeError(f"expected the event 'queued', not {reply!r}")

    def _run_play(self, glosses: list[str], name: str) -> None:
        run_command("play", *glosses, self._format_url_option(name))

    def _send_request(self, method: str, path: str, body: str | None = None) -> None:
        with closing(http.client.HTTPConnection(LOOPBACK, self._port, _TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            content = response.read()
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise RuntimeError(f"{method} {path} returned {response.status}: {content!r}")


def _send_in_real_time(frames: list[bytes], send_frame: Callable[[bytes], object]) -> None:
    start_time = time.perf_counter()
    for index, frame in enumerate(frames, 1):
        send_frame(frame)
        sleep_until(start_time + index / LANDMARK_FPS)
