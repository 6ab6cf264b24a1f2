"""Sends a stream's source frames, which are encoded beforehand and given their timestamps on sending."""

import struct
from contextlib import ExitStack
from functools import cache

from msgspec.structs import replace

from clients.profiler.polling_websocket import PollingWebSocket
from clients.profiler.workload import DEFAULT_WORKLOAD, Workload
from engines.motion.rig import Rig
from realtime.protocols import messages, osc_windows
from realtime.protocols import websocket as wire
from realtime.protocols.types import Frame
from realtime.transports.vmc_output import osc_socket

STREAM_NAME_LENGTH = 20
_NAME_PLACEHOLDER = "?" * STREAM_NAME_LENGTH
_TIME_PLACEHOLDER = 1234567.890625
_WEBSOCKET_TIME, _OSC_TIME = struct.Struct("<d"), struct.Struct(">d")
_WEBSOCKET_TIME_PLACEHOLDER = _WEBSOCKET_TIME.pack(_TIME_PLACEHOLDER)
_OSC_TIME_PLACEHOLDER = _OSC_TIME.pack(_TIME_PLACEHOLDER)


class WebSocketSender:
    """The source of stream `stream_index` of `workload`, connected to `url`. `stack` closes it."""

    def __init__(
        self,
        url: str,
        token: str | None,
        stream_index: int,
        stack: ExitStack,
        workload: Workload = DEFAULT_WORKLOAD,
    ) -> None:
        signer, self._frames = _sample_frames(workload, stream_index)
        self._workload, self._payloads = workload, _encode_websocket_frames(workload, stream_index)
        face_names = self._frames[0].face.names
        hello = messages.SourceHello(
            messages.VERSION,
            messages.to_skeleton(signer),
            face_names,
            messages.to_skin(signer),
            token,
            signer.face_semantics.export_table(face_names),
        )
        self.connection = PollingWebSocket(url, hello, stack)

    def send_frame(self, frame_index: int) -> None:
        """Send the frame with index `frame_index`, or the window whose new frames start with it."""
        if self._workload.window > 1:
            self.connection.send(wire.encode_frames(_build_window(self._workload, self._frames, frame_index)))  # type: ignore[arg-type]
            return
        payload = self._payloads[frame_index % len(self._payloads)]
        timestamp = _WEBSOCKET_TIME.pack(frame_index / self._workload.fps)
        self.connection.send(payload.replace(_WEBSOCKET_TIME_PLACEHOLDER, timestamp, 1))


class OscSender:
    """The source of stream `stream_index` of `workload`. `name` has `STREAM_NAME_LENGTH` characters."""

    def __init__(
        self,
        host: str,
        port: int,
        name: str,
        stream_index: int,
        stack: ExitStack,
        workload: Workload = DEFAULT_WORKLOAD,
    ) -> None:
        self._socket, self._address = osc_socket(host, port)
        stack.enter_context(self._socket)
        self._name, self._workload, self._frames = name, workload, _sample_frames(workload, stream_index)[1]
        self._skeleton, *self._datagrams = (
            [datagram.replace(_NAME_PLACEHOLDER.encode(), name.encode()) for datagram in datagrams]
            for datagrams in _encode_osc_frames(workload, stream_index)
        )
        self._skeleton_phase = stream_index * 37  # A prime, which spreads the repeats.

    def send_skeleton(self) -> None:
        """Declare the signer's joints."""
        for datagram in self._skeleton:
            self._socket.sendto(datagram, self._address)

    def send_frame(self, frame_index: int) -> None:
        """As `WebSocketSender.send_frame`, and repeat the skeleton each second."""
        workload = self._workload
        if workload.window > 1:
            window = _build_window(workload, self._frames, frame_index)
            datagrams = osc_windows.write_window(self._name, frame_index, window)
        else:
            datagrams = self._datagrams[frame_index % len(self._datagrams)]
        timestamp = _OSC_TIME.pack(frame_index / workload.fps)
        for datagram in datagrams:
            self._socket.sendto(datagram.replace(_OSC_TIME_PLACEHOLDER, timestamp), self._address)
        if (frame_index - self._skeleton_phase) % round(workload.fps) < workload.stride:
            self.send_skeleton()


def _build_window(workload: Workload, frames: list[Frame], first_new_index: int) -> list[Frame]:
    """Return the window of the looped `frames` whose new frames start at `first_new_index`."""
    stop = max(first_new_index + workload.stride, 2)  # A single frame would be played as live input.
    return [
        replace(frames[index % len(frames)], time=index / workload.fps)
        for index in range(max(stop - workload.window, 0), stop)
    ]


@cache
def _sample_frames(workload: Workload, stream_index: int) -> tuple[Rig, list[Frame]]:
    if workload.clip and stream_index:  # Every stream has the same frames.
        return _sample_frames(workload, 0)
    return workload.sample_frames(stream_index, _TIME_PLACEHOLDER)


@cache
def _encode_websocket_frames(workload: Workload, stream_index: int) -> list[bytes]:
    return [wire.encode_frames([frame]) for frame in _sample_frames(workload, stream_index)[1]]  # type: ignore[misc]


@cache
def _encode_osc_frames(workload: Workload, stream_index: int) -> list[list[bytes]]:
    """Return the skeleton's datagrams, and then each frame's."""
    signer, frames = _sample_frames(workload, stream_index)
    windows = (
        osc_windows.write_window(_NAME_PLACEHOLDER, index, [frame]) for index, frame in enumerate(frames)
    )
    return [osc_windows.write_skeleton(_NAME_PLACEHOLDER, signer, frames[0].face.names), *windows]
