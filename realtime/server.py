"""Creates a server's components, connects them, and opens its sockets."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from websockets.asyncio.server import ServerConnection, serve

from engines.face.names import ARKIT
from engines.procedural.asl_alphabet import get_signer_rig
from engines.retarget.pipeline import warm_up_backend
from engines.synthesis.preparation import get_preparation_sign
from realtime.protocols.types import StreamError
from realtime.protocols.websocket import MAX_MESSAGE_BYTES
from realtime.runtime import clock
from realtime.runtime.admission import AdmissionController
from realtime.runtime.auth import check_exposure
from realtime.runtime.health import HealthCheck
from realtime.runtime.metrics import Metrics
from realtime.runtime.time_slicer import SLICE_SECONDS, TimeSlicer
from realtime.runtime.workers import get_worker_pool
from realtime.streaming.avatar_group import get_streaming_copy
from realtime.streaming.context import StreamContext
from realtime.streaming.demo import play_demo
from realtime.streaming.frame_sink import OutputConfig
from realtime.streaming.idle_sampler import IdleSamplerCache
from realtime.streaming.registry import StreamRegistry
from realtime.streaming.scheduler import BatchScheduler
from realtime.streaming.settings import Settings
from realtime.streaming.stream import Stream
from realtime.streaming.style_cache import StyleCache
from realtime.transports.handshake import HandshakeParser
from realtime.transports.http_connection import HttpConnection, HttpContext
from realtime.transports.http_router import HttpRouter, get_stream_name
from realtime.transports.osc_input import OscInput
from realtime.transports.vmc_output import VmcOutput
from realtime.transports.websocket_connection import WebSocketServerConnection
from realtime.transports.websocket_session import SessionContext, WebSocketSession

PING_SECONDS = 20
"""The interval between pings, and the timeout for their pongs."""
_LISTEN_BACKLOG, _ACCEPTS_PER_ITERATION = 1024, 4


@dataclass(frozen=True)
class RunningServer:
    """The bound ports and the components of a server."""

    port: int
    osc_ports: list[int]
    style_names: list[str]
    registry: StreamRegistry
    admission: AdmissionController[Stream]
    health: HealthCheck


@asynccontextmanager
async def run_server(settings: Settings) -> AsyncIterator[RunningServer]:
    """Serve until the block ends. Raises StreamError if a port cannot be opened."""
    with _wrap_bind_errors(settings.host):
        check_exposure(settings.host, settings.tokens, bool(settings.vmc_in), settings.osc_senders)
    async with AsyncExitStack() as stack:
        _fit_rigs(settings)
        frame_costs, workers = warm_up_backend(settings.backend), get_worker_pool()
        if settings.lexicon:
            workers.preload_module(type(settings.lexicon).__module__)
        metrics, admission = Metrics(), AdmissionController[Stream](1 / settings.pacing.fps)
        scheduler = BatchScheduler(metrics, admission, settings.backend.max_useful_batch_size)
        stack.callback(scheduler.close)
        stack.enter_context(workers.priority.monitor_load(admission.sum_loads))
        setup_slicer = TimeSlicer(
            on_step=admission.record_setup, has_backlog=scheduler.has_backlog, has_slow_steps=True
        )
        context = StreamContext(
            settings.backend,
            frame_costs,
            settings.pacing,
            metrics,
            admission,
            setup_slicer,
            IdleSamplerCache(settings.idle),
            scheduler.wake_stream,
        )
        registry = StreamRegistry(settings, context, scheduler)
        health = HealthCheck(
            liveness_probes=[scheduler.get_health_error],
            readiness_probes=[lambda: admission.get_health_error(clock.now()), workers.get_health_error],
        )
        styles = StyleCache(settings.backend, settings.styles)
        sessions = SessionContext(registry, styles, HandshakeParser(settings.tokens))
        osc_ports = _open_osc_inputs(registry, stack)
        _open_vmc_outputs(registry, stack)  # This wakes streams, so slow set-up after it counts as lateness.
        port = await _open_websocket_server(sessions, health, admission, stack)
        if settings.demo:
            stack.callback(asyncio.create_task(play_demo(registry)).cancel)
        yield RunningServer(port, osc_ports, styles.names, registry, admission, health)


def _fit_rigs(settings: Settings) -> None:
    """Fit the configured rigs now, since doing it on first use would delay frames."""
    signers = [settings.signer, *(vmc_in.signer for vmc_in in settings.vmc_in)]
    avatars = [*settings.avatars.values(), *(vmc_out.avatar for vmc_out in settings.vmc_out)]
    for rig in filter(None, signers + avatars):
        rig.precompute_geometry()
    for avatar in avatars:
        for rig in (avatar, avatar.normalized) if avatar else ():
            get_streaming_copy(rig)
    get_preparation_sign()
    get_signer_rig()


def _open_vmc_outputs(registry: StreamRegistry, stack: AsyncExitStack) -> None:
    for vmc_out in registry.settings.vmc_out:
        avatar = vmc_out.avatar or registry.settings.get_avatar(None)
        if vmc_out.dialect.face == "arkit":
            avatar = copy(avatar)
            avatar.face_names = ARKIT
        sink = VmcOutput(vmc_out.host, vmc_out.port, avatar, vmc_out.dialect, registry.metrics)
        stack.callback(sink.close)
        config = OutputConfig(avatar, normalized=True, idle=vmc_out.idle, anchor=vmc_out.anchor)
        registry.get_or_create_stream(vmc_out.stream).subscribe(sink, config)


def _open_osc_inputs(registry: StreamRegistry, stack: AsyncExitStack) -> list[int]:
    settings, ports = registry.settings, []
    for vmc_in in settings.vmc_in:
        with _wrap_bind_errors(f"UDP {settings.host}:{vmc_in.port}"):
            osc_input = OscInput(registry, vmc_in.port, vmc_in.stream, vmc_in.signer or settings.signer)
        stack.callback(osc_input.close)
        ports.append(osc_input.port)
    return ports


async def _open_websocket_server(
    sessions: SessionContext,
    health: HealthCheck,
    admission: AdmissionController[Stream],
    stack: AsyncExitStack,
) -> int:
    async def serve_connection(connection: ServerConnection) -> None:
        assert isinstance(connection, WebSocketServerConnection) and connection.request is not None
        await WebSocketSession(sessions, connection, get_stream_name(connection.request.path)).run()

    def create_connection(*arguments: Any, **options: Any) -> HttpConnection:
        return HttpConnection(http, create_websocket(*arguments, **options))

    create_slicer = partial(TimeSlicer, has_backlog=sessions.registry.scheduler.has_backlog)
    router = HttpRouter(sessions, health)
    settings, http = sessions.registry.settings, HttpContext(router.respond)
    create_websocket = partial(
        WebSocketServerConnection,
        connection_slicer=create_slicer(SLICE_SECONDS / _ACCEPTS_PER_ITERATION, admission.record_setup),
        message_slicer=create_slicer(),
    )
    # websockets would log each failed handshake with a traceback.
    logger = logging.getLogger("signcast.websockets")
    logger.addFilter(lambda record: record.msg == "connection handler failed")
    # asyncio accepts up to `backlog` connections in one loop iteration, so it is given a small one and the
    # kernel's is raised afterwards. Windows cannot raise it, but accepts one at a time anyway.
    can_raise_backlog = sys.platform != "win32"
    with _wrap_bind_errors(f"{settings.host}:{settings.port}"):
        server = await stack.enter_async_context(
            serve(
                serve_connection,
                settings.host,
                settings.port,
                ssl=settings.tls,
                ping_interval=PING_SECONDS,
                ping_timeout=PING_SECONDS,
                backlog=_ACCEPTS_PER_ITERATION if can_raise_backlog else _LISTEN_BACKLOG,
                create_connection=create_connection,  # type: ignore[arg-type]
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                close_timeout=1,
                server_header=None,
                logger=logger,
            )
        )
    stack.callback(http.close)
    stack.push_async_callback(router.report_shutdown)
    for listener in server.sockets if can_raise_backlog else ():
        with listener.dup() as duplicate:
            duplicate.listen(_LISTEN_BACKLOG)
    return int(next(iter(server.sockets)).getsockname()[1])


@contextmanager
def _wrap_bind_errors(address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = getattr(error.__cause__, "strerror", None) or error.strerror  # uvloop wraps the error.
        raise StreamError(f"cannot listen on {address}: {reason or error}") from None
