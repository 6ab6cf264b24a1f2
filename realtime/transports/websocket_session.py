"""One WebSocket connection, from its hello to its close."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from engines.common.errors import SigncastError
from engines.motion.clip import Marker
from engines.motion.rig import Rig
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.messages import ReceiverHello, SourceHello
from realtime.protocols.types import (
    Frame,
    StreamError,
    TokenError,
    UnknownAvatarError,
    validate_frames_in_chunks,
)
from realtime.runtime import clock
from realtime.runtime.admission import OverloadError
from realtime.runtime.rate_limiter import RateLimitError
from realtime.runtime.time_slicer import SLICE_SECONDS
from realtime.runtime.workers import JobQueue, run_in_worker
from realtime.streaming.frame_sink import OutputConfig
from realtime.streaming.queue_controller import QueueController, read_request
from realtime.streaming.registry import StreamRegistry
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.style_cache import StyleCache
from realtime.transports.handshake import HandshakeParser
from realtime.transports.landmark_source import LandmarkSource
from realtime.transports.websocket_connection import LARGE_MESSAGE_BYTES, WebSocketServerConnection
from realtime.transports.websocket_sink import WebSocketSink, encode_message

log = logging.getLogger("signcast")

_HELLO_TIMEOUT_SECONDS, _CLOSE_TIMEOUT_SECONDS = 10, 2
_MAX_UNSENT_REPLY_BYTES, _MAX_UNSENT_EVENT_BYTES = 2**16, 2**20
_MAX_PING_LENGTH = 32
_ERROR_CODES: dict[type, str] = {TokenError: "token", UnknownAvatarError: "avatar"}


@dataclass
class SessionContext:
    """What all of a server's sessions share."""

    registry: StreamRegistry
    styles: StyleCache
    handshake_parser: HandshakeParser
    connection_count: int = 0

    def check_capacity(self, stream_name: str) -> None:
        """Raise OverloadError unless there is room for another connection, and for its stream."""
        self.check_connection_limit()
        self.registry.check_capacity(stream_name)

    def check_connection_limit(self) -> None:
        """Raise OverloadError unless there is room for another connection."""
        if self.connection_count >= (limit := self.registry.settings.limits.connections):
            raise OverloadError(f"connection limit reached (--max-connections={limit})")


