"""Answers HTTP requests, and decides which of them may become WebSocket connections."""

import logging
import re
import struct
from http import HTTPStatus

from prometheus_client import generate_latest

from engines.common.errors import SigncastError
from realtime.protocols.types import validate_stream_name
from realtime.runtime.admission import OverloadError
from realtime.runtime.health import HealthCheck
from realtime.runtime.metrics import MetricsCollector
from realtime.transports.http_access import require_allowed_origin, require_local_request, require_token
from realtime.transports.http_avatars import AVATARS_PREFIX, AvatarEndpoints
from realtime.transports.http_messages import HttpError, HttpRequest, HttpResponse
from realtime.transports.http_utterances import UtteranceEndpoints
from realtime.transports.websocket_session import SessionContext

log = logging.getLogger("signcast")

_STREAMS_PREFIX, _UTTERANCES_SUFFIX = "/streams/", "/utterances"
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, DELETE",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Max-Age": "600",
}
_CONTENT_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".wasm": "application/wasm",
    **dict.fromkeys((".binarypb", ".data", ".tflite"), "application/octet-stream"),  # The camera's tracker.
}
# The pages read a model's textures as blobs, and decode it with WebAssembly in workers, which inherit this
# policy. The KTX2 transcoder generates its bindings with the Function constructor.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; worker-src blob:; img-src blob: data:; "
    "connect-src 'self' blob: data:; media-src blob:; frame-ancestors 'none'"
)


def get_stream_name(target: str) -> str:
    """Return the unvalidated NAME of the request target /streams/NAME."""
    return target.partition("?")[0].removeprefix(_STREAMS_PREFIX)


class HttpRouter:
    """Maps each request's path to its response."""

    def __init__(self, sessions: SessionContext, health: HealthCheck) -> None:
        self._sessions, self._health = sessions, health
        self._registry, self._settings = sessions.registry, sessions.registry.settings
        self._utterances = UtteranceEndpoints(sessions)
        self._avatars = AvatarEndpoints(sessions)
        embedders = [
            origin for origin in self._settings.origins if re.fullmatch(r"https?://[\w.:-]+", origin, re.A)
        ]
        stage_policy = _CONTENT_SECURITY_POLICY.replace("'none'", " ".join(["'self'", *embedders]))
        self._stage_headers = {"Content-Security-Policy": stage_policy}
        # Read now, so that no path from the network is ever opened.
        self._files = {
            prefix + file.name.removesuffix("index.html"): (file.read_bytes(), _CONTENT_TYPES[file.suffix])
            for prefix, directory in self._settings.pages.items()
            for file in directory.glob("*")
            if file.suffix in _CONTENT_TYPES
        }

    async def respond(self, request: HttpRequest) -> HttpResponse | None:
        """Return the response to `request`, or None to continue with the WebSocket handshake."""
        try:
            require_local_request(request, self._settings)
            response = await self._route_request(request)
        except HttpError as error:
            response = error.response
        except OverloadError as error:
            log.warning("Rejected %s: %s", request.client_address, error)
            response = HttpError(HTTPStatus.SERVICE_UNAVAILABLE, str(error), {"Retry-After": "2"}).response
        except SigncastError as error:
            self._registry.metrics.bad_messages += 1
            response = HttpError(HTTPStatus.BAD_REQUEST, str(error)).response
        if response:
            response.headers.setdefault("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
            if (origin := request.get_header("Origin")) in self._settings.origins and _is_api_path(
                request.path
            ):
                response.headers |= {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
        return response

    async def report_shutdown(self) -> None:
        """Answer the requests that wait for an utterance, and log every utterance that will not finish."""
        lost_ids = {
            name: ids
            for name, stream in self._registry.streams.items()
            if (ids := stream.player.utterance_ids)
        }
        if lost_ids:
            log.warning("Stopping with unfinished utterances, by stream: %r", lost_ids)
        await self._utterances.outcomes.report_shutdown()

    async def _route_request(self, request: HttpRequest) -> HttpResponse | None:
        path = request.path
        if _is_api_path(path):
            return await self._route_api_request(request)
        request.require_method("GET", "HEAD")
        if path in ("/healthz", "/livez"):
            error = (
                self._health.get_health_error() if path == "/healthz" else self._health.get_liveness_error()
            )
            health = {"status": error or "ok", "backend": self._settings.backend.name}
            return HttpResponse.from_json(health, HTTPStatus.SERVICE_UNAVAILABLE if error else HTTPStatus.OK)
        if path in ("/metrics", "/timings"):
            require_token(request, self._settings, "watch")
            return self._render_metrics() if path == "/metrics" else self._render_timings(request.query)
        if file := self._files.get(path) or self._files.get(path + "/"):
            return HttpResponse(
                *file, headers=self._stage_headers.copy() if path.startswith("/stage") else {}
            )
        if not self._files:
            raise HttpError(HTTPStatus.NOT_FOUND, "The pages were not built: run `pip install .` again.")
        message = "Not found. The console is at /, the stage at /stage/, and streams at /streams/NAME."
        raise HttpError(HTTPStatus.NOT_FOUND, message)

    async def _route_api_request(self, request: HttpRequest) -> HttpResponse | None:
        require_allowed_origin(request, self._settings)
        if request.method == "OPTIONS":
            return HttpResponse(status=HTTPStatus.NO_CONTENT, headers=dict(_PREFLIGHT_HEADERS))
        if request.path == "/lexicon":
            return await self._utterances.list_glosses(request)
        if request.path == "/info":
            return self._avatars.describe_server(request)
        if request.path.startswith(AVATARS_PREFIX):
            return await self._avatars.send_file(request)
        name = get_stream_name(request.path)
        if name.endswith(_UTTERANCES_SUFFIX):
            name = validate_stream_name(name.removesuffix(_UTTERANCES_SUFFIX))
            return await self._utterances.control_queue(request, name)
        self._sessions.check_capacity(validate_stream_name(name))
        request.require_method("GET")
        return None

    def _render_metrics(self) -> HttpResponse:
        streams = self._registry.streams.values()
        receiver_count = sum(len(stream.group.subscriptions) for stream in streams)
        gauges = {
            "streams": len(streams),
            "receivers": receiver_count,
            "connections": self._sessions.connection_count,
        }
        body = generate_latest(MetricsCollector(self._registry.metrics, gauges))
        return HttpResponse(body, "text/plain; version=0.0.4")

    def _render_timings(self, query: str) -> HttpResponse:
        since = re.fullmatch(r"since=(\d{1,18})", query)
        row_count, rows = self._registry.metrics.get_timings(int(since[1]) if since else 2**62)
        body = struct.pack("<Q", row_count) + rows.astype("<f8").tobytes()
        return HttpResponse(body, "application/octet-stream")


def _is_api_path(path: str) -> bool:
    return path in ("/lexicon", "/info") or path.startswith((_STREAMS_PREFIX, AVATARS_PREFIX))
