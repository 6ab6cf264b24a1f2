"""A stream's WebSocket connection, which repeats the hello handshake when it reconnects."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import Frame, Opcode
from websockets.protocol import Event
from websockets.sync.client import ClientConnection, connect

from clients.python.reconnection import DisconnectedError, Reconnector
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_STREAM, Output, StreamError

DEFAULT_URL = f"ws://{DEFAULT_HOST}:{DEFAULT_PORT}/streams/{DEFAULT_STREAM}"
_OPEN_TIMEOUT_SECONDS = 3
_HANDSHAKE_TIMEOUT_SECONDS = 10
_OVERLOAD_BACKOFF_SECONDS = 2
MAX_UNREAD_FRAMES = 1024
_MAX_UNREAD_MESSAGES = 2**18
_JSON_FRAME_PREFIX = b'{"type":"frame"'
_TIMECODE_FIELD = b'"kind":"timecode"'


def get_default_token() -> str | None:
    """Return the environment variable SIGNCAST_TOKEN, if it is set."""
    return os.environ.get("SIGNCAST_TOKEN")


class _ReadAheadConnection(ClientConnection):
    """Reads on while the program does not, so that pings are answered. Surplus frames are dropped."""

    dropped_frame_count = 0
    _keeps_next_frame = False

    def process_event(self, event: Event) -> None:
        """Queue `event` for `recv`, unless it is a frame and MAX_UNREAD_FRAMES messages are unread.

        The frame after a marker or a status is kept, since it delivers them. Any frame may have a timecode.
        """
        if isinstance(event, Frame) and event.fin and event.opcode in (Opcode.BINARY, Opcode.TEXT):
            if event.opcode is Opcode.TEXT and event.data[: len(_JSON_FRAME_PREFIX)] != _JSON_FRAME_PREFIX:
                self._keeps_next_frame |= _TIMECODE_FIELD not in bytes(event.data)
            elif self._keeps_next_frame:
                self._keeps_next_frame = False
            elif self.recv_messages.frames.qsize() >= MAX_UNREAD_FRAMES:
                self.dropped_frame_count += 1
                return
        super().process_event(event)


class StreamConnection:
    """Connects to `url` and sends `hello` with `token`, which defaults to `SIGNCAST_TOKEN`.

    Every failure, including an error message from the server, is raised as a StreamError. After a
    DisconnectedError, `reconnector` reopens the connection on request.
    """

    def __init__(self, url: str, hello: messages.Hello, token: str | None = None) -> None:
        hello.token = token or get_default_token()
        self._url, self._hello = url, hello
        self._socket: ClientConnection | None = None
        self._exit_stack, self._earlier_dropped_count = ExitStack(), 0
        self.reconnector = Reconnector(url, self._open_socket, self._close_socket)
        self.reconnector.connect()

    @property
    def dropped_frame_count(self) -> int:
        """The number of frames dropped because too many were unread, over all reconnections."""
        return self._earlier_dropped_count + getattr(self._socket, "dropped_frame_count", 0)

    def close(self) -> None:
        """Close the connection permanently."""
        self.reconnector.close()

    def send(self, data: str | bytes) -> None:
        """Send `data` as one text or binary message."""
        with self._translate_errors():
            self._require_socket().send(data)

    def receive(
        self, timeout: float | None, face_names: tuple[str, ...] = ()
    ) -> Output | messages.Message | None:
        """Return the next message, or None after `timeout` seconds. `face_names` label a frame's weights."""
        message = None
        with self._translate_errors(), suppress(TimeoutError):
            while message is None:
                message = wire.decode_from_server(self._require_socket().recv(timeout), face_names)
        if isinstance(message, messages.Error):
            if not message.retry:
                raise StreamError(f"{self._url}: {message.message}")
            self.reconnector.disconnect(_OVERLOAD_BACKOFF_SECONDS)
            raise DisconnectedError(f"{self._url}: {message.message}")
        return message

    def _require_socket(self) -> ClientConnection:
        if self._socket is None:
            raise DisconnectedError(f"{self._url}: the connection closed")
        return self._socket

    def _open_socket(self) -> None:
        with self._translate_errors():
            self._socket = self._exit_stack.enter_context(
                connect(
                    self._url,
                    compression=None,
                    max_size=wire.MAX_MESSAGE_BYTES,
                    max_queue=_MAX_UNREAD_MESSAGES,
                    create_connection=_ReadAheadConnection,
                    proxy=None,
                    open_timeout=_OPEN_TIMEOUT_SECONDS,
                    close_timeout=1,
                )
            )
        self.send(wire.encode_message(self._hello))
        if not isinstance(ready := self.receive(_HANDSHAKE_TIMEOUT_SECONDS), messages.Ready):
            raise DisconnectedError(
                f"{self._url}: no ready message within the timeout of {_HANDSHAKE_TIMEOUT_SECONDS} s"
            )
        self.avatars, self.fps, self.styles = ready.avatars, ready.fps, ready.styles

    def _close_socket(self) -> None:
        self._exit_stack.close()
        self._earlier_dropped_count, self._socket = self.dropped_frame_count, None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except StreamError:
            raise
        except InvalidStatus as error:
            status, reason = error.response.status_code, bytes(error.response.body).decode(errors="replace")
            # A 5xx status comes from a proxy, or from a server at its connection limit.
            error_type = DisconnectedError if status >= 500 else StreamError
            raise error_type(f"{self._url}: HTTP {status}: {reason.strip()[:200]}") from None
        except ConnectionClosed as error:
            self.reconnector.disconnect()
            raise DisconnectedError(f"{self._url}: the connection closed ({error})") from None
        except ConnectionRefusedError:
            raise DisconnectedError(
                f"{self._url}: no server is listening; start one with `signcast serve`"
            ) from None
        except ValueError as error:
            raise StreamError(f"{self._url}: {error}") from None
        except (OSError, WebSocketException) as error:
            raise DisconnectedError(f"{self._url}: {error}") from None
