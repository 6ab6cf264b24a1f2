"""A non-blocking WebSocket client that takes a few microseconds a message.

It has no threads or tasks, which would add latency of their own. websockets does the opening handshake and
frames outgoing messages; its incremental parser costs more than the rest of a round trip, so is not used.
"""

import socket
import ssl
import time
from contextlib import ExitStack

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import StreamError

TIMEOUT_SECONDS = 30
_MIN_TIMEOUT_SECONDS = 0.001
_READ_BYTES = 65536
_HEADER_BYTES_BY_LENGTH_CODE = {126: 4, 127: 10}
_BINARY = Opcode.BINARY


class PollingWebSocket:
    """Connects to `url`, sends `hello` and waits `timeout_seconds` for `ready`. `stack` closes it."""

    def __init__(
        self, url: str, hello: messages.Hello, stack: ExitStack, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> None:
        uri, self._url = parse_uri(url), url
        self.socket = stack.enter_context(socket.create_connection((uri.host, uri.port), TIMEOUT_SECONDS))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if uri.secure:
            context = ssl.create_default_context()
            self.socket = stack.enter_context(context.wrap_socket(self.socket, server_hostname=uri.host))
        self.is_evicted = False
        """The server accepted the hello, and later dismissed this client because of overload."""
        self.server_fps = 0.0
        """The output rate in the server's `ready`."""
        self._is_ready, self._unparsed = False, b""
        protocol = ClientProtocol(uri)
        protocol.send_request(protocol.connect())
        self.socket.sendall(b"".join(protocol.data_to_send()))
        while not (protocol.events_received() or protocol.handshake_exc):
            protocol.receive_data(self._read_socket())
        if protocol.handshake_exc:
            raise StreamError(f"{url}: {protocol.handshake_exc}")
        self.send(wire.encode_message(hello).encode(), Opcode.TEXT)
        deadline = time.monotonic() + timeout_seconds  # Pings would restart the socket's own timeout.
        while not self._is_ready:
            self.socket.settimeout(max(deadline - time.monotonic(), _MIN_TIMEOUT_SECONDS))
            self.receive()
        self.socket.setblocking(False)

    def send(self, payload: bytes, opcode: Opcode = _BINARY) -> None:
        """Send one message, unless evicted. Block only if the socket's buffer is full."""
        if self.is_evicted:
            return
        data = Frame(opcode, payload).serialize(mask=True)
        try:
            sent_bytes = self.socket.send(data)
        except BlockingIOError, ssl.SSLWantWriteError:
            sent_bytes = 0
        if sent_bytes < len(data):
            timeout = self.socket.gettimeout()
            self.socket.settimeout(TIMEOUT_SECONDS)
            self.socket.sendall(data[sent_bytes:])
            self.socket.settimeout(timeout)

    def receive(self) -> list[bytes]:
        """Read the socket once, and return the complete binary messages. Raise the server's errors."""
        try:
            data = self._unparsed + self._read_socket()
        except BlockingIOError, ssl.SSLWantReadError:
            return []
        payloads, offset = [], 0
        while offset + 2 <= len(data):  # The server neither masks nor fragments its messages.
            length = data[offset + 1]
            start = offset + _HEADER_BYTES_BY_LENGTH_CODE.get(length, 2)
            end = start + (length if length < 126 else int.from_bytes(data[offset + 2 : start]))
            if end > len(data):
                break
            if (opcode := data[offset] & 0x0F) == _BINARY:
                payloads.append(data[start:end])
            else:
                self._handle_control(opcode, data[start:end])
            offset = end
        self._unparsed = data[offset:]
        return payloads

    def _read_socket(self) -> bytes:
        if not (data := self.socket.recv(_READ_BYTES)):
            raise StreamError(f"{self._url}: the server closed the connection")
        return data

    def _handle_control(self, opcode: int, payload: bytes) -> None:
        if opcode == Opcode.PING:
            self.send(payload, Opcode.PONG)
        elif opcode == Opcode.TEXT:
            message = wire.decode_from_server(payload.decode())
            if isinstance(message, messages.Ready):
                self._is_ready, self.server_fps = True, message.fps
            if isinstance(message, messages.Error):
                if not (message.retry and self._is_ready):
                    raise StreamError(f"{self._url}: {message.message}")
                self.is_evicted = True
