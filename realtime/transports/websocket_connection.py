"""The server's end of a WebSocket, with fast paths for reading and writing frames."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.frames import Frame, Opcode, apply_mask  # type: ignore[attr-defined]
from websockets.protocol import Event, State

from realtime.runtime import clock
from realtime.runtime.rate_limiter import RateLimiter
from realtime.runtime.time_slicer import TimeSlicer

LARGE_MESSAGE_BYTES = 2**18
"""A message of this size is parsed and decoded in slices."""
_MAX_UNSENT_BYTES, _MAX_UNPARSED_BYTES = 2**22, 2**18
_MAX_FAST_PATH_MESSAGES = 16
_MIN_STEP_BYTES, _MAX_STEP_BYTES = 2**12, 2**14
_DATA_OPCODES = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)
_FINAL_TEXT, _FINAL_BINARY, _FINAL_CLOSE = 0x81, 0x82, 0x88
_MASKED_BINARY = _FINAL_BINARY << 8 | 0x80 | 126  # Followed by a 16-bit length and a 4-byte mask.
_MASKED_HEADER, _MEDIUM_HEADER = struct.Struct(">HH4s"), struct.Struct(">BBH")
_OPEN = State.OPEN


class WebSocketServerConnection(ServerConnection):
    """Parses in time slices, so that no number of clients can hold up the event loop.

    Args:
        connection_slicer: shared by all handshakes, hellos and closes.
        message_slicer: shared by all large messages.
    """

    def __init__(
        self, *args: Any, connection_slicer: TimeSlicer, message_slicer: TimeSlicer, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.connection_slicer, self.message_slicer = connection_slicer, message_slicer
        self.on_binary: Callable[[bytes], None] | None = None
        """Receives small binary messages without waking a task, whenever no other message precedes them."""
        self.on_flood: Callable[[], None] | None = None
        """Called when the client exceeds the message rate. Its later input is ignored."""
        self.pending_message_count = 0
        """Messages passed to `recv`. The reader decrements this as it finishes with each."""
        self.own_slicer = TimeSlicer(has_backlog=message_slicer.has_backlog)
        """For the parsing and handling of this connection's small messages."""
        self._rate_limiter = RateLimiter()
        self._buffer = bytearray()  # Received, but not yet passed to the parser.
        self._partial_frame_bytes = 0  # Passed to the parser, but not yet part of a complete frame.
        self._is_parsing = self._is_fragmented = self._is_flooding = self._has_hello = self._is_lost = False

    async def handshake(self, *args: Any, **kwargs: Any) -> None:
        """Perform the opening handshake, which may fail after the connection has been lost."""
        try:
            await super().handshake(*args, **kwargs)
        finally:
            _clear_tracebacks(self.protocol.handshake_exc)

    def data_received(self, data: bytes) -> None:
        """Pass whole binary messages straight to `on_binary`, and queue the rest for the parser."""
        if self._is_flooding:
            return
        start, size = 0, len(data)
        if (
            (on_binary := self.on_binary)
            and not (self._is_parsing or self._partial_frame_bytes or self._is_fragmented)
            and not self.pending_message_count
            and self.protocol.state is _OPEN
        ):
            message_count = 0
            while size - start > 8 and message_count < _MAX_FAST_PATH_MESSAGES:
                kind, length, mask = _MASKED_HEADER.unpack_from(data, start)
                end = start + 8 + length
                if kind != _MASKED_BINARY or end > size or not self._rate_limiter.try_acquire(clock.now()):
                    break
                on_binary(apply_mask(data[start + 8 : end], mask))
                if end == size:
                    return
                start, message_count = end, message_count + 1
        self._buffer += data[start:]
        if len(self._buffer) > _MAX_UNPARSED_BYTES:
            self.transport.pause_reading()
        self._start_parsing()

    def eof_received(self) -> None:
        """Let the transport close. `connection_lost` tells the parser, after the buffered input."""

    def connection_lost(self, exc: Exception | None) -> None:
        """Finish parsing, and then close."""
        self._is_lost = True
        self._start_parsing()

    def process_event(self, event: Event) -> None:
        """Apply the rate limit, and pass a parsed frame to `on_binary` or to `recv`."""
        if not isinstance(event, Frame):
            self._partial_frame_bytes = 0  # Nothing may follow the handshake before it is answered.
        elif self._is_flooding or not self._rate_limiter.try_acquire(clock.now()):
            self._is_flooding = True
            if self.on_flood:
                self.on_flood()
            return
        else:
            size = len(event.data)
            self._partial_frame_bytes -= size + (6 if size < 126 else 8 if size < 65536 else 14)
            if event.opcode in _DATA_OPCODES:
                self._is_fragmented, self._has_hello = not event.fin, True
                is_small_binary = event.opcode is Opcode.BINARY and event.fin and size < LARGE_MESSAGE_BYTES
                if is_small_binary and self.on_binary and not self.pending_message_count:
                    self.on_binary(bytes(event.data))
                    return
                self.pending_message_count += event.fin
        super().process_event(event)

    def set_connection_exc(self, exc: BaseException | None) -> None:
        """Store the reason for closing without its traceback, which refers to this connection."""
        _clear_tracebacks(exc)
        super().set_connection_exc(exc)

    def write(self, framed: bytes) -> None:
        """Write the result of `frame_message`, which many connections can share. It never waits."""
        if self.protocol.state is _OPEN and not self.transport.is_closing():
            self.transport.write(framed)

    def _start_parsing(self) -> None:
        if not self._is_parsing:
            self._is_parsing = True
            slicer = self._select_slicer()
            slicer.submit(self._parse_buffer(slicer))

    def _select_slicer(self) -> TimeSlicer:
        if self._partial_frame_bytes >= LARGE_MESSAGE_BYTES:
            return self.message_slicer
        is_closing = not self._buffer or (self._buffer[0] == _FINAL_CLOSE and not self._partial_frame_bytes)
        return self.own_slicer if self._has_hello and not is_closing else self.connection_slicer

    def _parse_buffer(self, slicer: TimeSlicer) -> Iterator[None]:
        """Parse a few messages in each step, since one read can hold ten thousand."""
        try:
            while self._buffer and not self._is_flooding:
                # Inside a long frame the parser only copies bytes, so the steps can be larger.
                step_bytes = min(max(self._partial_frame_bytes, _MIN_STEP_BYTES), _MAX_STEP_BYTES)
                data, self._buffer[:step_bytes] = bytes(self._buffer[:step_bytes]), b""
                self._partial_frame_bytes += len(data)
                super().data_received(data)
                if not self._is_lost and self.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
                    self.transport.abort()  # It sends pings, and does not read the pongs.
                if self._buffer:
                    yield
                    if self._select_slicer() is not slicer:
                        break
        finally:
            self._is_parsing = False
        if self._is_flooding:
            self._buffer.clear()
        if self._buffer:
            self._start_parsing()
        elif self._is_lost:
            self._finish_closing()
        elif not (self.recv_messages.paused or self.transport.is_closing()):
            self.transport.resume_reading()

    def _finish_closing(self) -> None:
        """Break the reference cycles, so that the buffers are freed without the garbage collector."""
        super().connection_lost(None)
        self.on_binary = self.on_flood = None
        self.protocol.parser.close()
        self.protocol.parser_exc = None
        _clear_tracebacks(self.protocol.handshake_exc)


def _clear_tracebacks(error: BaseException | None) -> None:
    while error:
        error.__traceback__, error = None, error.__cause__ or error.__context__


def frame_message(message: str | bytes) -> bytes:
    """Return `message` as one unmasked WebSocket frame."""
    kind, payload = (_FINAL_TEXT, message.encode()) if isinstance(message, str) else (_FINAL_BINARY, message)
    if (size := len(payload)) < 126:
        return bytes((kind, size)) + payload
    if size < 65536:
        return _MEDIUM_HEADER.pack(kind, 126, size) + payload
    return struct.pack(">BBQ", kind, 127, size) + payload
