"""Reads a connection's first HTTP request, and then answers it or hands the socket to a WebSocket."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import cast

import h11
from websockets.datastructures import Headers

from realtime.protocols.websocket import MAX_MESSAGE_BYTES
from realtime.runtime import clock
from realtime.runtime.time_slicer import SLICE_SECONDS
from realtime.transports.http_messages import HttpError, HttpRequest, HttpResponse
from realtime.transports.websocket_connection import WebSocketServerConnection

log = logging.getLogger("signcast")

HEAD_TIMEOUT_SECONDS, BODY_TIMEOUT_SECONDS = 10, 30
_WRITE_TIMEOUT_SECONDS, _LINGER_SECONDS = 30, 2
_MAX_HEAD_BYTES, _MAX_HEADER_COUNT = 2**15, 128
_READ_STEP_BYTES, _WRITE_STEP_BYTES, _MAX_UNPARSED_BYTES = 2**14, 2**17, 2**17


@dataclass
class HttpContext:
    """What all of a server's HTTP connections share."""

    respond: Callable[[HttpRequest], Awaitable[HttpResponse | None]]
    """Returns a request's response, or None to continue with the WebSocket handshake."""
    tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def close(self) -> None:
        """Abort every connection that has not become a WebSocket."""
        for task in self.tasks:
            task.cancel()


