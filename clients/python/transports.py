"""A source's transports: WebSocket, OSC and VMC, selected by the URL's scheme."""

import math
import time
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlsplit

from clients.python.connection import StreamConnection
from engines.common.types import Array
from engines.face.matrix import build_arkit_conversion
from engines.motion.clip import Marker
from engines.motion.rig import Rig
from engines.retarget.retargeter import Retargeter
from realtime.protocols import messages, osc, osc_windows
from realtime.protocols import websocket as wire
from realtime.protocols.types import DEFAULT_STREAM, Face, Frame, StreamError, validate_stream_name
from realtime.protocols.vmc_writer import VmcWriter
from realtime.transports.vmc_output import osc_socket

_SKELETON_REPEAT_SECONDS = 1.0  # A datagram can be lost, and the server may start later.
_DATAGRAMS_PER_BURST = 48  # A socket's default receive buffer holds about 90.
_BURST_PAUSE_SECONDS = 0.004


class Transport(Protocol):
    """Carries a source's frames and markers to a server."""

    def send_frames(self, frames: list[Frame]) -> None:
        """Send `frames` as one window."""

    def send_marker(self, marker: Marker) -> None:
        """Send `marker`, if the protocol supports markers."""

    def check_errors(self, timeout: float) -> None:
        """Raise StreamError if the server reports an error within `timeout` seconds."""

    def close(self) -> None:
        """Close the socket."""


def parse_url(url: str) -> tuple[str, str, int, str]:
    """Return the scheme, host, port (0 for WebSocket's default) and path of `url`, or raise StreamError."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError as error:
        raise StreamError(f"{url}: {error}") from None
    if not host or not (parts.scheme in ("ws", "wss") or (parts.scheme in ("vmc", "osc") and port)):
        raise StreamError(
            f"{url}: expected ws://HOST:PORT/streams/NAME, osc://HOST:PORT/streams/NAME or vmc://HOST:PORT"
        )
    return parts.scheme, host, port or 0, parts.path


def open_transport(
    url: str, rig: Rig, face_names: tuple[str, ...], binary: bool, token: str | None
) -> Transport:
    """Open the transport for the scheme of `url`. Only WebSocket uses `binary` and `token`."""
    scheme, host, port, path = parse_url(url)
    if scheme == "vmc":
        return _VmcTransport(url, host, port, rig, _FaceTranslator(rig, face_names))
    if scheme == "osc":
        stream = validate_stream_name(path.removeprefix("/streams/").strip("/") or DEFAULT_STREAM)
        translator = _FaceTranslator(rig, face_names)
        skeleton = osc_windows.write_skeleton(stream, rig, translator.names)
        return _OscWindowTransport(url, host, port, stream, skeleton, translator)
    return _WebSocketTransport(url, rig, face_names, binary, token)


class _WebSocketTransport:
    def __init__(
        self, url: str, rig: Rig, face_names: tuple[str, ...], binary: bool, token: str | None
    ) -> None:
        hello = messages.SourceHello(
            messages.VERSION,
            messages.to_skeleton(rig),
            face_names,
            messages.to_skin(rig),
            face_map=rig.face_semantics.export_table(face_names),
        )
        self._connection, self._binary = StreamConnection(url, hello, token), binary

    def send_frames(self, frames: list[Frame]) -> None:
        self._connection.send(wire.encode_frames(frames, self._binary))

    def send_marker(self, marker: Marker) -> None:
        self._connection.send(wire.encode_message(messages.MarkerMessage(*marker)))

    def check_errors(self, timeout: float) -> None:
        self._connection.reconnector.reconnect(timeout=0)
        self._connection.receive(timeout)

    def close(self) -> None:
        self._connection.close()


class _FaceTranslator:
    """Converts the curves that only the face map of `rig` explains to ARKit's: UDP carries no face map."""

    def __init__(self, rig: Rig, face_names: tuple[str, ...]) -> None:
        self._matrix: Array | None
        self.names, self._matrix = build_arkit_conversion(face_names, rig.face_semantics) or (
            face_names,
            None,
        )

    def translate_frame(self, frame: Frame) -> Frame:
        if self._matrix is None:
            return frame
        return Frame.from_pose(frame.time, frame.pose, Face(self.names, frame.face.weights @ self._matrix))


class _UdpTransport:
    def __init__(self, url: str, host: str, port: int) -> None:
        self._url = url
        self._socket, self._address = osc_socket(host, port)
        self._socket.bind(("", 0))

    def check_errors(self, timeout: float) -> None:
        self._socket.settimeout(timeout)
        with suppress(OSError):  # A timeout or, on Windows, an unreachable port.
            for message in osc.read_messages(self._socket.recv(2048)):
                if message.header.address == osc_windows.ERROR:
                    raise StreamError(f"{self._url}: {message.parse_arguments('s')[0]}")

    def close(self) -> None:
        self._socket.close()

    def _send_datagrams(self, datagrams: list[bytes]) -> None:
        self._socket.settimeout(None)
        try:
            for sent_count, datagram in enumerate(datagrams, 1):
                self._socket.sendto(datagram, self._address)
                if sent_count % _DATAGRAMS_PER_BURST == 0:
                    time.sleep(_BURST_PAUSE_SECONDS)
        except OSError as error:
            raise StreamError(f"{self._url}: {error.strerror}") from None


class _VmcTransport(_UdpTransport):
    def __init__(self, url: str, host: str, port: int, rig: Rig, translator: _FaceTranslator) -> None:
        super().__init__(url, host, port)
        self._translator = translator
        self._normalizer, self._writer = Retargeter(rig, rig.normalized, "copy"), VmcWriter(rig)

    def send_frames(self, frames: list[Frame]) -> None:
        if len(frames) > 1:
            raise StreamError(
                f"{self._url}: VMC carries single frames; a window of {len(frames)} needs ws:// or osc://"
            )
        frame = self._translator.translate_frame(frames[0])
        self._send_datagrams(self._writer.write(frame.time, self._normalizer.step(*frame.pose), frame.face))

    def send_marker(self, marker: Marker) -> None:
        """Do nothing: VMC has no markers."""


class _OscWindowTransport(_UdpTransport):
    def __init__(
        self, url: str, host: str, port: int, stream: str, skeleton: list[bytes], translator: _FaceTranslator
    ) -> None:
        super().__init__(url, host, port)
        self._stream, self._skeleton, self._translator = stream, skeleton, translator
        self._skeleton_send_time, self._window_index = -math.inf, 0

    def send_frames(self, frames: list[Frame]) -> None:
        self._send_skeleton_if_due()
        self._window_index = (self._window_index + 1) % 2**31
        frames = [*map(self._translator.translate_frame, frames)]
        self._send_datagrams(osc_windows.write_window(self._stream, self._window_index, frames))

    def send_marker(self, marker: Marker) -> None:
        self._send_skeleton_if_due()
        self._send_datagrams([osc.build_message(osc_windows.MARKER, "sdss", self._stream, *marker)])

    def _send_skeleton_if_due(self) -> None:
        if time.perf_counter() - self._skeleton_send_time > _SKELETON_REPEAT_SECONDS:
            self._skeleton_send_time = time.perf_counter()
            self._send_datagrams(self._skeleton)