class WebSocketSession:
    """Serves a source, a receiver or a director on the stream `stream_name`."""

    def __init__(
        self, context: SessionContext, connection: WebSocketServerConnection, stream_name: str
    ) -> None:
        self._context, self._registry, self._settings = context, context.registry, context.registry.settings
        self._connection, self._stream_name = connection, stream_name
        self._close_task: asyncio.Task[None] | None = None
        self._is_rejected = False
        self._sink: WebSocketSink | None = None
        self._log_prefix = f"Stream {stream_name}, {(connection.remote_address or '?')[0]}"

    async def run(self) -> None:
        """Serve the connection until it closes."""
        self._context.connection_count += 1
        self._connection.on_flood = lambda: self._reject(RateLimitError())
        try:
            # The parser's cache keeps a rig for as long as a session holds its handshake.
            handshake = await self._context.handshake_parser.read(await self._receive_hello())
            hello, rig, signer = handshake.hello, handshake.rig, self._settings.signer
            if isinstance(hello, ReceiverHello):
                await self._serve_receiver(rig, hello)
                return
            await self._connection.connection_slicer.acquire_slice()
            if isinstance(hello, SourceHello) and hello.landmarks:
                await self._serve_landmarks(rig, hello.face)
                return
            rig = rig.wearing(signer) if rig else signer
            if isinstance(hello, SourceHello):
                await self._serve_source(rig, hello.face)
            else:
                self._send_ready()
                await self._serve_requests(rig, hello.token)
        except ConnectionClosed:
            pass
        except SigncastError as error:
            self._reject(error)
        finally:
            self._connection.on_flood = None
            self._context.connection_count -= 1
            self._registry.wake(self._stream_name)
            if self._is_rejected:
                await asyncio.shield(self._connection.connection_lost_waiter)

    async def _receive_hello(self) -> str | bytes:
        try:
            data = await asyncio.wait_for(self._connection.recv(), _HELLO_TIMEOUT_SECONDS)
        except TimeoutError:
            raise StreamError(f"timeout: no hello arrived within {_HELLO_TIMEOUT_SECONDS} s") from None
        self._connection.pending_message_count -= 1
        return data

    async def _iterate_messages(self) -> AsyncIterator[str | bytes]:
        """Yield each message. A backlog is read without suspending, so this suspends between slices."""
        slice_end = 0.0
        async for data in self._connection:
            slice_end = slice_end or clock.now() + SLICE_SECONDS
            yield data
            self._connection.pending_message_count -= 1
            if not self._connection.pending_message_count:
                slice_end = 0.0
            elif clock.now() > slice_end:
                await self._connection.own_slicer.acquire_slice()
                slice_end = 0.0

    def _send_reply(self, message: messages.Message) -> None:
        """Send `message`. If the client does not read, drop it, or disconnect rather than drop an event."""
        transport, is_event = self._connection.transport, isinstance(message, messages.Event)
        if transport.is_closing():
            return
        if transport.get_write_buffer_size() < (
            _MAX_UNSENT_EVENT_BYTES if is_event else _MAX_UNSENT_REPLY_BYTES
        ):
            self._connection.write(encode_message(message))
        elif is_event:
            transport.abort()

    def _send_ready(self) -> None:
        avatars, styles = list(self._settings.avatars), tuple(self._context.styles.names)
        self._send_reply(messages.Ready(messages.VERSION, avatars, self._settings.pacing.fps, styles))

    def _report_error(self, reason: str, retry: bool = False, code: str = "") -> None:
        self._registry.metrics.bad_messages += 1
        self._send_reply(messages.Error(reason, retry, code))
        log.warning("%s: %s", self._log_prefix, reason)

    def _reject(self, error: SigncastError) -> None:
        """Report `error` and close, in a time slice, since an overload may reject thousands at once."""
        reason, retry = str(error), isinstance(error, OverloadError)
        error_code = _ERROR_CODES.get(type(error), "")

        def start_closing() -> Iterator[None]:
            self._report_error(reason, retry, error_code)
            code = CloseCode.TRY_AGAIN_LATER if retry else CloseCode.POLICY_VIOLATION
            self._close_task = asyncio.create_task(self._close_connection(code))
            yield

        if not self._is_rejected:
            self._is_rejected = True
            self._connection.connection_slicer.submit(start_closing())

    async def _close_connection(self, code: CloseCode) -> None:
        with suppress(TimeoutError):  # The close frame queues behind whatever the client has not read.
            await asyncio.wait_for(
                self._connection.close(code, "see the error message"), _CLOSE_TIMEOUT_SECONDS
            )
        self._connection.transport.abort()

    async def _serve_source(self, rig: Rig | None, face_names: tuple[str, ...]) -> None:
        if rig is None:
            raise StreamError("a source must declare its skeleton, unless the server has a --signer")
        stream, source = (
            self._registry.get_or_create_stream(self._stream_name),
            SourceHandle(rig, self._reject),
        )
        decoder, scheduler = wire.SourceDecoder(rig, face_names), self._registry.scheduler

        def publish_message(data: str | bytes, decoded: list[Frame] | Marker | None = None) -> None:
            if stream.source is not source:
                return
            try:
                arrived = clock.now()
                decoded = decoded or decoder.decode(data)
                if isinstance(decoded, list):
                    scheduler.publish(stream, decoded, arrived)
                else:
                    stream.add_marker(decoded)
            except SigncastError as error:
                self._report_error(str(error))

        stream.claim(source, clock.now())
        try:
            log.info("%s: a source joined", self._log_prefix)
            self._send_ready()
            self._connection.on_binary = publish_message
            async for data in self._iterate_messages():
                try:
                    is_large = len(data) >= LARGE_MESSAGE_BYTES
                    publish_message(
                        data, await self._decode_in_slices(data, rig, face_names) if is_large else None
                    )
                except SigncastError as error:
                    self._report_error(str(error))
        finally:
            self._connection.on_binary = None
            stream.release(source)
            log.info("%s: a source left", self._log_prefix)

    async def _serve_landmarks(self, rig: Rig | None, face_names: tuple[str, ...]) -> None:
        if rig is not None:
            raise StreamError('a source of "landmarks" has no "skeleton": its signer is measured from them')
        stream = self._registry.get_or_create_stream(self._stream_name)
        with closing(LandmarkSource(self._registry, stream, face_names, self._reject)) as source:
            log.info("%s: a source of landmarks joined", self._log_prefix)
            self._send_ready()
            async for data in self._iterate_messages():
                try:
                    if len(data) < _MAX_PING_LENGTH and isinstance(data, str) and '"ping"' in data:
                        self._send_reply(messages.Ping())
                    else:
                        await source.publish_message(data)
                except SigncastError as error:
                    self._report_error(str(error))

    async def _decode_in_slices(
        self, data: str | bytes, rig: Rig, face_names: tuple[str, ...]
    ) -> list[Frame] | Marker:
        layout = wire.FrameLayout.from_rig(rig, face_names)
        if isinstance(data, str):
            parsed = await run_in_worker(JobQueue.FRAMES, wire.parse_source_message, data, layout)
        else:
            parsed = wire.parse_source_message(data, layout)
        if isinstance(parsed, Marker):
            return parsed
        frames = []
        for chunk in validate_frames_in_chunks(rig, face_names, *parsed):
            frames += chunk
            await self._connection.message_slicer.acquire_slice()
        return frames

    async def _serve_receiver(self, rig: Rig | None, hello: ReceiverHello) -> None:
        if (hello.avatar is not None) + (rig is not None) + hello.original > 1:
            raise StreamError('specify only one of "avatar", "skeleton" and "original"')
        avatar = None if hello.original else rig or self._settings.get_avatar(hello.avatar)
        style = await self._context.styles.load_settings(hello.style, hello.style_strength, hello.plain_style)
        method = "copy" if hello.original else hello.method
        await self._connection.connection_slicer.acquire_slice()
        self._sink = sink = WebSocketSink(
            self._connection, hello.encoding == "binary", self._registry.metrics
        )
        stream = self._registry.get_or_create_stream(self._stream_name)
        config = OutputConfig(
            avatar, hello.rotations == "normalized", method, style, hello.idle, hello.anchor
        )
        stream.subscribe(sink, config, self._send_ready, self._reject)
        try:
            await self._serve_requests(rig, hello.token)
        finally:
            stream.unsubscribe(sink)

    async def _set_style(self, request: messages.SetStyle) -> None:
        if self._sink is None:
            raise StreamError('only a receiver can send a "style" message')
        style = await self._context.styles.load_settings(request.name, request.strength, request.plain)
        await self._connection.connection_slicer.acquire_slice()
        if stream := self._registry.streams.get(self._stream_name):
            stream.set_style(self._sink, style)

    async def _serve_requests(self, rig: Rig | None, token: str | None) -> None:
        """Serve a director, or a receiver that directs its own stream. Their frames are on `rig`."""
        controller = QueueController(self._registry, self._stream_name, self._send_reply)
        try:
            async for data in self._iterate_messages():
                try:
                    request, sign = await read_request(data, rig)
                    if isinstance(request, messages.Ping):
                        self._send_reply(request)
                    elif isinstance(request, messages.SetStyle):
                        await self._set_style(request)
                    elif self._settings.tokens.has_permission(token, "publish"):
                        controller.attach()
                        await controller.execute(request, sign)
                    else:
                        controller.reject(request, "this needs a token with the right to publish")
                except SigncastError as error:
                    self._report_error(str(error))
        finally:
            controller.detach()