class HttpConnection(asyncio.Protocol):
    """Serves one request. After an upgrade, `websocket` replaces this protocol, so frames bypass it."""

    _transport: asyncio.Transport

    def __init__(self, context: HttpContext, websocket: WebSocketServerConnection) -> None:
        self._context, self._websocket = context, websocket
        self._parser = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES)
        self._buffer = bytearray()  # Received, but not yet passed to the parser.
        self._head = b""  # Passed to the parser, until the request's head is complete.
        self._is_readable, self._is_writable = asyncio.Event(), asyncio.Event()
        self._is_writable.set()
        self._is_at_eof, self._has_unread_body, self._declared_bytes = False, True, 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Start serving."""
        self._transport = cast(asyncio.Transport, transport)
        task = asyncio.create_task(self._serve_request())
        self._context.tasks.add(task)
        task.add_done_callback(self._context.tasks.discard)

    def data_received(self, data: bytes) -> None:
        """Buffer `data`, and stop reading while too much is unparsed."""
        self._buffer += data
        self._is_readable.set()
        if len(self._buffer) > _MAX_UNPARSED_BYTES:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        """Keep a half-closed socket open for the response, unless it uses TLS, which cannot."""
        self._is_at_eof = True
        self._is_readable.set()
        return self._transport.can_write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        """End any wait for input or for buffer space."""
        self._is_at_eof = True
        self._is_readable.set()
        self._is_writable.set()

    def pause_writing(self) -> None:
        """Suspend the response until the client reads."""
        self._is_writable.clear()

    def resume_writing(self) -> None:
        """Continue the response."""
        self._is_writable.set()

    async def _serve_request(self) -> None:
        is_upgraded, method = False, ""
        try:
            with suppress(EOFError, TimeoutError):
                try:
                    request = await self._read_head()
                    method = request.method
                    response = await self._context.respond(request)
                except HttpError as error:
                    response = error.response
                except EOFError, TimeoutError:
                    raise
                except Exception:
                    log.exception("An HTTP request failed")
                    response = HttpResponse(
                        b"See the server's log.\n", status=HTTPStatus.INTERNAL_SERVER_ERROR
                    )
                if response is None:
                    is_upgraded = self._upgrade_transport()
                else:
                    await self._write_response(response, has_body=method != "HEAD")
                    await self._wait_for_close()
        except Exception:
            log.exception("An HTTP response failed")
        finally:
            if not is_upgraded:
                self._transport.abort()
                self._websocket.protocol.parser.close()  # A reference cycle.

    def _upgrade_transport(self) -> bool:
        if self._is_at_eof or self._transport.is_closing():
            return False
        self._transport.set_protocol(self._websocket)
        self._websocket.connection_made(self._transport)
        self._websocket.data_received(self._head + self._buffer)
        return True

    async def _read_head(self) -> HttpRequest:
        async with asyncio.timeout(HEAD_TIMEOUT_SECONDS):
            while not isinstance(event := self._parse_event(), h11.Request):
                self._head += await self._feed_parser()
                if self._head.partition(b"\r\n\r\n")[0].count(b"\n") > _MAX_HEADER_COUNT:
                    status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
                    raise HttpError(status, f"the request has more than {_MAX_HEADER_COUNT} headers")
        headers = Headers()
        for name, value in event.headers:
            headers.set_insecure(name.decode(), value.decode("latin-1"))
        self._declared_bytes = int(headers.get("Content-Length", 0))
        self._has_unread_body = bool(self._declared_bytes) or "Transfer-Encoding" in headers
        path, _, query = event.target.decode().partition("?")
        address = (self._transport.get_extra_info("peername") or "?")[0]
        method, version = event.method.decode(), event.http_version.decode()
        return HttpRequest(method, path, query, version, headers, address, self._read_body)

    async def _read_body(self) -> bytes:
        body, slice_end = bytearray(), clock.now() + SLICE_SECONDS
        _check_body_size(self._declared_bytes)
        if self._parser.they_are_waiting_for_100_continue:
            self._write_event(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                while not isinstance(event := self._parse_event(), h11.EndOfMessage):
                    if not isinstance(event, h11.Data):
                        await self._feed_parser()
                        continue
                    body += event.data
                    _check_body_size(len(body))
                    if clock.now() > slice_end:  # One read can hold thousands of chunks.
                        await self._websocket.message_slicer.acquire_slice()
                        slice_end = clock.now() + SLICE_SECONDS
        except TimeoutError:
            message = f"timeout: the body did not arrive within {BODY_TIMEOUT_SECONDS} s"
            raise HttpError(HTTPStatus.REQUEST_TIMEOUT, message) from None
        self._has_unread_body = False
        return bytes(body)

    def _parse_event(self) -> object:
        try:
            return self._parser.next_event()
        except h11.RemoteProtocolError as error:
            error.__traceback__ = None  # h11 re-raises it, which makes a reference cycle.
            raise HttpError(
                HTTPStatus(error.error_status_hint), f"bad HTTP request: {error!s:.200}"
            ) from None

    async def _feed_parser(self) -> bytes:
        """Pass the next input to the parser, in a time slice, and return it. Raises EOFError."""
        await self._wait_for_input()
        await self._websocket.connection_slicer.acquire_slice(0)
        data, self._buffer[:_READ_STEP_BYTES] = bytes(self._buffer[:_READ_STEP_BYTES]), b""
        self._parser.receive_data(data)
        return data

    async def _wait_for_input(self) -> None:
        while not self._buffer:
            if self._is_at_eof:
                raise EOFError
            self._is_readable.clear()
            self._transport.resume_reading()
            await self._is_readable.wait()

    def _write_event(self, event: h11.Event) -> None:
        if self._transport.is_closing():
            raise EOFError
        self._transport.write(self._parser.send(event) or b"")

    async def _write_response(self, response: HttpResponse, has_body: bool) -> None:
        status, body, content_type = response.status, response.body, response.content_type
        headers = {"Connection": "close", "X-Content-Type-Options": "nosniff"}
        if status not in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED):
            headers["Content-Type"] = content_type + "; charset=utf-8" * content_type.startswith("text/")
            headers["Content-Length"] = str(len(body))
        self._transport.set_write_buffer_limits(1, 0)  # `_is_writable` then means that all has been sent.
        fields = [*(headers | response.headers).items()]
        self._write_event(h11.Response(status_code=status, headers=fields, reason=status.phrase))
        for start in range(0, len(body) * has_body, _WRITE_STEP_BYTES):
            if start:
                await self._websocket.message_slicer.acquire_slice()
            self._write_event(h11.Data(body[start : start + _WRITE_STEP_BYTES]))
            await asyncio.wait_for(self._is_writable.wait(), _WRITE_TIMEOUT_SECONDS)

    async def _wait_for_close(self) -> None:
        """Discard input until the client closes: closing with unread input would discard the response."""
        timeout_seconds = _LINGER_SECONDS
        if self._transport.can_write_eof():
            with suppress(OSError, RuntimeError):  # The client has closed already.
                self._transport.write_eof()
        elif not self._has_unread_body:
            self._transport.close()
            timeout_seconds = _WRITE_TIMEOUT_SECONDS  # TLS has a second buffer, which may not be empty.
        async with asyncio.timeout(timeout_seconds):
            while True:
                self._buffer.clear()
                await self._wait_for_input()


def _check_body_size(byte_count: int) -> None:
    if byte_count > MAX_MESSAGE_BYTES:
        message = f"the body's size exceeds the limit of {MAX_MESSAGE_BYTES:,} bytes"
        raise HttpError(HTTPStatus.CONTENT_TOO_LARGE, message)
