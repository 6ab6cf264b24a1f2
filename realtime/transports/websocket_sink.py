"""Sends a stream's frames to a WebSocket receiver."""

import asyncio
import socket
from contextlib import suppress
from weakref import WeakKeyDictionary

from engines.motion.clip import Marker
from engines.motion.rig import Rig
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import NO_FACE, Mode, OutputFrame, State
from realtime.runtime.metrics import Metrics
from realtime.streaming.frame_sink import SinkCost
from realtime.transports.websocket_connection import WebSocketServerConnection, frame_message

WRITE_TIMEOUT_SECONDS = 30
"""A receiver that reads nothing for this long is disconnected; a ping would queue behind its frames."""
_SEND_BUFFER_BYTES = 16384  # Whatever the kernel buffers for a slow receiver is stale when it is read.
MAX_UNSENT_MESSAGES = 8192
"""A receiver with more is disconnected, since markers are never dropped."""
_BINARY_COST, _JSON_COST = SinkCost(3e-8, 12e-6), SinkCost(1e-6, 15e-6)
_avatar_messages: WeakKeyDictionary[Rig, bytes] = WeakKeyDictionary()


class WebSocketSink:
    """A `FrameSink`. While its socket is full, it keeps markers, and the newest of other messages."""

    def __init__(self, connection: WebSocketServerConnection, is_binary: bool, metrics: Metrics) -> None:
        self._connection, self._metrics = connection, metrics
        self.encode, self.cost = (_encode_binary, _BINARY_COST) if is_binary else (_encode_json, _JSON_COST)
        self._pending: dict[str, bytes] = {}
        self._drain_task: asyncio.Task[None] | None = None
        self._face = NO_FACE
        self._marker_count = 0
        with suppress(OSError, RuntimeError, AttributeError):  # The transport may have closed already.
            # `connection.paused` is then true whenever output is buffered. With 0, TLS would never resume.
            connection.transport.set_write_buffer_limits(1, 0)
            raw_socket = connection.transport.get_extra_info("socket")
            raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    def send_avatar(self, avatar: Rig) -> None:
        """Send the skeleton, and drop a pending frame of the previous one."""
        self._drop_pending_frame()
        if avatar not in _avatar_messages:
            _avatar_messages[avatar] = encode_message(messages.Avatar(messages.to_skeleton(avatar)))
        self._send_message("avatar", _avatar_messages[avatar])

    def send_status(self, state: State, mode: Mode, delay_ms: int) -> None:
        """Send a `status` message."""
        self._send_message("status", encode_message(messages.Status(state, mode, delay_ms)))

    def send_marker(self, marker: Marker) -> None:
        """Send a marker. Only a timecode is replaced by a newer one."""
        self._marker_count += 1
        key = marker.kind if marker.kind == "timecode" else self._marker_count
        if len(self._pending) < MAX_UNSENT_MESSAGES:
            self._send_message(f"marker {key}", encode_message(messages.MarkerMessage(*marker)))
        else:
            self._connection.transport.abort()

    def send_frame(self, frame: OutputFrame, encoded: bytes) -> None:
        """Send a frame, after its face names if they have changed."""
        if self._pending:
            self._drop_pending_frame()
        face = frame.face
        if face is not self._face and (face.names != self._face.names or face.lost != self._face.lost):
            self._face = face
            self._send_message("face", encode_message(messages.FaceNames(face.names, face.lost)))
        self._send_message("frame", encoded)

    def _drop_pending_frame(self) -> None:
        if self._pending.pop("frame", None):
            self._metrics.frames_dropped += 1

    def _send_message(self, kind: str, data: bytes) -> None:
        if self._drain_task or self._connection.paused:
            self._pending[kind] = data
            self._drain_task = self._drain_task or asyncio.create_task(self._drain_pending())
        else:
            self._metrics.frames_sent += kind == "frame"
            self._connection.write(data)

    async def _drain_pending(self) -> None:
        try:
            while self._pending:
                async with asyncio.timeout(WRITE_TIMEOUT_SECONDS):
                    await self._connection.drain()
                if kind := next(iter(self._pending), None):
                    self._metrics.frames_sent += kind == "frame"
                    self._connection.write(self._pending.pop(kind))
        except TimeoutError:
            self._connection.transport.abort()
        finally:
            self._drain_task = None


def encode_message(message: messages.Message) -> bytes:
    """Return `message` as a WebSocket text frame."""
    return frame_message(wire.encode_message(message))


def _encode_binary(frame: OutputFrame) -> bytes:
    return frame_message(wire.encode_output(frame))


def _encode_json(frame: OutputFrame) -> bytes:
    return frame_message(wire.encode_output(frame, binary=False))
